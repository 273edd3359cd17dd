"""When a later variant stores weights of its own, and when it reads those of an earlier one."""

import dataclasses

import pytest

import netbake
from netbake import Target, search_space
from netbake.autoschedule import Goal
from netbake.plan.budgets import Budgets
from netbake.plan.params import Storage
from netbake.plan.planning import Planner
from netbake.plan.scheduling import replay, solve
from netbake.target import current_core
from netbake.te.view import View
from support import x86
from support.onnx_graphs import assert_same, noise, parse, run_onnxruntime
from support.programs import bake, outputs_of
from support.tuning import model_of

pytestmark = pytest.mark.filterwarnings("error::netbake.NetbakeWarning")

LEVELS = ["x86-64-v4", "x86-64-v3", "x86-64"]


def product(columns, rows=60):
    return parse(f"g (float[{rows},40] x) => (float[{rows},{columns}] y) {{ y = MatMul(x, w) }}", w=noise(40, columns))


def convolution():
    return parse("g (float[1,16,10,14] x) => (float[1,32,8,12] y) { y = Conv(x, w) }", w=noise(32, 16, 3, 3))


def planner(project, graph, levels=LEVELS, goal=None, **budgets):
    model = model_of(project.write("net.onnx", graph.SerializeToString()))
    return Planner(model, "net", [*map(Target, levels)], goal or Goal(), Storage(), Budgets(**budgets))


def weights_read(plan):
    return [[param.tensor.name for param in plan.params_read_by(variant)] for variant in plan.variants]


def estimate(monkeypatch, **cycles):
    """Gives each named algorithm its cycles for vectors of 64, 32 and 16 bytes. Each level takes its quickest."""

    def choose(function, goal):
        def with_cycles(algorithm):
            by_width = dict(zip((64, 32, 16), cycles[algorithm.name], strict=True))
            return dataclasses.replace(algorithm, cycles=lambda: by_width[current_core().vector_bytes])

        named = [with_cycles(algorithm) for algorithm in search_space(function, goal) if algorithm.name in cycles]
        return min(named, key=lambda algorithm: algorithm.cycles())

    monkeypatch.setattr("netbake.plan.scheduling.choose_algorithm", choose)


@pytest.mark.parametrize(("columns", "second"), [(96, "w"), (24, "w#2")])
def test_a_packing_is_shared_unless_it_rules_out_a_much_better_tile(project, columns, second):
    assert weights_read(planner(project, product(columns), LEVELS[:2]).plan({})) == [["w"], [second]]


@pytest.mark.parametrize(
    ("winograd4", "algorithms"),
    [
        ((200, 99, 50), ["winograd2", "winograd2", "winograd2"]),
        ((200, 80, 50), ["winograd2", "winograd4", "winograd4"]),
        ((200, 80, 150), ["winograd2", "winograd4", "winograd2"]),
    ],
)
def test_avx2_takes_a_much_quicker_algorithm_and_sse_the_better_one_that_is_stored(
    project, monkeypatch, winograd4, algorithms
):
    estimate(monkeypatch, winograd2=(100, 100, 100), winograd4=winograd4)
    plan = planner(project, convolution()).plan({})
    assert [variant.algorithms[-1] for variant in plan.variants] == algorithms
    assert len(plan.params) == len(set(algorithms))


