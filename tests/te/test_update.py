"""Blocks that write at indices: what they compute, what they refuse, and what a schedule may do with them."""

import random

import numpy as np
import pytest

import netbake
from netbake import Goal, NetbakeError, Schedule, Target, te
from netbake.te.names import names_of, with_names
from netbake.te.serialize import function_from_json, function_to_json
from support import workloads


def results(function, *inputs):
    """From the evaluator, and from both back ends under the default schedule."""
    yield te.evaluate(function, *inputs)[0]
    for target in ("native", "c"):
        with Target(target):
            netbake.default_schedule(schedule := Schedule(function), Goal())
            [tensor] = function.outputs
            netbake.build(schedule)(*inputs, output := np.zeros(tensor.shape, tensor.dtype))
        yield output


def rows_function(combine=None):
    x, places, rows = te.placeholder((5, 8)), te.placeholder((3, 4), "int32"), te.placeholder((3, 4, 8))
    y = te.update(x, rows.shape, lambda a, b, c: ((places[a, b], c), rows[a, b, c]), combine=combine, name="Y")
    return te.create_function([x, places, rows, y])


@pytest.mark.parametrize("seed", range(2))
def test_updates_keep_their_meaning_as_json_and_under_other_names(seed):
    function, inputs, expected = workloads.scatters(random.Random(seed))
    renamed = with_names(function, [f"n{number}" for number, _ in enumerate(names_of(function))])
    for result in results(function_from_json(function_to_json(renamed)), *inputs):
        np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize(
    ("dtype", "combine", "base", "values", "expected"),
    [
        ("float32", "add", [0, 0], [1e8, 1, 1, 1, -1e8, 1, 1, 1], [1, 4]),
        ("float16", "add", [2048, 0], [1] * 8, [2052, 4]),
        ("float32", "max", [np.nan, 0], [1, 2, 3, np.nan], [np.nan, 2]),
        ("int8", "mul", [1, 1], [16, 3, 17, -2], [16, -6]),
        ("bool", "add", [False, False], [True, False, True, False], [True, False]),
        ("bool", "mul", [True, True], [True, False, True, True], [True, False]),
    ],
)
def test_values_are_combined_in_order(dtype, combine, base, values, expected):
    x, v = te.placeholder((2,), dtype), te.placeholder((len(values),), dtype)
    function = te.create_function([x, v, te.update(x, v.shape, lambda i: (i % 2, v[i]), combine=combine)])
    for result in results(function, np.array(base, dtype), np.array(values, dtype)):
        np.testing.assert_array_equal(result, np.array(expected, dtype))


def test_each_turn_of_a_repeat_starts_from_the_base():
    places = te.placeholder((3, 4), "int64")

    def turn(step, total):
        counts = te.update(te.full((5,), 0, "int32"), (4,), lambda i: (places[step, i], 1), combine="add")
        return [te.update(total, (5,), lambda i: (4 - i, counts[i]), combine="add")]

    given = np.random.default_rng(0).integers(0, 5, places.shape)
    for result in results(te.create_function([places, *te.repeat(3, [te.full((5,), 0, "int32")], turn)]), given):
        np.testing.assert_array_equal(result, np.cumsum([np.bincount(row, minlength=5)[::-1] for row in given], 0))


@pytest.mark.parametrize("target", ["native", "c"])
@pytest.mark.parametrize(("size", "start", "shift"), [(4, 4, 0), (4, -1, 0), (4, 2**32, 0), (4, 3, 2), (1, 1, 0)])
def test_a_write_outside_fails_and_touches_nothing_there(target, size, start, shift):
    x, at = te.placeholder((size,)), te.var("at", "int64")
    y = te.update(x, (3,), lambda i: (te.clamp_index(at, size) + i * shift if shift else at, 7))
    function, memory = te.create_function([x, at, y]), np.zeros(64, "float32")
    with pytest.raises(NetbakeError, match="outside"):
        te.evaluate(function, np.ones(size), start)
    with pytest.raises(NetbakeError, match="index"):
        netbake.build(function, target=target)(np.ones(size, "float32"), start, memory[32 : 32 + size])
    assert not memory[:32].any() and not memory[32 + size :].any()


@pytest.mark.parametrize(
    ("write", "options", "cause"),
    [
        (lambda x: lambda i: x[i], {}, "must return the indices and the value"),
        (lambda x: lambda i: ((i, i), 1), {}, "takes 1 indices"),
        (lambda x: lambda i: (x[i], 1), {}, "an index must be an integer"),
        (lambda x: lambda i: (i, x[i].astype("int8")), {}, "writes int8"),
        (lambda x: lambda i: (i, te.sum(x[k := te.reduce_axis(4)], k)), {}, "has a reduction"),
        (lambda x: lambda i: (i, te.trace([x[i]])), {}, "or a trace"),
        (lambda x: lambda i: (te.reduce_axis(4), 1), {}, "outside the formula"),
        (lambda x: lambda i: (i, 1), {"combine": "sum"}, "no way to combine"),
    ],
)
def test_mistakes_are_explained(write, options, cause):
    x = te.placeholder((4,))
    with pytest.raises(NetbakeError, match=cause):
        te.update(x, (4,), write(x), **options)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda s, a, b, c: s.parallel(a), "cannot be parallel"),
        (lambda s, a, b, c: s.parallel(s.split(s.fuse(b, c), [None, 3])[0]), "cannot be parallel"),
        (lambda s, a, b, c: [s.reorder(c, b), s.vectorize(b)], "cannot be vectorized"),
        (lambda s, a, b, c: s.reorder(b, a), "must keep their order"),
        (lambda s, a, b, c: s.reorder(*s.split(b, [2, 2])[::-1]), "must keep their order"),
        (lambda s, a, b, c: s.compute_inline(s.get_block("Y_base")), "the base of one"),
        (lambda s, a, b, c: s.compute_at(s.get_block("Y_base"), a), "the base of one"),
        (lambda s, a, b, c: s.pack(s.get_block("Y"), "Y_base"), "cannot be packed"),
    ],
)
def test_a_schedule_cannot_change_which_write_wins(change, cause):
    schedule = Schedule(rows_function())
    with pytest.raises(NetbakeError, match=cause):
        change(schedule, *schedule.get_loops(schedule.get_block("Y")))


def test_rows_move_as_vectors_by_default():
    with Target("x86-64-v3"):
        netbake.default_schedule(schedule := Schedule(rows_function("add")), Goal())
        assert ":+ 8] + input_3[" in str(netbake.lower(schedule))


def test_a_window_at_an_offset_from_data_has_no_colliding_loop():
    cache, starts, new = te.placeholder((2, 64)), te.placeholder((2,), "int32"), te.placeholder((2, 8))
    y = te.update(cache, new.shape, lambda b, i: ((b, te.clamp_index(starts[b], 57) + i), new[b, i]), name="Y")
    schedule = Schedule(te.create_function([cache, starts, new, y]))
    batch, position = schedule.get_loops(schedule.get_block("Y"))
    schedule.parallel(batch)
    schedule.vectorize(position)
    expected = np.zeros(cache.shape, "float32")
    expected[0, 56:], expected[1, 3:11] = values = workloads.values(2, 8)
    netbake.build(schedule)(
        np.zeros_like(expected), np.array([90, 3], "int32"), values, output := np.ones_like(expected)
    )
    np.testing.assert_array_equal(output, expected)
