"""Default schedules at every vector width, at sizes that leave tails, against ONNX Runtime."""

import random

import numpy as np
import pytest
from onnx import helper

from netbake import Target
from netbake.run.model import compile_imported
from support.onnx_graphs import imported, make_model, noise, run_onnxruntime
from support.tuning import kernels

# A key decides the tiles, and LLVM runs vectors of any width on this machine.
WIDTHS = ["avx512", "avx2", "sse", "neon"]


def check(nodes, inputs, constants, key, opset=21, **attributes):
    model = make_model(nodes, inputs, constants, ["y"], opset)
    [expected] = run_onnxruntime(model, inputs)
    compiled = compile_imported(imported(model), **{"target": f"native -keys={key}", **attributes})
    np.testing.assert_allclose(compiled.run(inputs)["y"], expected, rtol=0, atol=3e-5 * np.abs(expected).max())
    return compiled.report


def convolution(source, result, channels, depth, kernel, *, group=1, **attributes):
    constants = {f"{result}.w": noise(channels, depth // group, *kernel), f"{result}.b": noise(channels)}
    return helper.make_node("Conv", [source, *constants], [result], group=group, **attributes), constants


def sandwich(shape, channels, kernel, **attributes):
    """A convolution between two others, so that both of its tensors have their channels last."""
    batch, depth, *space = shape
    layers = [
        convolution("x", "a", depth, 2, [1] * len(space)),
        convolution("a", "b", channels, depth, kernel, **attributes),
        convolution("b", "y", 3, channels, [1] * len(space)),
    ]
    return [node for node, _ in layers], {"x": noise(batch, 2, *space)}, {k: v for _, c in layers for k, v in c.items()}


@pytest.mark.parametrize("key", WIDTHS)
def test_products_have_every_tail(key):
    lanes = {"avx512": 16, "avx2": 8}.get(key, 4)
    sizes = [(rows, lanes * (1 + rows % 4) + tail) for tail, rows in zip(range(lanes), range(1, 17), strict=False)]
    sizes += [(rows, 2 * lanes) for rows in range(lanes + 1, 16, 2)] + [(5, 1), (1, 3)]
    inputs = {f"x{n}": noise(rows, 9) for n, (rows, _) in enumerate(sizes)}
    constants = {f"w{n}": noise(9, columns) for n, (_, columns) in enumerate(sizes)}
    nodes = [helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"y{n}"]) for n in range(len(sizes))]
    model = make_model(nodes, inputs, constants, [f"y{n}" for n in range(len(sizes))])
    outputs = compile_imported(imported(model), target=f"native -keys={key}").run(inputs)
    for n in range(len(sizes)):
        np.testing.assert_allclose(outputs[f"y{n}"], inputs[f"x{n}"] @ constants[f"w{n}"], atol=1e-5)


@pytest.mark.parametrize("key", WIDTHS)
@pytest.mark.parametrize("transposed", [0, 1])
def test_products_of_two_activations(key, transposed):
    inputs = {"a": noise(23, 37), "b": noise(*[37, 41][:: -1 if transposed else 1])}
    check([helper.make_node("Gemm", ["a", "b"], ["y"], transB=transposed)], inputs, {}, key)


@pytest.mark.parametrize("transposed", [0, 1])
def test_large_operands_with_distant_rows(transposed):
    inputs = {"a": noise(*[131, 67][:: -1 if transposed else 1]), "b": noise(67, 133)}
    check([helper.make_node("Gemm", ["a", "b"], ["y"], transA=transposed)], inputs, {}, "avx2")


@pytest.mark.parametrize("threads", [1, 2])
def test_long_attention_runs_a_few_rows_at_a_time(threads):
    inputs = {name: noise(1, 409, 2 * 64, seed=seed) for seed, name in enumerate("qkv")}
    node = helper.make_node("Attention", ["q", "k", "v"], ["y"], q_num_heads=2, kv_num_heads=2)
    report = check([node], inputs, {}, "avx2", opset=23, threads=threads)
    assert report["arena_bytes"] < threads * 409 * 409 * 4 + 3 * inputs["q"].nbytes


@pytest.mark.parametrize("seed", range(24))
def test_random_convolutions(seed):
    rng = random.Random(seed)
    rank, group = rng.choice([1, 2, 2]), rng.choice([1, 1, 2, 19])
    depth, channels = (group * rng.choice([1, 1, 2] if group > 2 else [1, 3, 8, 17, 33]) for _ in range(2))
    kernel = [rng.choice([1, 2, 3, 5]) for _ in range(rank)]
    attributes = {
        "group": group,
        "strides": [rng.choice([1, 1, 2, 3]) for _ in range(rank)],
        "dilations": [rng.choice([1, 1, 2]) for _ in range(rank)],
        "pads": [rng.choice([0, 1, 2, 4]) for _ in range(2 * rank)],
    }
    shape = [rng.choice([1, 2]), depth, *(rng.randint(9, 21) for _ in range(rank))]
    if seed // 4 % 2:
        check(*sandwich(shape, channels, kernel, **attributes), WIDTHS[seed % 4])
    else:
        node, constants = convolution("x", "y", channels, depth, kernel, **attributes)
        check([node], {"x": noise(*shape)}, constants, WIDTHS[seed % 4])


