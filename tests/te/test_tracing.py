"""te.trace in compiled code."""

import ctypes
import random

import numpy as np
import pytest

import netbake
from netbake import NetbakeError, Schedule, Target, ir, te
from netbake.autoschedule import Goal, choose_algorithm
from netbake.te.serialize import function_from_json, function_to_json
from support.actions import watching
from support.random_schedules import schedule_at_random

X = np.array([3, -1, 4, -1, 5, -9, 2], "float32")


@pytest.fixture(params=["native", "c"])
def back_end(request):
    with Target(request.param):
        yield


def run(formula, x=X, shape=None):
    given = te.placeholder(x.shape, x.dtype.name, name="X")
    y = te.compute(shape or x.shape, lambda *at: formula(given, *at), name="Y")
    output = np.zeros(y.shape, te.dtypes.to_numpy(y.dtype))
    netbake.build(te.create_function([given, y]))(x, output)
    return output


def watch(*args):
    return te.trace(args, "watch")


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "float64"])
def test_none_keeps_a_value_and_anything_else_replaces_it(back_end, dtype):
    limits = np.iinfo(dtype) if "int" in dtype else np.finfo(dtype)
    x = np.array([limits.min, 5, 6, limits.max], dtype)
    with watching(lambda i, value: {1: 0, 2: x[3].item()}.get(i)) as calls:
        y = run(lambda x, i: watch(i, x[i]) - (i > 0).astype(dtype), x)
    assert calls == list(enumerate(x.tolist()))
    np.testing.assert_array_equal(y, np.array([x[0], -1, x[3] - 1, x[3] - 1], dtype))


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "float16"])
def test_other_types_are_widened_for_the_call(dtype):
    x = X.astype("int64").astype(dtype)
    with watching() as calls:
        y = run(lambda x, i: watch(x[i]), x)
    assert (calls, y.dtype, y.tolist()) == ([(value,) for value in x.tolist()], x.dtype, x.tolist())


def test_each_trace_in_a_statement_is_called_once_from_left_to_right(back_end):
    def formula(x, i):
        shared = watch(0, x[i])
        return shared * shared + watch(1, x[i]) + watch(1, x[i]) + watch(3, watch(2, 1.0) + shared)

    with watching() as calls:
        y = run(formula)
    assert calls == [call for v in X for call in [(0, v), (1, v), (1, v), (2, 1), (3, v + 1)]]
    np.testing.assert_array_equal(y, X * X + 3 * X + 1)


def test_a_trace_runs_only_under_its_guards(back_end):
    def formula(x, i):
        return te.where(i < 6, te.where(x[i + 1] > 0, watch(i, x[i + 1]), watch(-i, 0.5)), 7.0)

    with watching() as calls:
        y = run(formula)
    assert calls == [(i, v) if v > 0 else (-i, 0.5) for i, v in enumerate(X[1:])]
    assert y.tolist() == [*np.where(X[1:] > 0, X[1:], 0.5), 7]


def test_a_trace_under_two_guards_runs_once_if_either_holds(back_end):
    def formula(x, i):
        shared = watch(i, x[i])
        return te.where(x[i] > 3, shared, 0) + te.where(i < 3, shared, 0)

    with watching(lambda i, value: 10) as calls:
        y = run(formula)
    assert [i for i, _ in calls] == [0, 1, 2, 4]
    assert y.tolist() == [10, 10, 20, 0, 10, 0, 0]


@pytest.mark.parametrize(
    "formula",
    [
        lambda x, i: te.where(watch(x[i]) > 0, 1.0, 1.0),
        lambda x, i: (watch(x[i]) > 0) & False,
        lambda x, i: watch(x[i]) * 0,
        lambda x, i: te.sum(0 * watch(x[i]), axis=te.reduce_axis(1)),
        lambda x, i: watch(2.0),
        lambda x, i: te.full((1,), 1, "float32")[te.clamp_index(watch(i), 1)],
    ],
)
def test_simplifying_drops_no_trace(formula):
    with watching() as calls:
        run(formula)
    assert len(calls) == len(X)


def test_a_replaced_index_is_used_and_checked():
    with watching(lambda i: 6 - i):
        np.testing.assert_array_equal(run(lambda x, i: x[watch(i)]), X[::-1])
    with watching(lambda i: 7), pytest.raises(NetbakeError, match="outside its tensor"):
        run(lambda x, i: x[watch(i)])


