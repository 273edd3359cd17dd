"""Conversions, integer products, and the quantised operators of com.microsoft."""

import numpy as np
import onnx
import pytest

from netbake import NetbakeError
from support.onnx_graphs import assert_gives, assert_matches_onnxruntime, imported, noise, one_node, run_onnxruntime

# Scales in no simple ratio, so that no result lies on a tie.
A, B, Y = ((np.float32(scale), np.uint8(zero)) for scale, zero in [(0.02137, 120), (0.01291, 131), (0.03713, 117)])


def levels(*shape, dtype="uint8", seed=0):
    """Signed values keep to seven bits: on older CPUs, ONNX Runtime's sums of pairs of products saturate."""
    low, high = (0, 256) if dtype == "uint8" else (-64, 64)
    return np.random.default_rng([seed, *shape]).integers(low, high, shape).astype(dtype)


def scales(*shape):
    return list(abs(noise(*shape)) / 500 + 0.001)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16"])
def test_ties_go_to_even_and_extremes_saturate(dtype):
    x = np.float32([-np.inf, -1e20, -1.25, -0.75, -0.25, 0.25, 0.75, 1.25, 1e20, np.inf])
    expected = (np.rint(x * 2) + 3).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    assert_gives(*one_node("QuantizeLinear", x, np.float32(0.5), np.dtype(dtype).type(3)), [expected])


@pytest.mark.parametrize(
    ("shape", "attributes"),
    [((1,), {}), ((7,), {}), ((3,), {"axis": -1}), ((2, 3, 3), {"axis": 1, "block_size": 3})],
)
def test_granularity(shape, attributes):
    parameters = [scales(*shape), list(levels(*shape, dtype="int8"))]
    assert_matches_onnxruntime(*one_node("QuantizeLinear", noise(2, 7, 3) / 8, *parameters, **attributes))
    assert_matches_onnxruntime(*one_node("DequantizeLinear", levels(2, 7, 3, dtype="int8"), *parameters, **attributes))


@pytest.mark.parametrize("x", [noise(3, 19), abs(noise(5)), np.zeros(4, "float32")])
def test_dynamic_quantize(x):
    assert_matches_onnxruntime(*one_node("DynamicQuantizeLinear", x, outputs=3))


@pytest.mark.parametrize("group", [1, 2, 6])
def test_qlinear_conv_pads_with_the_zero_point(group):
    weight = [list(levels(6, 6 // group, 3, 3, dtype="int8")), scales(6), list(np.zeros(6, "int8"))]
    given = [levels(1, 6, 5, 7), *A, *weight, *Y, list(noise(6, dtype="int32") * 100)]
    assert_matches_onnxruntime(*one_node("QLinearConv", *given, group=group, pads=[1, 2, 0, 1], strides=[2, 1]))


def test_zero_points_for_each_row_and_column():
    a, b, rows, columns = levels(2, 3, 5), levels(5, 3), levels(3), levels(3, seed=1)
    expected = (a.astype("int32") - rows[:, None]) @ (b.astype("int32") - columns)
    assert_gives(*one_node("MatMulInteger", a, b, rows, columns), [expected])


WEIGHT = [list(levels(19, 5, dtype="int8")), scales(5), list(np.zeros(5, "int8"))]
IMAGE = [levels(2, 3, 5, 7), *A]


@pytest.mark.parametrize(
    ("op", "given", "attributes"),
    [
        ("QLinearMatMul", [levels(2, 3, 19), *A, *WEIGHT, *Y], {}),
        ("com.microsoft.QGemm", [levels(3, 19), *A, *WEIGHT, noise(5, dtype="int32"), *Y], {"alpha": 0.7}),
        ("com.microsoft.QGemm", [levels(19, 3), *A, *WEIGHT], {"transA": 1}),
        ("com.microsoft.QGemm", [levels(3, 19), *A, *WEIGHT, None, Y[0]], {}),
        ("com.microsoft.QGemm", [levels(3, 19), *A, *WEIGHT, None, None, Y[1]], {}),
        ("com.microsoft.DynamicQuantizeMatMul", [noise(3, 19), *WEIGHT, noise(5)], {}),
        ("com.microsoft.MatMulIntegerToFloat", [levels(3, 19), WEIGHT[0], A[0], WEIGHT[1], A[1]], {}),
        ("com.microsoft.QLinearAdd", [*IMAGE, levels(3, 1, 1), *B, *Y], {}),
        ("com.microsoft.QLinearMul", [*IMAGE, levels(7), *B, *Y], {}),
        ("com.microsoft.QLinearWhere", [noise(5, 7) > 0, *IMAGE, levels(7), *B, *Y], {}),
        ("com.microsoft.QLinearConcat", [*Y, *IMAGE, levels(2, 1, 5, 7), *B], {"axis": 1}),
        ("com.microsoft.QLinearSigmoid", [*IMAGE, np.float32(1 / 256), np.uint8(0)], {}),
        ("com.microsoft.QLinearLeakyRelu", [*IMAGE, *Y], {"alpha": 0.3}),
        ("com.microsoft.QLinearGlobalAveragePool", [*IMAGE, *B], {"channels_last": 1}),
        ("com.microsoft.QLinearAveragePool", [*IMAGE, *B], {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_quantised_operators(op, given, attributes):
    assert_matches_onnxruntime(*one_node(op, *given, **attributes))


@pytest.mark.parametrize("count_include_pad", [0, 1])
@pytest.mark.parametrize("channels_last", [0, 1])
def test_qlinear_average_pool_may_count_taps_beyond_the_padding(count_include_pad, channels_last):
    window = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 0, 0, 0], "ceil_mode": 1}
    flags = {"count_include_pad": count_include_pad, "channels_last": channels_last}
    given = [levels(1, 5, 5, 6) if not channels_last else levels(1, 5, 6, 3), *A, *B]
    assert_matches_onnxruntime(*one_node("com.microsoft.QLinearAveragePool", *given, **window, **flags))


def test_absent_zero_points_are_zero():
    a, b, zero = levels(3, 7), levels(7), np.uint8(0)
    expected = run_onnxruntime(*one_node("com.microsoft.QLinearAdd", a, A[0], zero, b, B[0], zero, Y[0], zero))
    assert_gives(*one_node("com.microsoft.QLinearAdd", a, A[0], None, b, B[0], None, Y[0]), expected)


@pytest.mark.parametrize("opset", [11, 13])
def test_qlinear_softmax(opset):
    model, inputs = one_node("com.microsoft.QLinearSoftmax", *IMAGE, np.float32(1 / 256), np.uint8(0), axis=2)
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("opset", opset))
    assert_matches_onnxruntime(model, inputs)


@pytest.mark.parametrize(
    ("op", "given", "attributes", "message"),
    [
        ("QuantizeLinear", [noise(2, 3), scales(2)], {}, r"the scale has shape \[2\], expected \[3\]"),
        ("QuantizeLinear", [noise(2, 5), scales(2, 2)], {"block_size": 2}, r"expected \[2, 3\]"),
        ("QuantizeLinear", [noise(2), A[0]], {"output_dtype": onnx.TensorProto.INT4}, "int4 is not supported"),
        ("DequantizeLinear", [levels(2, dtype="int8"), *A], {}, "the zero point of int8 values is uint8"),
        ("MatMulInteger", [noise(2, 2), levels(2, 2)], {}, "float32 is not a quantised type"),
    ],
)
def test_mistakes(op, given, attributes, message):
    with pytest.raises(NetbakeError, match=message):
        imported(one_node(op, *given, **attributes)[0])