@pytest.mark.parametrize(
    ("key", "shape", "channels", "pads", "algorithm"),
    [
        ("avx2", [1, 32, 28, 28], 32, [1, 1, 1, 1], "winograd4"),
        ("avx2", [2, 37, 23, 18], 43, [1, 0, 2, 1], "winograd6"),
        ("avx2", [1, 9, 15, 14], 13, [1, 1, 1, 1], "winograd4x1"),
        ("avx2", [1, 32, 30, 30], 2, [1, 1, 1, 1], "direct"),
        ("avx2", [1, 128, 6, 6], 136, [1, 1, 1, 1], "winograd2"),
        ("avx512", [1, 70, 33, 19], 65, [0, 0, 0, 0], "winograd4"),
        ("avx512", [1, 8, 27, 31], 11, [1, 1, 1, 1], "winograd4x1"),
        ("neon", [3, 17, 16, 9], 21, [1, 1, 1, 1], "winograd4x1"),
        ("sse", [1, 64, 3, 3], 18, [0, 1, 0, 1], "direct"),
    ],
)
def test_winograd_is_chosen_by_shape(key, shape, channels, pads, algorithm):
    report = check(*sandwich(shape, channels, [3, 3], pads=pads), key)
    assert [kernel["algorithm"] for kernel in report["kernels"]] == ["direct", algorithm, "direct"]


@pytest.mark.parametrize("width", [8, 24])
def test_narrow_groups_are_read_in_place(width):
    nodes, inputs, constants = sandwich([1, 13 * width, 14, 14], 13 * width, [3, 3], group=13, pads=[1] * 4)
    assert check(nodes, inputs, constants, "avx512")["arena_bytes"] < 2.1 * 13 * width * 14 * 14 * 4


def test_size_is_not_traded_for_speed():
    network = sandwich([1, 32, 28, 28], 32, [3, 3], pads=[1] * 4)
    weights = sum(value.nbytes for value in network[2].values())
    assert check(*network, "avx2", optimize="size")["params_bytes"] < 1.1 * weights


@pytest.mark.skipif("x86" not in Target("native").keys, reason="needs an x86-64 machine")
@pytest.mark.parametrize(
    "levels", [pytest.param(["x86-64-v4", "x86-64-v3", "x86-64"], marks=pytest.mark.thorough), ["x86-64-v4", "x86-64"]]
)
@pytest.mark.parametrize(("kernel", "group"), [([3, 3], 1), ([1, 1], 1), ([3, 3], 72)])
def test_lower_levels_read_the_first_levels_packing(levels, kernel, group):
    network = sandwich([1, 72, 17, 19], 72, kernel, group=group, pads=[1] * 4)
    one_copy = check(*network, "avx512")["params_bytes"]
    assert check(*network, None, target=levels, max_param_bytes=one_copy)["params_bytes"] == one_copy


@pytest.mark.parametrize(("kernel", "group"), [([3, 3], 1), ([1, 1], 1), ([3, 3], 48)])
def test_threads_change_no_bit(kernel, group):
    nodes, inputs, constants = sandwich([1, 48, 45, 51], 48, kernel, group=group, pads=[1] * 4)
    model = imported(make_model(nodes, inputs, constants, ["y"]))
    one, three = (compile_imported(model, threads=threads).run(inputs)["y"] for threads in (1, 3))
    np.testing.assert_array_equal(one, three)


@pytest.mark.parametrize("special", [np.nan, np.inf])
@pytest.mark.parametrize("kernel", [[1, 1], [3, 3]])
def test_nan_and_infinity_reach_every_sum_that_reads_them(special, kernel):
    node, constants = convolution("x", "c", 32, 32, kernel)
    inputs = {"x": noise(1, 32, 30, 30)}
    inputs["x"][0, 5, 13, 13] = special
    model = make_model([node, helper.make_node("Abs", ["c"], ["y"])], inputs, constants, ["y"])
    is_finite = np.isfinite(compile_imported(imported(model)).run(inputs)["y"])
    reach = slice(14 - kernel[0], 14)
    assert not is_finite[0, :, reach, reach].any()
    # Winograd's algorithm may spread it, but only over the tiles that read it.
    is_finite[0, :, 6:18, 6:18] = True
    assert is_finite.all()


def test_max_pooling_passes_over_nan():
    inputs = {"x": np.float32([[[1, np.nan, 3, 2, np.nan, np.nan]]])}
    model = make_model([helper.make_node("MaxPool", ["x"], ["y"], kernel_shape=[2], strides=[2])], inputs, {}, ["y"])
    assert compile_imported(imported(model)).run(inputs)["y"].tolist() == [[[1, 3, -np.inf]]]


@pytest.mark.thorough
@pytest.mark.parametrize("key, taps, stride", [("avx2", 5, 1), ("avx512", 5, 2)])
def test_large_depthwise_windows_run_down_bands_of_rows(key, taps, stride):
    window = {"pads": [taps // 2] * 4, "strides": [stride] * 2}
    check(*sandwich([1, 80, 29, 23], 80, [taps] * 2, group=80, **window), key)


@pytest.mark.parametrize("channels", [1, 2])
def test_the_phases_of_a_narrow_transposed_convolution_share_a_vector(channels):
    node = helper.make_node("ConvTranspose", ["x", "w"], ["y"], strides=[2, 2])
    check([node], {"x": noise(1, 9, 5, 3)}, {"w": noise(9, channels, 2, 2)}, "avx2")


@pytest.mark.parametrize("key", ["avx512", "avx2"])
def test_a_recurrence_reads_large_weights_in_alternating_order(project, key):
    nodes, inputs = [helper.make_node("LSTM", ["x", "w", "r"], ["y"], hidden_size=64)], {"x": noise(5, 1, 3)}
    constants = {"w": noise(1, 256, 3), "r": noise(1, 256, 64) / 8}
    check(nodes, inputs, constants, key)
    spec = project.write("net.onnx", make_model(nodes, inputs, constants, ["y"]).SerializeToString())
    assert any('"alternate"' in kernel["trace"] for kernel in kernels(spec, target=f"native -keys={key}"))
