"""The phases, users' passes, and the options of PassContext."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import netbake
from netbake import NetbakeError, PassContext, Schedule, Target, ir, te
from netbake.scopes import isolated
from support import needs
from support.workloads import assert_computes, product

WORKLOAD = product(rows=5, columns=11)


def tiled():
    schedule = Schedule(WORKLOAD.function)
    i, j, k = schedule.get_loops(schedule.get_block("C"))
    (i0, i1), (j0, j1) = schedule.split(i, [None, 2]), schedule.split(j, [None, 4])
    schedule.reorder(i0, j0, k, i1, j1)
    schedule.unroll(i1)
    schedule.vectorize(j1)
    return schedule


def named(name):
    def keep(function):
        return function

    keep.__name__ = name
    return keep


def passes_run(**options):
    names = []
    with PassContext(dump=lambda name, _: names.append(name), **options):
        netbake.lower(tiled())
    return names


def on_stores(change):
    def culprit(function):
        def rule(statement):
            return (change(statement, function),) if isinstance(statement, ir.Store) else None

        return function.with_body(ir.rewrite_statements(function.body, rule))

    return culprit


def test_each_phase_keeps_its_contract():
    x = te.placeholder((2, 7), "float16")
    schedule = Schedule(te.create_function([x, te.compute(x.shape, lambda i, j: te.exp(x[i, j]), name="Y")]))
    i, j = schedule.get_loops(schedule.get_block("Y"))
    schedule.unroll(i)
    schedule.vectorize(schedule.split(j, [None, 4])[1])
    seen = []

    def look(function):
        statements = list(ir.walk(function.body))
        stores = [s for s in statements if isinstance(s, ir.Store)]
        is_marked = any(isinstance(s, ir.For) and s.kind is not ir.LoopKind.SERIAL for s in statements)
        text = str(function)
        seen.append((len(stores[0].indices), is_marked, {s.width for s in stores}, "if " in text, "exp(" in text))
        return function

    with PassContext(passes=[(phase, look) for phase in range(4)]):
        netbake.lower(schedule)
    assert seen == [
        (2, True, {1}, True, True),
        (1, True, {1}, True, True),
        (1, False, {4, 3}, False, True),
        (1, False, {4, 3}, False, False),
    ]


def test_users_passes_follow_the_built_in_ones_of_their_phase_in_order():
    with isolated():
        netbake.register_pass(2)(named("registered"))
        names = passes_run(passes=[(3, named("last")), (2, named("b")), (0, named("first")), (2, named("a"))])
    after = names.index("registered")
    assert names[after - 1 : after + 4] == ["vectorize_loops", "registered", "b", "a", "legalize"]
    assert (names[:2], names[-1]) == (["start", "first"], "last")


@pytest.mark.parametrize(
    "options",
    [
        *({"passes": [(phase, print)]} for phase in (4, -1, 1.0, "1", True, None)),
        {"passes": [print]},
        {"passes": (1, print)},
        {"passes": [(1, "unroll_loops")]},
        {"stop_after": 4},
        {"disabled_pass": "unroll_loops"},
        {"dump": True},
    ],
)
def test_bad_options_are_refused_at_once(options):
    with pytest.raises(NetbakeError):
        PassContext(**options)


@pytest.mark.parametrize("name", ["partition_loops", "unroll_loops", "vectorize_loops", "approximate_math", "mine"])
def test_a_pass_can_be_skipped(name):
    options = {"passes": [(1, named("mine"))], "disabled_pass": [name]}
    assert set(passes_run(passes=options["passes"])) - set(passes_run(**options)) == {name}
    with PassContext(**options):
        assert_computes(tiled(), WORKLOAD)


def test_skipping_an_unknown_or_a_required_pass_is_refused():
    with pytest.raises(NetbakeError, match='Did you mean "unroll_loops"'):
        passes_run(disabled_pass=["unrol_loops"])
    with pytest.raises(NetbakeError, match="cannot be left out"):
        passes_run(disabled_pass=["flatten_storage"])


@pytest.mark.parametrize("phase", range(3))
def test_lowering_stops_after_a_phase_and_goes_on_from_there(phase):
    with PassContext(stop_after=phase):
        partial = netbake.lower(tiled())
        with pytest.raises(NetbakeError, match=f"stops after phase {phase}"):
            netbake.build(tiled())
    names = []
    with PassContext(dump=lambda name, _: names.append(name)):
        finished = netbake.lower(partial)
    assert passes_run(stop_after=phase) + names == passes_run()
    assert str(finished) == str(netbake.lower(tiled()))


def test_dumps_and_timings(tmp_path):
    with PassContext(dump=tmp_path / "ir", time_passes=True) as context:
        module = netbake.lower(tiled())
    files = sorted((tmp_path / "ir").iterdir())
    assert [file.name.split(".")[2] for file in files] == passes_run()
    assert [*dict.fromkeys(passes_run())] == ["start", *context.timings]
    assert [files[0].read_text(), files[-1].read_text()] == [f"{netbake.schedule_to_module(tiled())}\n", f"{module}\n"]
    assert all(seconds >= 0 for seconds in context.timings.values())


def test_contexts_nest_and_belong_to_their_thread():
    with PassContext(stop_after=0) as outer, ThreadPoolExecutor(1) as pool:
        with pytest.raises(KeyError), PassContext() as inner:
            assert PassContext.current() is inner
            raise KeyError
        assert PassContext.current() is outer
        assert "vectorized" in str(netbake.lower(tiled()))
        assert "vectorized" not in str(pool.submit(netbake.lower, tiled()).result())


def test_the_pass_list_is_a_generic_function_of_the_target():
    with isolated():
        netbake.lowering_passes.register("mine")(lambda: [*netbake.lowering_passes.default(), (0, named("extra"))])
        with Target("c -keys=mine"):
            assert passes_run()[1] == "extra"
        with Target("c"):
            assert "extra" not in passes_run()


def test_models_are_lowered_by_the_same_lower():
    with PassContext(time_passes=True, passes=[(1, named("mine"))]) as context:
        netbake.compile(needs.ROOT / "models" / "stream" / "stream.yaml")
    assert "mine" in context.timings


@pytest.mark.parametrize("lanes", [1, 4])
@pytest.mark.parametrize("read", [lambda i, j: (i, j + 1), lambda i, j: (i - 1, j), lambda i, j: (i * 10**9, j)])
def test_bounds_checks_catch_a_formula_that_reads_outside(read, lanes):
    x = te.placeholder((3, 8))
    schedule = Schedule(te.create_function([x, te.compute((2, 8), lambda i, j: x[read(i, j)], name="Y")]))
    schedule.vectorize(schedule.split(schedule.get_loops(schedule.get_block("Y"))[1], [None, lanes])[1])
    with PassContext(check_bounds=True), pytest.raises(NetbakeError, match="outside its tensor"):
        netbake.build(schedule)(np.zeros((3, 8), "float32"), np.zeros((2, 8), "float32"))


def test_bounds_checks_see_an_axis_of_size_one():
    x = te.placeholder((1, 2))
    with PassContext(check_bounds=True), pytest.raises(NetbakeError, match="outside its tensor"):
        function = te.create_function([x, te.compute((2,), lambda i: x[i, i])])
        netbake.build(function)(np.zeros((1, 2), "float32"), np.zeros(2, "float32"))


@pytest.mark.parametrize("phase", [1, 3])
def test_bounds_checks_keep_a_pass_from_writing_outside(phase):
    def shift(store, _):
        return dataclasses.replace(store, indices=(store.indices[0] + 1,)) if store.tensor.name == "C" else store

    memory = np.zeros(60, "float32")
    with PassContext(check_bounds=True, passes=[(phase, on_stores(shift))]):
        run = netbake.build(WORKLOAD.function)
    with pytest.raises(NetbakeError, match="outside its tensor"):
        run(*WORKLOAD.inputs, memory[:55].reshape(5, 11))
    assert not memory[55:].any()


def test_a_pass_may_branch_on_data():
    def only_positive(store, _):
        return ir.If(store.value > 0, (store,))

    x, y = te.placeholder((2, 2)), np.full((2, 2), 9, "float32")
    with PassContext(passes=[(0, on_stores(only_positive))]):
        netbake.build(te.create_function([x, -x]))(np.float32([[1, -2], [-3, 4]]), y)
    assert y.tolist() == [[9, 2], [3, 9]]


def changed(**fields):
    return on_stores(lambda store, function: dataclasses.replace(store, **fields))


@pytest.mark.parametrize(
    ("phase", "broken", "message"),
    [
        (0, lambda function: None, "returned NoneType"),
        (0, lambda function: dataclasses.replace(function, params=()), "changed the function's params"),
        (0, lambda function: function.with_body(function.body[0].body), '"i.0" is used where no loop'),
        (0, lambda function: function.with_body([function.body]), "tuple is not a statement"),
        (0, lambda f: f.with_body([dataclasses.replace(f.body[0], body=f.body)]), "bound again"),
        (0, changed(indices=()), "takes 2 indices"),
        (1, changed(value=1.0), "not an expression"),
        (1, changed(value=te.const(1, "int32")), "int32 is stored in"),
        (1, changed(tensor=te.placeholder([9], name="Z")), '"Z" is neither'),
        (1, changed(width=4), "no vectors before phase 2"),
        (1, on_stores(lambda store, f: dataclasses.replace(store, tensor=f.params[0])), 'input "A" is written'),
        (1, on_stores(lambda store, f: ir.If(store.value, (store,))), "must be one bool"),
        (2, changed(width=2), "lanes are stored"),
        (2, changed(indices=(ir.Op("stack", (te.const(0, "index"),) * 4, "index") + 1,)), "stack of addresses"),
    ],
)
def test_a_broken_pass_is_blamed_by_name(phase, broken, message):
    context = PassContext(passes=[(phase, named("before")), (phase, broken), (phase, named("after"))])
    blamed = f'the pass "{broken.__name__}" broke main in phase {phase}: .*{message}'
    with context, pytest.raises(NetbakeError, match=blamed):
        netbake.lower(tiled())