@pytest.mark.parametrize("seed", range(24))
def test_no_schedule_changes_the_calls(seed):
    """Splits, vectors, threads, inlining and compute_at, around traces in a map, in a padded sum and after it."""
    rng = random.Random(seed)
    rows, columns = rng.choice([3, 5, 9]), rng.choice([4, 7, 17])
    x, k = te.placeholder((rows, columns), name="X"), te.reduce_axis(3, name="k")
    doubled = te.compute(x.shape, lambda i, j: 2 * x[i, j], name="doubled")
    seen = te.compute(x.shape, lambda i, j: watch(0, i, j, doubled[i, j]), name="seen")

    def window(i, j):
        term = te.where(j + k < columns, seen[i, j + k], 0) * watch(1, i, j * 3 + k, 1.0)
        return watch(2, i, j, te.sum(term, axis=k))

    summed = te.compute(x.shape, window, name="summed")
    schedule = Schedule(te.create_function([x, te.compute(x.shape, lambda i, j: summed[i, j] + summed[0, j])]))
    schedule_at_random(schedule, rng)
    given = np.arange(rows * columns, dtype="float32").reshape(x.shape)
    with watching() as calls, Target("c" if seed % 6 == 0 else "native"):
        netbake.build(schedule)(given, y := np.zeros_like(given))
    sums = sum(np.pad(2 * given, [(0, 0), (0, 2)])[:, n : n + columns] for n in range(3))
    stages = [2 * given, np.ones((rows, 3 * columns)), sums]
    assert sorted(calls) == [(n, *at, v) for n, stage in enumerate(stages) for at, v in np.ndenumerate(stage)]
    np.testing.assert_array_equal(y, sums + sums[0])


def test_values_are_replaced_in_vectorised_parallel_loops(back_end):
    x = te.placeholder((9, 21), name="X")
    schedule = Schedule(te.create_function([x, te.compute(x.shape, lambda i, j: watch(i, j, x[i, j]) + 1, name="Y")]))
    rows, columns = schedule.get_loops(schedule.get_block("Y"))
    schedule.vectorize(schedule.split(columns, factors=[None, 8])[1])
    schedule.parallel(rows)
    with watching(lambda i, j, value: 100 * i + j if j % 2 else None) as calls:
        netbake.build(schedule)(np.full(x.shape, -3, "float32"), y := np.zeros(x.shape, "float32"))
    i, j = np.indices(x.shape)
    assert sorted(calls) == [(*at, -3) for at in np.ndindex(x.shape)]
    np.testing.assert_array_equal(y, np.where(j % 2, 100 * i + j, -3) + 1)


def test_the_default_schedule_traces_each_turn_of_a_repeat_in_order():
    x = te.placeholder((3, 2), name="X")

    def turn(step, state):
        return [te.compute((2,), lambda j: watch(step, j, state[j] + x[step, j]), name="next")]

    function = te.create_function([x, *te.repeat(3, [te.full((2,), 0, "float32")], turn)])
    given = X[:6].reshape(3, 2)
    with watching() as calls, Target("native"):
        choose_algorithm(function, Goal()).rule(schedule := Schedule(function), Goal())
        netbake.build(schedule)(given, np.zeros_like(given))
    assert calls == [(*at, value) for at, value in np.ndenumerate(given.cumsum(0))]


def test_a_traced_block_can_be_neither_inlined_nor_moved():
    x = te.placeholder((8,), name="X")
    seen = te.compute((8,), lambda i: watch(x[i]), name="seen")
    schedule = Schedule(te.create_function([x, te.compute((4,), lambda i: seen[i], name="Y")]))
    with pytest.raises(NetbakeError, match='"seen" is traced'):
        schedule.compute_inline(schedule.get_block("seen"))
    with pytest.raises(NetbakeError, match='"seen" is traced'):
        schedule.compute_at(schedule.get_block("seen"), schedule.get_loops(schedule.get_block("Y"))[0])


def test_a_run_keeps_to_the_action_that_it_found_first():
    later = []

    def replace_myself(value):
        netbake.register_func("watch", allow_override=True)(later.append)

    with watching(replace_myself) as calls:
        run(lambda x, i: watch(x[i]) + watch(x[i]))
        assert (len(calls), len(later)) == (14, 0)
        run(lambda x, i: watch(x[i]))
        assert (len(calls), len(later)) == (14, 7)


