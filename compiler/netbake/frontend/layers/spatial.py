"""Convolution and pooling."""

from typing import Annotated, Any, Literal

from pydantic import Field, ValidatorFunctionWrapHandler, WrapValidator

from netbake.errors import NetbakeError
from netbake.frontend.layers.layer import Layer, built_in, expect_floats
from netbake.frontend.spec.values import Count, Extent, Several
from netbake.te import Tensor


def _word_or_sizes(value: Any, sizes: ValidatorFunctionWrapHandler) -> Any:
    return value.lower() if isinstance(value, str) and value.lower() in ("same", "valid") else sizes(value)


# One size for every axis, or a size for each.
Counts = Annotated[Several[Count], Field(min_length=1)]
Extents = Annotated[Several[Extent], Field(min_length=1)]
Padding = Annotated[Extents, WrapValidator(_word_or_sizes, json_schema_input_type=Extents | Literal["same", "valid"])]

_AXES = {1: "batch, channels, length", 2: "batch, channels, height, width"}
_ONE, _ZERO = [1], [0]


def _per_axis(x: Tensor, key: str, sizes: list[int]) -> tuple[int, ...]:
    rank = x.ndim - 2
    if len(sizes) not in (1, rank):
        raise NetbakeError(f'"{key}" has {len(sizes)} sizes, but the layer is {rank}-dimensional')
    return tuple(sizes * (rank // len(sizes)))


def _check_groups(x: Tensor, channels: int, groups: int) -> None:
    if x.shape[1] % groups or channels % groups:
        raise NetbakeError(f"{groups} groups do not divide both {x.shape[1]} input and {channels} output channels")


def _filters(layer: Layer, x: Tensor, shape: tuple[int, ...], channels: int, bias: bool) -> list[Tensor]:
    why = f"The layer says `channels: {channels}` and `kernel: {list(shape[2:])}`, and reads {x.shape[1]} channels"
    weights = [layer.weight("weight", shape, x.dtype, why)]
    return [*weights, layer.weight("bias", [channels], x.dtype, why, unless="bias: false")] if bias else weights


def _define_convolution(rank: int) -> None:
    @built_in(f"conv{rank}d")
    def convolution(
        layer: Layer,
        x: Tensor,
        *,
        channels: Count,
        kernel: Counts,
        stride: Counts = _ONE,
        padding: Padding = _ZERO,
        dilation: Counts = _ONE,
        groups: Count = 1,
        bias: bool = True,
    ) -> Tensor:
        expect_floats(x, _AXES[rank])
        _check_groups(x, channels, groups)
        taps, strides = _per_axis(x, "kernel", kernel), _per_axis(x, "stride", stride)
        dilations = _per_axis(x, "dilation", dilation)
        if not isinstance(padding, str):
            pads = _per_axis(x, "padding", padding) * 2
        elif padding == "same" and max(strides) > 1:
            raise NetbakeError("`padding: same` needs a stride of 1", hint="Give the padding as a number.")
        else:
            totals = [(size - 1) * step if padding == "same" else 0 for size, step in zip(taps, dilations, strict=True)]
            pads = (*(total // 2 for total in totals), *(total - total // 2 for total in totals))
        filters = _filters(layer, x, (channels, x.shape[1] // groups, *taps), channels, bias)
        return layer.call("Conv", x, *filters, strides=strides, pads=pads, dilations=dilations, group=groups)


@built_in("conv_transpose2d")
def conv_transpose2d(
    layer: Layer,
    x: Tensor,
    *,
    channels: Count,
    kernel: Counts,
    stride: Counts = _ONE,
    padding: Extents = _ZERO,
    output_padding: Extents = _ZERO,
    dilation: Counts = _ONE,
    groups: Count = 1,
    bias: bool = True,
) -> Tensor:
    expect_floats(x, _AXES[2])
    _check_groups(x, channels, groups)
    strides, dilations = _per_axis(x, "stride", stride), _per_axis(x, "dilation", dilation)
    extra = _per_axis(x, "output_padding", output_padding)
    if any(size >= max(steps) for size, *steps in zip(extra, strides, dilations, strict=True)):
        raise NetbakeError('"output_padding" must be less than the stride or the dilation')
    filters = _filters(layer, x, (x.shape[1], channels // groups, *_per_axis(x, "kernel", kernel)), channels, bias)
    window = {"strides": strides, "dilations": dilations, "pads": _per_axis(x, "padding", padding) * 2}
    return layer.call("ConvTranspose", x, *filters, **window, output_padding=extra, group=groups)


def _define_pool(name: str, rank: int, op: str, **attributes: int) -> None:
    @built_in(f"{name}_pool{rank}d")
    def pool(
        layer: Layer,
        x: Tensor,
        *,
        kernel: Counts,
        stride: Counts | None = None,
        padding: Extents = _ZERO,
        ceil_mode: bool = False,
    ) -> Tensor:
        expect_floats(x, _AXES[rank])
        taps, pads = _per_axis(x, "kernel", kernel), _per_axis(x, "padding", padding)
        if any(2 * pad > size for pad, size in zip(pads, taps, strict=True)):
            raise NetbakeError(f"the padding {list(pads)} is more than half of the kernel {list(taps)}")
        strides = _per_axis(x, "stride", stride or kernel)
        return layer.call(op, x, kernel_shape=taps, strides=strides, pads=pads * 2, ceil_mode=+ceil_mode, **attributes)


@built_in("global_avg_pool")
def global_avg_pool(layer: Layer, x: Tensor) -> Tensor:
    expect_floats(x, "batch, channels, length, ...")
    return layer.call("GlobalAveragePool", x)


for _rank in _AXES:
    _define_convolution(_rank)
    _define_pool("max", _rank, "MaxPool")
    _define_pool("avg", _rank, "AveragePool", count_include_pad=1)
