"""The operators that ONNX Runtime's quantiser writes in place of float ones: dequantise, do the work, quantise."""

from collections.abc import Callable
from typing import Any

from netbake import te
from netbake.errors import NetbakeError
from netbake.ops import activation, normalization, pooling
from netbake.ops.checks import expect_rank
from netbake.ops.quantization import dequantize_linear, quantize_linear, single
from netbake.ops.registry import forwards_to, operator
from netbake.ops.slicing import concat
from netbake.te import Tensor


def _dequantize(x: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    return dequantize_linear(x, single("a scale", scale), None if zero is None else single("a zero point", zero))


def _quantize(y: Tensor, scale: Tensor, zero: Tensor | None, like: Tensor) -> Tensor:
    zero = te.full([], 0, like.dtype) if zero is None else single("a zero point", zero)
    return quantize_linear(y, single("a scale", scale), zero)


def _binary(name: str, formula: Callable[[Tensor, Tensor], Tensor]) -> None:
    @operator(name)
    def apply(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor | None,
        b: Tensor,
        b_scale: Tensor,
        b_zero: Tensor | None,
        y_scale: Tensor,
        y_zero: Tensor | None = None,
    ) -> Tensor:
        return _quantize(formula(_dequantize(a, a_scale, a_zero), _dequantize(b, b_scale, b_zero)), y_scale, y_zero, a)


_binary("com.microsoft.QLinearAdd", lambda a, b: a + b)
_binary("com.microsoft.QLinearMul", lambda a, b: a * b)


@operator("com.microsoft.QLinearWhere")
def qlinear_where(
    condition: Tensor,
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    y_scale: Tensor,
    y_zero: Tensor,
) -> Tensor:
    y = te.where(condition, _dequantize(a, a_scale, a_zero), _dequantize(b, b_scale, b_zero))
    return _quantize(y, y_scale, y_zero, a)


@operator("com.microsoft.QLinearConcat")
def qlinear_concat(y_scale: Tensor, y_zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    if not triples or len(triples) % 3:
        raise NetbakeError("each part needs three inputs: its values, its scale and its zero point")
    parts = map(_dequantize, triples[::3], triples[1::3], triples[2::3])
    return concat(*(_quantize(part, y_scale, y_zero, y_zero) for part in parts), axis=axis)


@operator("com.microsoft.QLinearSigmoid")
def qlinear_sigmoid(
    x: Tensor, x_scale: Tensor, x_zero: Tensor | None, y_scale: Tensor, y_zero: Tensor | None = None
) -> Tensor:
    return _quantize(te.sigmoid(_dequantize(x, x_scale, x_zero)), y_scale, y_zero, x)


@operator("com.microsoft.QLinearLeakyRelu")
def qlinear_leaky_relu(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    alpha: float = 0.01,
) -> Tensor:
    return _quantize(activation.leaky_relu(_dequantize(x, x_scale, x_zero), alpha=alpha), y_scale, y_zero, x)


@operator("com.microsoft.QLinearSoftmax")
def qlinear_softmax(
    x: Tensor, x_scale: Tensor, x_zero: Tensor | None, y_scale: Tensor, y_zero: Tensor, *, opset: int, axis: int = -1
) -> Tensor:
    axes = axis if opset >= 13 else normalization.axes_from(x, axis)
    return _quantize(normalization.softmax(_dequantize(x, x_scale, x_zero), axes), y_scale, y_zero, x)


def _move_channels(x: Tensor, source: int, destination: int) -> Tensor:
    expect_rank("the input", x, at_least=3)
    order = [axis for axis in range(x.ndim) if axis != x.axis(source)]
    order.insert(x.axis(destination), source)
    return x.transpose(order)


@operator("com.microsoft.QLinearGlobalAveragePool")
def qlinear_global_average_pool(
    x: Tensor, x_scale: Tensor, x_zero: Tensor, y_scale: Tensor, y_zero: Tensor, *, channels_last: int = 0
) -> Tensor:
    channels = -1 if channels_last else 1
    y = pooling.global_average_pool(_move_channels(_dequantize(x, x_scale, x_zero), channels, 1))
    return _quantize(_move_channels(y, 1, channels), y_scale, y_zero, x)


@operator("com.microsoft.QLinearAveragePool")
@forwards_to(pooling.average_pool, without=["dilations"])
def qlinear_average_pool(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor | None,
    y_scale: Tensor,
    y_zero: Tensor | None = None,
    *,
    channels_last: int = 0,
    **attributes: Any,
) -> Tensor:
    channels = -1 if channels_last else 1
    divisor: pooling.Divisor = "window" if attributes.pop("count_include_pad", 0) else "input"
    y = pooling.average(_move_channels(_dequantize(x, x_scale, x_zero), channels, 1), divisor, **attributes)
    return _quantize(_move_channels(y, 1, channels), y_scale, y_zero, x)