def test_every_level_reads_whole_panels_of_a_matrix_vector_product(project):
    plan, [call] = planner(project, product(1024, rows=1)).solve({})
    [param] = plan.params
    assert param.view.simplified() == View.packed([(1, 32, 32), (0, 1, 40), (1, 1, 32)])
    for (solution, *_), lanes in zip(call, (16, 8, 4), strict=True):
        [stage] = replay("product", solution.description)[0].state.stages
        assert [var.extent for var in stage.tile if var.extent > 1][-2:] == [32 // lanes, lanes]


def test_the_tail_of_a_shared_packing_does_not_make_a_level_store_the_padding(project):
    graph = parse(
        """g (float[1,24,6,48] x) => (float[1,24,6,48] y) {
            a = Conv(x, u)  b = Conv<group=24, pads=[1,1,1,1]>(a, v)  y = Conv(b, w)
        }""",
        u=noise(24, 24, 1, 1),
        v=noise(24, 1, 3, 3),
        w=noise(24, 24, 1, 1),
    )
    _, [_, depthwise, _] = planner(project, graph).solve({})
    for solution, *_ in depthwise:
        assert len(replay("depthwise", solution.description)[0].state.stages) == 1


def test_arm64_may_have_its_own_weights_in_a_universal_archive(project, monkeypatch):
    estimate(monkeypatch, winograd2=(100, 100, 100), winograd4=(200, 200, 50))
    plan = planner(project, convolution(), ["arm64-apple-macosx11", "x86-64-v3 -mtriple=x86_64-apple-macosx11"]).plan(
        {}
    )
    assert [variant.algorithms[-1] for variant in plan.variants] == ["winograd2", "winograd4"]


def test_one_copy_is_kept_for_size_and_where_two_do_not_fit(project):
    both, one = (planner(project, product(24), levels).plan({}).params_bytes for levels in (LEVELS, LEVELS[:1]))
    assert planner(project, product(24), max_param_bytes=both).plan({}).params_bytes == both > one
    assert planner(project, product(24), max_param_bytes=both - 1).plan({}).params_bytes == one
    assert len(planner(project, product(24), goal=Goal(is_size=True)).plan({}).params) == 1
    with pytest.raises(netbake.NetbakeError, match=f"the parameters need {one:,} bytes"):
        planner(project, product(24), max_param_bytes=one - 1).plan({})


def test_a_record_is_replayed_whether_it_is_for_shared_weights_or_for_a_level_s_own(project):
    planning, avx2 = planner(project, product(24), LEVELS[:2]), Target(LEVELS[1])
    [[first, own]] = planning.solve({})[1]
    shared = solve(first.solution.loops_for(avx2, first.solution.packings), {})
    for solution, copies in ((shared, 1), (own.solution, 2)):
        record = solution.as_record({})
        plan, [[_, second]] = planning.solve({record.key: record})
        assert (second.solution.record, len(plan.params)) == (record, copies)


@pytest.mark.thorough
@pytest.mark.parametrize("params", ["linked", "external"])
def test_the_report_says_what_each_variant_runs_and_reads(project, monkeypatch, params):
    x86.skip_unless_runs(LEVELS[1])
    estimate(monkeypatch, direct=(100, 100, 100), winograd2=(200, 50, 200))
    graph, inputs = convolution(), {"x": noise(1, 16, 10, 14)}
    model = netbake.compile(project.write("net.onnx", graph.SerializeToString()), target=LEVELS[:2], params=params)
    kernel = model.report["kernels"][-1]
    assert (kernel["algorithm"], kernel["algorithms"]) == ("direct", ["direct", "winograd2"])
    assert model.report["params_bytes_read"] == [32 * 16 * 9 * 4, 32 * 16 * 16 * 4]
    assert_same([model.run(inputs)["y"]], run_onnxruntime(graph, inputs), atol=1e-3)


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["llvm", "c"])
def test_each_level_finds_its_own_weights(tmp_path, kind):
    x86.skip_unless_runs(LEVELS[1])
    graph, inputs = product(24), {"x": noise(60, 40)}
    runner = x86.link_hiding_runner(bake(graph, tmp_path, target=[f"{kind} -mcpu={level}" for level in LEVELS]))
    for level in LEVELS:
        outputs = outputs_of(runner, inputs.values(), x86.without(x86.VARIANTS[level]))
        assert_same(outputs, run_onnxruntime(graph, inputs), atol=1e-4)


def test_views_that_cut_an_axis_for_nothing_are_the_same():
    cut, whole = View.packed([(0, 16, 3), (1, 1, 5), (0, 8, 2), (0, 1, 8)]), [(0, 16, 3), (1, 1, 5), (0, 1, 16)]
    assert cut.simplified() == View.packed(whole) == View.packed(whole).simplified()
    assert cut.store(noise(48, 5)).tobytes() == View.packed(whole).store(noise(48, 5)).tobytes()
