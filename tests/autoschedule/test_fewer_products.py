"""Each algorithm that multiplies less, made to run on layers of awkward shapes, against ONNX Runtime."""

import random

import numpy as np
import pytest
from onnx import helper

import netbake
from netbake import Goal
from netbake.autoschedule import search_space, toom_cook
from netbake.run.model import compile_imported
from support.onnx_graphs import imported, make_model, noise, parse, run_onnxruntime


@pytest.mark.parametrize("stride", [1, 2, 3])
def test_the_matrices_give_a_strided_correlation(stride):
    cases = [(size, taps) for size in range(2, 8) for taps in range(2, 12) if toom_cook.fits(size, taps, stride)]
    for size, taps in cases:
        inputs, kernel, outputs = toom_cook.for_window(size, taps, stride)
        signal, weights = noise(len(inputs), dtype="float64"), noise(taps, dtype="float64")
        result = outputs @ (kernel @ weights * (inputs @ signal))
        np.testing.assert_allclose(result, np.correlate(signal, weights)[::stride], atol=1e-12)
    assert len(cases) > 20


def convolution(rng):
    """Between two others, or with the channels first of a model's input or output."""
    rank, stride = rng.choice([1, 2, 2, 2, 3]), rng.choice([1, 1, 2, 2, 3])
    kernel = [rng.choice([stride + 1, 3, 4, 5, 7][: 2 if rank == 3 else 5]) for _ in range(rank)]
    kernel[0] = max(kernel[0], stride + 1)
    pads = [rng.randrange(min(taps, 3)) for taps in kernel * 2]
    space = [taps + rng.choice([0, 3, 6] if rank == 3 else [0, 1, 9, 14, 41]) for taps in kernel]
    depth, channels, has_first, has_last = (
        rng.choice([3, 8, 10, 34, 107]),
        rng.choice([8, 13, 22, 33, 72]),
        *rng.choices([0, 1, 1], k=2),
    )
    layers = [(depth, [1] * rank, {})] * has_first + [(channels, kernel, {"pads": pads, "strides": [stride] * rank})]
    nodes, constants, width = [], {}, 2 if has_first else depth
    inputs = {"t0": noise(rng.choice([1, 1, 2]), width, *space)}
    for n, (outputs, window, attributes) in enumerate(layers + [(3, [1] * rank, {})] * has_last):
        constants |= {f"w{n}": noise(outputs, width, *window), f"b{n}": noise(outputs)}
        nodes += [helper.make_node("Conv", [f"t{n}", f"w{n}", f"b{n}"], [f"c{n}"], **attributes)]
        nodes += [helper.make_node("LeakyRelu", [f"c{n}"], [f"t{n + 1}"], alpha=0.5)]
        width = outputs
    return make_model(nodes, inputs, constants, nodes[-1].output), inputs


def product(rng):
    """With a residual, and perhaps split into heads."""
    rows, depth, heads = rng.choice([3, 7, 24, 49, 211, 430]), rng.choice([4, 18, 64, 650]), rng.choice([1, 1, 3])
    width, batch = rng.choice([1, 8, 16, 17, 40, 112]), rng.choice([1, 1, 3])
    inputs = {"x": noise(batch, rows, depth), "r": noise(batch, rows, heads * width)}
    constants = {"w": noise(depth, heads * width), "shape": np.array([batch, rows, heads, width])}
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["m"]),
        helper.make_node("Add", ["m", "r"], ["a"]),
        helper.make_node("Reshape", ["a", "shape"], ["h"]),
        helper.make_node("Transpose", ["h"], ["y"], perm=[0, 2, 1, 3] if heads > 1 else [0, 1, 2, 3]),
    ]
    return make_model(nodes, inputs, constants, ["y"]), inputs