def test_an_action_is_chosen_by_the_keys_of_the_target():
    with watching(lambda value: 1), watching(lambda value: 2, key="mine"):
        with Target("native -keys=mine"):
            assert set(run(lambda x, i: watch(x[i]))) == {2}
        assert set(run(lambda x, i: watch(x[i]))) == {1}


def test_a_missing_action_is_an_error(back_end):
    with watching(), pytest.raises(NetbakeError, match=r'"wach"\n.*"watch"'):
        run(lambda x, i: te.trace([x[i]], "wach"))


def test_a_failing_action_is_an_error_and_the_last_call(back_end):
    with watching(lambda i, value: 1 / (2 - i)) as calls, pytest.raises(NetbakeError, match="ZeroDivision") as caught:
        run(lambda x, i: watch(i, x[i]))
    assert len(calls) == 3 and isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize("returned", [1.5, 2**31, 2**70, "text", ctypes.c_void_p(8), [1]])
def test_a_result_that_does_not_fit_is_an_error(returned):
    with watching(lambda value: returned), pytest.raises(NetbakeError, match=r"does not fit|cannot be passed"):
        run(lambda x, i: watch(x[i]), X.astype("int32"))


def test_a_run_has_room_for_sixteen_actions():
    def formula(x, i):
        return sum(te.trace([x[i]], f"action{n}") for n in range(17))

    for n in range(17):
        netbake.register_func(f"action{n}", allow_override=True)(abs)
    with pytest.raises(NetbakeError, match="list of actions, is full"):
        run(formula)


def test_the_default_action_prints_every_type_exactly(back_end, capfd, monkeypatch):
    monkeypatch.delenv("NETBAKE_TRACE", raising=False)

    def formula(x, i, j):
        whole = te.trace([(j - 2**40).astype("int64")], name="long") + te.trace([j.astype("int32")]).astype("int64")
        return te.trace([i, j, x[j]]).astype("float64") + te.trace([0.5, (whole * 0).astype("float64") + 1 / 3])

    run(formula, np.array([0.1, -np.inf], "float32"), shape=(1, 2))
    assert capfd.readouterr().out.splitlines() == [
        *("Y[0][0] = 0.1", "long = -1099511627776", "Y = 0", "Y[0.5] = 0.3333333333333333"),
        *("Y[0][1] = -inf", "long = -1099511627775", "Y = 1", "Y[0.5] = 0.3333333333333333"),
    ]


def test_a_pass_can_add_traces_in_phase_0_only(capfd, monkeypatch):
    def trace_stores(function):
        def rule(statement):
            if isinstance(statement, ir.Store):
                return (ir.Store(statement.tensor, statement.indices, 1 + te.trace([statement.value])),)
            return None

        return function.with_body(ir.rewrite_statements(function.body, rule))

    monkeypatch.delenv("NETBAKE_TRACE", raising=False)
    with netbake.PassContext(passes=[(0, trace_stores)], check_bounds=True):
        np.testing.assert_array_equal(run(lambda x, i: x[i]), X + 1)
    assert capfd.readouterr().out.splitlines() == [f"trace = {value:g}" for value in X]
    with netbake.PassContext(passes=[(2, trace_stores)]), pytest.raises(NetbakeError, match="only in phase 0"):
        run(lambda x, i: x[i])


def test_equal_traced_functions_are_stored_alike_and_evaluate_without_actions():
    def function():
        x = te.placeholder(X.shape, name="X")
        return te.create_function([x, te.compute(X.shape, lambda i: watch(i, x[i]) + te.trace([x[i]]))])

    assert function_to_json(function_from_json(function_to_json(function()))) == function_to_json(function())
    np.testing.assert_array_equal(te.evaluate(function(), X)[0], 2 * X)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        (lambda x, i: te.trace([]), "a list of 1 to 32"),
        (lambda x, i: te.trace(x[i]), "a list of 1 to 32"),
        (lambda x, i: te.trace([x]), "not Tensor"),
        (lambda x, i: te.trace([x[i]], print), "the name of a function"),
        (lambda x, i: te.trace([x[i]], name=3), "is text"),
        (lambda x, i: (t := watch(x[i])) + te.sum(t, axis=te.reduce_axis(2)), "inside and outside"),
        (lambda x, i: te.where(i > 0, te.sum(watch(x[i]), axis=te.reduce_axis(2)), 0), "under a condition"),
    ],
)
def test_mistakes(formula, cause):
    with pytest.raises(NetbakeError, match=cause):
        run(formula)
