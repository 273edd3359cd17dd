"""Operators that cut tensors, join them and pad them."""

import itertools
from collections.abc import Sequence

import numpy as np

from netbake import te
from netbake.errors import NetbakeError
from netbake.ops.checks import expect_choice, integers, scalar
from netbake.ops.registry import Static, operator
from netbake.ops.shapes import distinct_axes
from netbake.te import Expr, Tensor
from netbake.te.tensor import data_index


def replaced(at: Sequence[Expr], axis: int, *positions: Expr | int) -> list[Expr | int]:
    """The subscript `at` with other positions in place of one."""
    return [*at[:axis], *positions, *at[axis + 1 :]]


def resized(shape: Sequence[int], axis: int, *extents: int) -> list[int]:
    return [*shape[:axis], *extents, *shape[axis + 1 :]]


def take_ranges(x: Tensor, ranges: dict[int, range]) -> Tensor:
    """The elements at a range of positions along each of some axes."""
    spans = [ranges.get(axis, range(extent)) for axis, extent in enumerate(x.shape)]

    def element(*at: Expr) -> Expr:
        return x[[span.start + i * (span.step if len(span) > 1 else 1) for i, span in zip(at, spans, strict=True)]]

    return te.compute(map(len, spans), element, name="slice")


@operator("Slice", widens=False)
def slice_by_attributes(
    x: Tensor, *, starts: Sequence[int], ends: Sequence[int], axes: Sequence[int] | None = None
) -> Tensor:
    return slice_(x, np.array(starts), np.array(ends), None if axes is None else np.array(axes))


@operator("Slice", since=10, widens=False)
def slice_(x: Tensor, starts: Static, ends: Static, axes: Static | None = None, steps: Static | None = None) -> Tensor:
    count, ranges = starts.size, {}
    for axis, start, end, step in zip(
        distinct_axes(range(count) if axes is None else integers("the axes", axes, count), x.ndim),
        integers("the starts", starts),
        integers("the ends", ends, count),
        [1] * count if steps is None else integers("the steps", steps, count),
        strict=True,
    ):
        if step == 0:
            raise NetbakeError("the step of a slice cannot be 0")
        # Going backwards from before the first element, Python takes nothing and ONNX takes that element.
        ranges[axis] = range(x.shape[axis])[max(start, -x.shape[axis]) : end : step]
    return take_ranges(x, ranges)


@operator("netbake.SliceFrom", widens=False)
def slice_from(x: Tensor, start: Tensor, *, axis: int, distance: int, step: int) -> Tensor:
    """Slices from `start` to `start + distance`. A start at which Slice would give another length fails the run."""
    positions = range(0, distance, step)
    lowest, span = min(0, positions[-1]), abs(positions[-1])

    def corner(first: Expr) -> Expr:
        wraps = (first < 0) ^ (first + distance < 0)  # just one of the bounds counts from the end
        return te.where(wraps, -1, te.where(first < 0, first + x.shape[axis], first) + lowest)

    offset = data_index("check", te.elementwise(corner, start.astype("int64"), name="start")[()], x.shape[axis] - span)
    shape = resized(x.shape, axis, len(positions))
    return te.compute(shape, lambda *at: x[replaced(at, axis, offset + at[axis] * step - lowest)], name="slice")


