"""Convolutions."""

from collections.abc import Sequence

from netbake import te
from netbake.errors import NetbakeError
from netbake.ops.registry import operator
from netbake.ops.window import plan_window
from netbake.te import Expr, Tensor


@operator("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Sequence[int] | None = None,
    group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    if weight.ndim < 3 or (kernel_shape is not None and tuple(kernel_shape) != weight.shape[2:]):
        raise NetbakeError(f"the weight's shape {list(weight.shape)} does not fit the kernel")
    channels, depth, *kernel = weight.shape
    window = plan_window(x, kernel, strides=strides, dilations=dilations, pads=pads, auto_pad=auto_pad)
    if group < 1 or x.shape[1] != depth * group or channels % group:
        raise NetbakeError(f"the weight {list(weight.shape)} does not fit {x.shape[1]} channels in {group} groups")
    if bias is not None and bias.shape != (channels,):
        raise NetbakeError(f"the bias has shape {list(bias.shape)}, expected [{channels}]")
    padded, source, taps = window.pad(x, 0), te.reduce_axis(depth, name="channel"), window.taps()

    def element(batch: Expr, channel: Expr, *at: Expr) -> Expr:
        first = channel // (channels // group) * depth
        pixel = padded[batch, first + source, *window.source(at, taps)]
        total = te.sum(pixel * weight[channel, source, *taps], axis=[source, *taps])
        return total if bias is None else total + bias[channel]

    return te.compute([x.shape[0], channels, *window.shape], element, name="conv")
