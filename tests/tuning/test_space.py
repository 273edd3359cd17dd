"""The default rules as a search space."""

import dataclasses
import random

import numpy as np
import pytest

import netbake
from netbake import te
from netbake.autoschedule import Goal
from netbake.passes.optimize import optimize
from netbake.plan.scheduling import Problem, solve
from netbake.schedule.override import OverrideSchedule
from netbake.tuning import trials
from netbake.tuning.builder import Builder, Setup
from netbake.tuning.space import Space
from netbake.tuning.trials import CorrectnessCheck, KernelSpec
from support.onnx_graphs import imported, noise, one_node
from support.specs import random_weights
from support.tuning import add_model, problems_of

CONVOLUTION = "{name: a, op: conv2d, channels: 35, kernel: 3, padding: 1, bias: false}"
# An input's shape, a layer and its weight's shape.
MODELS = {
    "product": ([67, 301], "{name: a, op: linear, features: 149, bias: false}", (149, 301)),
    "convolution": ([1, 19, 13, 11], CONVOLUTION, (35, 19, 3, 3)),
    "depthwise": ([1, 19, 13, 11], CONVOLUTION.replace("35", "19, groups: 19"), (19, 1, 3, 3)),
    "softmax": ([301, 77], "{op: softmax}", None),
}
CHOICES = {
    "product": {"tile", "depth", "unrolled steps", "outermost", "pack input", "prefetch weight", "threads", "parallel"},
    "convolution": {"inline", "unrolled loops", "chunk", "panel"},
    "depthwise": {"inline", "innermost"},
    "softmax": {"bytes held", "lanes"},
}


@pytest.fixture(scope="module")
def builder(tmp_path_factory):
    setup = Setup(str(netbake.Target("native")), 2)
    return Builder(setup, tmp_path_factory.mktemp("builder"))


def space_of(project, name, goal):
    shape, layer, weight = MODELS[name]
    project.write("net.npz", random_weights({"a.weight": weight or (1,)}))
    text = f"inputs:\n  x: {{shape: {shape}}}\nlayers:\n  - {layer}\n" + "weights: net.npz\n" * bool(weight)
    problems = problems_of(project.write("net.yaml", text), goal=goal)
    return Space(max(problems, key=lambda problem: len(str(problem.function))), random.Random(1))