@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(n, marks=pytest.mark.thorough) for n in range(2, 14))])
@pytest.mark.parametrize(
    ("layer", "wanted"),
    [
        (product, lambda name: name == "strassen"),
        (convolution, lambda name: name == "strassen"),
        (convolution, lambda name: name.endswith("x1")),
        (convolution, lambda name: name.startswith("winograd") and not name.endswith("x1")),
    ],
    ids=["strassen", "strassen with taps", "one axis", "two axes"],
)
def test_an_algorithm_gives_the_direct_result(monkeypatch, layer, wanted, seed):
    rng, taken = random.Random(seed), []

    def choose(function, goal):
        direct, *others = search_space(function, Goal())
        taken.append(rng.choice([other for other in others if wanted(other.name)] or [direct]))
        return taken[-1]

    monkeypatch.setattr("netbake.plan.scheduling.choose_algorithm", choose)
    monkeypatch.setattr("netbake.autoschedule.strassen.MIN_SIDE", 4)
    monkeypatch.setattr("netbake.autoschedule.winograd.LARGE_IMAGE", seed % 2)
    monkeypatch.setattr("netbake.scopes.is_extended", lambda: True)  # which keeps these plans out of the step cache
    while not any(wanted(algorithm.name) for algorithm in taken):
        (model, inputs), key = layer(rng), rng.choice(["avx512", "avx2", "sse", "neon"])
        compiled = compile_imported(imported(model), target=f"native -keys={key}", threads=rng.choice([1, 2]))
    [expected], [actual] = run_onnxruntime(model, inputs), compiled.run(inputs).values()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=3e-5 * np.abs(expected).max())


def test_larger_weights_give_way_to_a_budget():
    inputs, weight = {"x": noise(128, 384)}, noise(384, 384)
    model = imported(make_model([helper.make_node("MatMul", ["x", "w"], ["y"])], inputs, {"w": weight}, ["y"]))
    for budget, algorithm in [(None, "strassen"), (weight.nbytes, "direct")]:
        compiled = compile_imported(model, target="native -keys=avx2", max_param_bytes=budget)
        assert [kernel["algorithm"] for kernel in compiled.report["kernels"]] == [algorithm]
        np.testing.assert_allclose(compiled.run(inputs)["y"], inputs["x"] @ weight, atol=1e-3)


def test_a_user_s_rule_still_gets_a_large_product():
    inputs, seen = {"x": noise(128, 384)}, []
    model = imported(make_model([helper.make_node("MatMul", ["x", "w"], ["y"])], inputs, {"w": noise(384, 384)}, ["y"]))
    with netbake.default_schedule.override(lambda schedule, goal: seen.append(schedule.function.name)):
        compile_imported(model, target="native -keys=avx2")
    assert seen == ["matmul"]


@pytest.mark.thorough
@pytest.mark.parametrize("threads", [1, 2])
def test_ranged_images_multiply_less_too(project, threads):
    text = """g (float[1, 3, h, w] x) => (y) {
        a = Conv<strides = [2, 2], pads = [3, 3, 3, 3]>(x, stem)
        b = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(a, down)
        c = Conv<pads = [2, 2, 2, 2]>(b, wide)
        y = GlobalMaxPool(c)
    }"""
    model = parse(text, stem=noise(64, 3, 7, 7), down=noise(64, 64, 3, 3), wide=noise(32, 64, 5, 5))
    path = project.write("net.onnx", model.SerializeToString())
    compiled = netbake.compile(path, dims={"h": "1..200", "w": "1..200"}, target="native -keys=avx2", threads=threads)
    assert sum(kernel["algorithm"].startswith("winograd") for kernel in compiled.report["kernels"]) == 3
    for shape in [(1, 1), (7, 200), (33, 47), (200, 61)]:
        inputs = {"x": noise(1, 3, *shape)}
        [expected] = run_onnxruntime(model, inputs)
        np.testing.assert_allclose(compiled.run(inputs)["y"], expected, rtol=0, atol=3e-5 * np.abs(expected).max())


def test_a_ranged_first_layer_pads_its_rows_once_and_not_for_each_point(project):
    text = """g (float[1, 3, h, w] x) => (y) {
        a = Conv<strides = [2, 2], pads = [3, 3, 3, 3]>(x, stem)
        y = GlobalMaxPool(a)
    }"""
    path = project.write("net.onnx", parse(text, stem=noise(64, 3, 7, 7)).SerializeToString())
    ranged, fixed = (netbake.compile(path, dims={"h": n, "w": n}, target="native -keys=avx2") for n in ("32..384", 224))
    assert {model.report["kernels"][-2]["algorithm"] for model in (ranged, fixed)} == {"winograd4x1"}
    assert ranged.report["code_bytes"] < 8 * fixed.report["code_bytes"]