@operator("Split", widens=False)
def split_by_attribute(x: Tensor, *, outputs: int, axis: int = 0, split: Sequence[int] = ()) -> list[Tensor]:
    axis = x.axis(axis)
    sizes = list(split or [x.shape[axis] // outputs] * outputs)
    if sum(sizes) != x.shape[axis] or min(sizes) < 0 or len(sizes) < outputs:
        raise NetbakeError(f"cannot split axis {axis} of {list(x.shape)} into {outputs} parts of sizes {sizes}")
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [take_ranges(x, {axis: range(start, end)}) for start, end in edges]


@operator("Split", since=13, widens=False)
def split(
    x: Tensor, split: Static | None = None, *, outputs: int, axis: int = 0, num_outputs: int | None = None
) -> list[Tensor]:
    sizes = [] if split is None else integers("the split", split)
    if not sizes and num_outputs is not None and num_outputs > 0:
        extent = x.shape[x.axis(axis)]
        size = -(-extent // num_outputs)
        sizes = [size] * (num_outputs - 1) + [extent - size * (num_outputs - 1)]
    return split_by_attribute(x, outputs=outputs, axis=axis, split=sizes)


@operator("Concat", widens=False)
def concat(first: Tensor, *others: Tensor, axis: int) -> Tensor:
    # Exporters join empty tensors of any shape.
    parts = [part for part in (first, *others) if part.size] or [first, *others]
    axis = parts[0].axis(axis)
    if len({(part.dtype, part.ndim, *resized(part.shape, axis)) for part in parts}) > 1:
        listed = ", ".join(f"{part.dtype}{list(part.shape)}" for part in parts)
        raise NetbakeError(f"cannot join {listed} along axis {axis}")
    starts = list(itertools.accumulate((part.shape[axis] for part in parts), initial=0))

    def element(at: Sequence[Expr], low: int, high: int) -> Expr:
        if high - low == 1:
            return parts[low][replaced(at, axis, at[axis] - starts[low])]
        middle = (low + high) // 2
        return te.where(at[axis] < starts[middle], element(at, low, middle), element(at, middle, high))

    return te.compute(resized(parts[0].shape, axis, starts[-1]), lambda *at: element(at, 0, len(parts)), name="concat")


@operator("Pad", widens=False)
def pad_by_attributes(x: Tensor, *, pads: Sequence[int], mode: str = "constant", value: float = 0.0) -> Tensor:
    return _padded(x, range(x.ndim), pads, mode, te.const(value, x.dtype))


@operator("Pad", since=11, widens=False)
def pad(
    x: Tensor, pads: Static, value: Tensor | None = None, axes: Static | None = None, *, mode: str = "constant"
) -> Tensor:
    chosen = range(x.ndim) if axes is None else distinct_axes(integers("the axes", axes), x.ndim)
    return _padded(x, chosen, pads, mode, scalar(value) if value is not None and value.size else te.const(0, x.dtype))


def _padded(x: Tensor, axes: Sequence[int], pads: Static | Sequence[int], mode: str, value: Expr) -> Tensor:
    expect_choice("mode", mode, ("constant", "reflect", "edge", "wrap"))
    amounts = integers("the pads", pads, 2 * len(axes))
    before, shape, kept = [0] * x.ndim, list(x.shape), [range(extent) for extent in x.shape]
    for axis, start, end in zip(axes, amounts, amounts[len(axes) :], strict=False):
        # Negative pads crop first: the other modes repeat only what is left.
        before[axis], kept[axis] = start, range(max(-start, 0), x.shape[axis] + min(end, 0))
        shape[axis] += start + end
        if shape[axis] < 0 or (mode != "constant" and shape[axis] and not kept[axis]):
            raise NetbakeError(f"the pads {amounts} leave nothing of axis {axis} of {list(x.shape)}")

    def element(*at: Expr) -> Expr:
        place = [i - shift for i, shift in zip(at, before, strict=True)]
        if mode == "constant":
            inside = te.all_of((i >= 0) & (i < extent) for i, extent in zip(place, x.shape, strict=True))
            return te.where(inside, x[place], value)
        return x[[span.start + _inside(i - span.start, len(span), mode) for i, span in zip(place, kept, strict=True)]]

    return te.compute(shape, element, name="pad")


def _inside(i: Expr, extent: int, mode: str) -> Expr:
    """The position inside an axis that stands in for `i`, which may lie outside."""
    (low, high), last = i.bounds, max(extent - 1, 0)
    if mode == "edge" or last == 0 or (low >= 0 and high <= last):
        return te.minimum(te.maximum(i, 0), last)
    if mode == "wrap":
        return i % extent
    once = abs(i) if low >= -last and high <= 2 * last else i % (2 * last)
    return te.minimum(once, 2 * last - once)


@operator("CenterCropPad", since=18, widens=False)
def center_crop_pad(x: Tensor, shape: Static, *, axes: Sequence[int] | None = None) -> Tensor:
    chosen = distinct_axes(range(x.ndim) if axes is None else axes, x.ndim)
    growth = [n - x.shape[axis] for axis, n in zip(chosen, integers("the shape", shape, len(chosen)), strict=True)]
    before = [int(change / 2) for change in growth]
    after = [change - start for change, start in zip(growth, before, strict=True)]
    return _padded(x, chosen, before + after, "constant", te.const(0, x.dtype))


@operator("Trilu", since=14, widens=False)
def trilu(x: Tensor, k: Tensor | Static | None = None, *, upper: int = 1) -> Tensor:
    if x.ndim < 2:
        raise NetbakeError(f"Trilu needs matrices, not the shape {list(x.shape)}")
    diagonal = scalar(k) if isinstance(k, Tensor) else 0 if k is None else integers("k", k, 1)[0]

    def element(*at: Expr) -> Expr:
        offset = at[-1] - at[-2]
        return te.where(offset >= diagonal if upper else offset <= diagonal, x[at], 0)

    return te.compute(x.shape, element, name="trilu")
