"""Pools: reductions over a sliding window, or over all spatial axes."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np

from netbake import te
from netbake.errors import NetbakeError
from netbake.ops.checks import expect_choice, expect_rank, expect_shape
from netbake.ops.gather import position_reader
from netbake.ops.registry import Static, forwards_to, operator
from netbake.ops.window import Window, WindowAxis, per_axis, plan_window
from netbake.te import Expr, Tensor, dtypes, index
from netbake.te.arithmetic import as_expr
from netbake.te.expr import Var
from netbake.te.size import Size, upper
from netbake.te.tensor import data_index

# The taps that an average counts: those on the input, those on its padding too, or even those beyond the padding.
Divisor = Literal["input", "padded", "window"]
MIN_SEPARATED_TAPS = 6  # along each axis. On Zen 3, 5 x 5 gains nothing, and 13 x 13 runs ten times as fast


@forwards_to(plan_window)
def pool_window(x: Tensor, *, kernel_shape: Sequence[int], ceil_mode: int = 0, **window: Any) -> Window:
    return plan_window(x, kernel_shape, bool(ceil_mode), may_overhang=True, **window)


def pool(x: Tensor, window: Window, combine: Callable[[Expr, list[Var]], Expr], padding: float) -> Tensor:
    """A large window goes along one axis at a time."""
    overlaps = [min(upper(axis.kernel) // axis.stride, upper(axis.positions)) for axis in window.axes]
    if len(overlaps) > 1 and min(overlaps[0], max(overlaps[1:])) >= MIN_SEPARATED_TAPS:
        first, *rest = window.axes
        rows = pool(x, Window((_unmoved(first.extent), *rest)), combine, padding)
        x, window = rows, Window((first, *(_unmoved(axis.positions) for axis in rest)))
    padded, taps = window.pad(x, padding), window.taps()
    return te.compute(
        [*x.shape[:2], *window.shape],
        lambda *at: combine(padded[*at[:2], *window.source(at[2:], taps)], taps),
        name="pool",
    )


def _unmoved(extent: int) -> WindowAxis:
    return WindowAxis(extent, kernel=1, stride=1, dilation=1, before=0, after=0, positions=extent)


@operator("MaxPool")
@forwards_to(pool_window)
def max_pool(x: Tensor, *, storage_order: int = 0, outputs: int = 1, **attributes: Any) -> list[Tensor]:
    expect_choice("storage_order", storage_order, (0, 1))
    window = pool_window(x, **attributes)
    peaks = pool(x, window, te.max, dtypes.limits(x.dtype)[0])
    return [peaks] if outputs == 1 else [peaks, _places_of(peaks, x, window, column_major=bool(storage_order))]


def _places_of(peaks: Tensor, x: Tensor, window: Window, *, column_major: bool) -> Tensor:
    """Where in the flattened input each window first holds its peak."""
    row_major = te.compute(x.shape, lambda *at: index.ravel(at, x.shape), name="place")
    padded, places, taps = window.pad(x, 0), window.pad(row_major, x.size), window.taps()

    def first(*at: Expr) -> Expr:
        source = [*at[:2], *window.source(at[2:], taps)]
        return te.min(te.where(te.equal(padded[source], peaks[at]), places[source], x.size), taps)

    def reversed_axes(place: Expr) -> Expr:
        at = index.unravel(te.clamp_index(place, x.size), x.shape)
        return index.ravel([*at[:2], *at[:1:-1]], [*x.shape[:2], *x.shape[:1:-1]])

    found = te.compute(peaks.shape, first, name="place")
    return te.elementwise(reversed_axes, found, name="place") if column_major else found


@operator("MaxUnpool", since=9, widens=False)
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Static | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] | None = None,
    strides: Sequence[int] | None = None,
) -> Tensor:
    rank = len(spatial_axes(x))
    expect_shape("the tensor of indices", indices, x.shape)
    kernel, strides = per_axis("kernel_shape", kernel_shape, rank, 1), per_axis("strides", strides, rank, 1)
    pads = per_axis("pads", pads, 2 * rank, 0)
    sizes = [(x.shape[2 + a] - 1) * strides[a] + kernel[a] - pads[a] - pads[a + rank] for a in range(rank)]
    shape = [*x.shape[:2], *sizes] if output_shape is None else output_shape.ravel().tolist()
    zeros = te.full(per_axis("the output's shape", shape, x.ndim, 0), 0, x.dtype)
    position = position_reader(indices, zeros.size)

    def write(*at: Expr) -> tuple[Sequence[Expr], Expr]:
        place = data_index("check", position(at), zeros.size)
        # Unravelling into one element would drop the check.
        return index.unravel(place, zeros.shape) if zeros.capacity > 1 else [place] * x.ndim, x[at]

    return te.update(zeros, x.shape, write, name="unpool")


@operator("AveragePool")
@forwards_to(pool_window)
def average_pool_before_19(x: Tensor, *, count_include_pad: int = 0, **attributes: Any) -> Tensor:
    """In ONNX Runtime, the two versions differ for a window that is wider than the padded input."""
    padded: Divisor = "padded" if attributes.get("ceil_mode") else "window"
    return average(x, padded if count_include_pad else "input", **attributes)


@operator("AveragePool", since=19)
@forwards_to(pool_window)
def average_pool(x: Tensor, *, count_include_pad: int = 0, **attributes: Any) -> Tensor:
    return average(x, "padded" if count_include_pad else "input", **attributes)


def average(x: Tensor, divisor: Divisor, **attributes: Any) -> Tensor:
    window = pool_window(x, **attributes)

    def share(*at: Expr) -> Expr:
        count = te.const(1, x.dtype)
        for axis, i in zip(window.axes, at, strict=True):
            count = _taps_counted(axis, divisor, i, x.dtype) * count
        return 1 / te.maximum(count, 1)

    return pool(x, window, te.sum, 0) * te.compute(window.shape, share, name="share")


def _taps_counted(axis: WindowAxis, divisor: Divisor, position: Expr, dtype: str) -> Expr:
    """How many taps count at a position of the window. Along a fixed axis, they are looked up."""
    if divisor == "window":
        return te.const(axis.kernel, dtype)
    start, end = (-axis.before, axis.extent + axis.after) if divisor == "padded" else (0, axis.extent)

    def count(i: Any, minimum: Callable[..., Any], maximum: Callable[..., Any]) -> Any:
        origin = i * axis.stride - axis.before
        first, last = -((origin - start) // axis.dilation), (end - 1 - origin) // axis.dilation
        return maximum(minimum(last + 1, axis.kernel) - maximum(first, 0), 0)

    if isinstance(axis.extent, Size):
        return as_expr(count(position, te.minimum, te.maximum)).astype(dtype)
    return te.lookup(count(np.arange(axis.positions), np.minimum, np.maximum), position, dtype=dtype)


def lp_norm(x: Tensor, p: float, total: Callable[[Tensor], Tensor]) -> Tensor:
    """The p-norm of each set of elements that `total` adds up."""
    if p <= 0:
        raise NetbakeError(f"p must be positive, not {p}")
    if p == 1:
        return total(abs(x))
    return te.sqrt(total(x * x)) if p == 2 else te.power(total(te.power(abs(x), p)), 1 / p)


@operator("LpPool")
@forwards_to(pool_window)
def lp_pool(x: Tensor, *, p: int = 2, **attributes: Any) -> Tensor:
    window = pool_window(x, **attributes)
    return lp_norm(x, p, lambda powers: pool(powers, window, te.sum, 0))


def spatial_axes(x: Tensor) -> range:
    expect_rank("the input", x, at_least=2)
    return range(2, x.ndim)


@operator("GlobalAveragePool")
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(spatial_axes(x), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.max(spatial_axes(x), keepdims=True)


@operator("GlobalLpPool")
def global_lp_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return lp_norm(x, p, lambda powers: powers.sum(spatial_axes(x), keepdims=True))