@pytest.mark.parametrize("name", MODELS)
def test_a_random_walk_meets_every_kind_of_choice_and_stays_right(project, builder, name):
    space, met = space_of(project, name, Goal(threads=2)), set()
    for algorithm in space.algorithms:
        candidate = space.candidate(algorithm, {})
        for step in range(1, 1 + 12 // len(space.algorithms)):
            candidate = space.candidate(algorithm, space.mutation(candidate, 2))
            met |= {choice.partition(".")[2] for choice in candidate.names.values()}
            assert space.candidate(algorithm, candidate.overrides).identity == candidate.identity
            if step % 4 == 0:
                assert trials.is_right(
                    builder, KernelSpec.of(candidate.solution), CorrectnessCheck.of(candidate.solution)
                )
    assert met >= CHOICES[name]


def test_the_space_starts_at_the_default_and_offers_winograd_s_tiles(project):
    space = space_of(project, "convolution", Goal())
    default = solve(space.problem, {})
    start = space.candidate(space.algorithms[0], {})
    assert (start.identity, start.overrides) == ((default.algorithm.name, default.trace), {})
    assert {algorithm.name for algorithm in space.algorithms} == {"direct", *(f"winograd{n}" for n in range(2, 7))}
    assert [algorithm.name for algorithm in space_of(project, "convolution", Goal(is_size=True)).algorithms] == [
        "direct"
    ]


def test_the_check_finds_a_kernel_that_computes_something_else(project, builder):
    problem = problems_of(add_model(project), goal=Goal(threads=2))[0]
    solution, [block] = solve(problem, {}), problem.function.blocks
    other = dataclasses.replace(problem.function, blocks=(block.with_body(block.body * 1.001),))
    question = CorrectnessCheck.of(dataclasses.replace(solution, problem=dataclasses.replace(problem, function=other)))
    assert trials.is_right(builder, KernelSpec.of(solution), CorrectnessCheck.of(solution))
    assert not trials.is_right(builder, KernelSpec.of(solution), question)


def doubling():
    x = te.placeholder((64,), name="x")
    return te.create_function([x, te.compute((64,), lambda i: x[i] * 2, name="y")])


def tiled(schedule, goal):
    [loop] = schedule.get_loops(schedule.get_block("y"))
    if schedule.get(schedule.sample_choice("is tiled", [False, True], decision=False)):
        _, inner = schedule.split(loop, schedule.sample_perfect_tile(loop, n=2, decision=[32, 2]))
        schedule.split(inner, schedule.sample_perfect_tile(inner, n=2, decision=[schedule.extent(inner), 1]))


def test_decisions_go_by_name_and_those_that_no_longer_fit_fall_back_to_the_rule_s():
    decisions = {"is tiled": True, "sample_perfect_tile": [8, 8], "sample_perfect_tile 2": [3, 3], "unknown": 1}
    tiled(schedule := OverrideSchedule(doubling(), decisions), Goal())
    assert [*schedule.trace.decisions.values()] == [True, [8, 8], [8, 1]]
    assert schedule.overrides == {"is tiled": True, "sample_perfect_tile": [8, 8]}


def test_algorithms_that_the_cost_model_puts_far_behind_are_not_tried():
    cycles = {"best": lambda: 100, "near": lambda: 125, "far": lambda: 200, "unknown": None}

    def listed(function, goal):
        return [netbake.Algorithm(name, function, tiled, estimate) for name, estimate in cycles.items()]

    with netbake.search_space.override(listed, "neon"):
        space = Space(Problem(doubling(), netbake.Target("aarch64"), Goal()), random.Random(0))
        assert [algorithm.name for algorithm in space.likely_algorithms()] == ["direct", "best", "near", "unknown"]


def test_a_target_can_have_its_own_space_with_any_sampling_instruction():
    with netbake.search_space.override(lambda function, goal: [netbake.Algorithm("tiled", function, tiled)], "neon"):
        assert [*Problem(doubling(), netbake.Target("riscv64"), Goal()).algorithms()] == ["direct"]
        space = Space(Problem(doubling(), netbake.Target("aarch64"), Goal()), random.Random(0))
        [_, algorithm] = space.algorithms
    parent = space.candidate(algorithm, {"is tiled": True})
    children = [space.candidate(algorithm, space.mutation(parent, 1), seed=seed) for seed in range(60)]
    assert {tuple(child.overrides.get("sample_perfect_tile", [32, 2])) for child in children} == {
        (64 // n, n) for n in (1, 2, 4, 8, 16)
    }


def test_a_choice_is_checked_and_replays_through_text():
    schedule = netbake.Schedule(doubling())
    with pytest.raises(netbake.StaleDecisionError, match='True is not among the candidates for "n"'):
        schedule.sample_choice("n", [1, 2], decision=True)
    [loop] = schedule.get_loops(schedule.get_block("y"))
    schedule.split(loop, [None, schedule.sample_choice("n", [4, 8, 16])])
    exec(schedule.trace.as_python(), {"schedule": (again := netbake.Schedule(doubling(), seed=5))})
    assert again.trace.as_json() == netbake.Trace.from_json(schedule.trace.as_json()).as_json()


def test_an_update_is_checked_on_the_base_in_its_output(builder):
    model, _ = one_node("ScatterND", noise(5, 20), np.zeros((9, 1), "int64"), noise(9, 20), reduction="add")
    _, update = optimize(imported(model).graph).kernels
    solution = solve(Problem(update.function, netbake.Target("native"), Goal(threads=2)), {})
    assert trials.is_right(builder, KernelSpec.of(solution), CorrectnessCheck.of(solution))
