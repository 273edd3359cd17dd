import numpy as np
import pytest

from netbake import NetbakeError
from support.onnx_graphs import (
    assert_matches_onnxruntime,
    assert_same,
    imported,
    noise,
    one_node,
    run_compiled,
    run_evaluator,
    run_onnxruntime,
)

WINDOWS = [
    {"kernel_shape": [3, 2], "strides": [2, 3], "pads": [1, 0, 2, 1]},
    {"kernel_shape": [3, 3], "strides": [2, 3], "pads": [1, 1, 1, 1], "ceil_mode": 1},
    {"kernel_shape": [2, 2], "strides": [4, 4], "pads": [0, 1, 0, 1], "ceil_mode": 1},
    {"kernel_shape": [3, 2], "strides": [2, 2], "dilations": [2, 3], "ceil_mode": 1},
    {"kernel_shape": [2, 4], "strides": [1, 3], "auto_pad": "SAME_LOWER"},
    {"kernel_shape": [2, 4], "strides": [1, 3], "auto_pad": "SAME_UPPER"},
]


@pytest.mark.parametrize("window", WINDOWS)
@pytest.mark.parametrize(
    ("op", "attributes"),
    [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1}), ("LpPool", {"p": 3})],
)
def test_windows(op, attributes, window):
    assert_matches_onnxruntime(*one_node(op, noise(2, 3, 8, 7), opset=22, **attributes, **window))


@pytest.mark.parametrize(
    "window",
    [
        {"kernel_shape": [7, 7], "strides": [7, 7]},
        {"kernel_shape": [7, 2], "strides": [4, 1], "pads": [1, 0, 1, 0]},
        {"kernel_shape": [5, 2], "strides": [4, 2], "ceil_mode": 1},
        {"kernel_shape": [4, 2]},  # which has no position at all
    ],
)
@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        *((op, {}) for op in ("MaxPool", "AveragePool", "LpPool")),
        *(("AveragePool", {"count_include_pad": 1, "opset": opset}) for opset in (11, 19)),
    ],
)
def test_a_window_larger_than_the_input(op, attributes, window):
    model, inputs = one_node(op, noise(2, 3, 3, 5), **attributes, **window)
    expected = run_onnxruntime(model, inputs)
    assert_same(run_evaluator(model, inputs), expected)
    if op == "MaxPool" or attributes.get("opset") == 19:
        assert_same(run_compiled(model, inputs), expected)


@pytest.mark.parametrize("op", ["MaxPool", "AveragePool", "Conv", "ConvTranspose"])
def test_an_empty_auto_pad_leaves_the_pads_in_force(op):
    given = [noise(1, 2, 5), *([noise(2, 2, 3)] if "Conv" in op else [])]
    model, inputs = one_node(op, *given, kernel_shape=[3], pads=[1, 2], auto_pad="")
    assert_same(run_evaluator(model, inputs), run_onnxruntime(*one_node(op, *given, kernel_shape=[3], pads=[1, 2])))


@pytest.mark.parametrize("storage_order", [0, 1])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_max_pool_gives_the_first_place_of_equal_peaks(storage_order, dtype):
    x = noise(2, 3, 8, 7).round().astype(dtype)
    assert_matches_onnxruntime(*one_node("MaxPool", x, outputs=2, storage_order=storage_order, **WINDOWS[0]))


@pytest.mark.parametrize("shape", [(2, 2, 2, 3), (1, 16, 320, 32)])
def test_max_unpool(shape):
    x = noise(*shape)
    places = np.random.default_rng(0).integers(0, 4 * x.size, shape)
    assert_matches_onnxruntime(*one_node("MaxUnpool", x, places, kernel_shape=[2, 2], strides=[2, 2]))


@pytest.mark.parametrize("size", [1, 3])
def test_max_unpool_refuses_a_place_outside(size):
    with pytest.raises(NetbakeError, match="index"):
        run_compiled(*one_node("MaxUnpool", noise(1, 1, size), np.full((1, 1, size), size), kernel_shape=[1]))


@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
@pytest.mark.parametrize("shape", [(2, 17, 5), (1, 3, 2, 3, 4)])
def test_global_pools(op, shape):
    assert_matches_onnxruntime(*one_node(op, noise(*shape), opset=7))


@pytest.mark.parametrize(
    ("op", "attributes", "message"),
    [
        ("MaxPool", {"kernel_shape": [2]}, "expected batch, channels and 1 spatial axes"),
        ("AveragePool", {"kernel_shape": [2, 2], "pads": [1, 1]}, "pads must be 4 integers"),
        ("MaxPool", {"kernel_shape": [9, 2]}, "a window of 9 does not fit axis 2"),
        ("GlobalLpPool", {"p": 0}, "p must be positive"),
    ],
)
def test_mistakes(op, attributes, message):
    with pytest.raises(NetbakeError, match=message):
        imported(one_node(op, noise(1, 1, 4, 4), **attributes)[0])


@pytest.mark.parametrize("op, dtype", [("MaxPool", "float32"), ("MaxPool", "int8"), ("AveragePool", "float32")])
def test_a_large_window_goes_along_one_axis_at_a_time(op, dtype):
    window = {"kernel_shape": [7, 13], "pads": [3, 2, 1, 6], "strides": [1, 2], "ceil_mode": 1}
    assert_matches_onnxruntime(*one_node(op, noise(2, 3, 11, 22, dtype=dtype), **window))
