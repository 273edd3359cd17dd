"""Where a tensor's elements lie in memory. Every read and write is flattened through a `View`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from netbake.te import index
from netbake.te.dtypes import Array
from netbake.te.expr import Expr, Op
from netbake.te.size import upper


class LayoutDim(NamedTuple):
    """Adds `indices[axis] // unit % extent * stride` to an address."""

    axis: int
    unit: int
    extent: int
    stride: int


@dataclass(frozen=True)
class View:
    """One dimension for each axis gives plain strides; several give the panels that `pack` makes."""

    dims: tuple[LayoutDim, ...]
    offset: int = 0  # only ever a ranged size: a fixed offset goes into the pointer

    @staticmethod
    def strided(shape: Sequence[int], strides: Sequence[int]) -> View:
        return View(
            tuple(LayoutDim(axis, 1, extent, strides[axis]) for axis, extent in enumerate(shape) if extent != 1)
        )

    @staticmethod
    def dense(shape: Sequence[int]) -> View:
        return View.strided(shape, index.dense_strides(shape))

    @staticmethod
    def packed(order: Sequence[tuple[int, int, int]]) -> View:
        """Dimensions `(axis, unit, extent)`, stored densely with the last one innermost."""
        strides = index.dense_strides([extent for _, _, extent in order])
        return View(tuple(LayoutDim(*dim, step) for dim, step in zip(order, strides, strict=True) if dim[2] != 1))

    def simplified(self) -> View:
        """The same addresses, without the cuts of an axis whose parts lie end to end."""
        dims: list[LayoutDim] = []
        for dim in reversed(self.dims):
            inner = dims[-1] if dims and dims[-1].axis == dim.axis else None
            if inner and (dim.unit, dim.stride) == (inner.unit * inner.extent, inner.stride * inner.extent):
                dims[-1] = inner._replace(extent=inner.extent * dim.extent)
            else:
                dims.append(dim)
        return View(tuple(reversed(dims)), self.offset)

    @property
    def sizes(self) -> list[int]:
        return [self.offset, *(size for dim in self.dims for size in (dim.extent, dim.stride))]

    @property
    def span(self) -> int:
        """The number of elements from the first to just past the last, at the most."""
        if any(dim.extent == 0 for dim in self.dims):
            return 0
        return 1 + upper(self.offset) + sum((upper(dim.extent) - 1) * upper(dim.stride) for dim in self.dims)

    def address(self, indices: Sequence[Expr]) -> Expr:
        terms = []
        for axis, unit, extent, stride in self.dims:
            value = index.floordiv(indices[axis], unit)
            is_leading = all(other.unit <= unit for other in self.dims if other.axis == axis)
            terms.append((value if is_leading else index.mod(value, extent), stride))
        # An axis of size 1 moves no address, but an index that can fail must still be checked.
        stored = {dim.axis for dim in self.dims}
        terms += [(at, 1) for axis, at in enumerate(indices) if axis not in stored and _can_fail(at)]
        return index.scaled_sum(terms, self.offset)

    def slabs(self, shape: Sequence[int], most: int) -> list[Slab]:
        """Cuts memory along its outermost dimension, into pieces of `most` elements or else of one step."""
        whole = [Slab(0, None, self, 0)]
        if self.span <= most:
            return whole
        outer = max(self.dims, key=lambda dim: dim.stride)
        inner = tuple(dim for dim in self.dims if dim is not outer)
        axis, unit, extent, stride = outer
        is_leading = unit == math.prod(dim.extent for dim in inner if dim.axis == axis)
        if not is_leading or View(inner).span > stride or (extent - 1) * unit >= shape[axis]:
            return whole
        count, rows = max(most // stride, 1), range(shape[axis])
        views = {at: View((outer._replace(extent=min(count, extent - at)), *inner)) for at in range(0, extent, count)}
        return [Slab(axis, rows[at * unit : (at + count) * unit], view, at * stride) for at, view in views.items()]

    def store(self, values: Array) -> Array:
        """`values` as they lie in memory, with zeros in the gaps."""
        dims = sorted(self.dims, key=lambda dim: (dim.axis, -dim.unit))
        whole = [math.prod(d.extent for d in dims if d.axis == axis) for axis in range(values.ndim)]
        if tuple(whole) != values.shape:
            values = np.pad(values, [(0, full - extent) for full, extent in zip(whole, values.shape, strict=True)])
        memory = np.zeros(self.span, values.dtype)
        shape, strides = [d.extent for d in dims], [d.stride * values.itemsize for d in dims]
        np.ndarray(shape, values.dtype, memory.view(np.uint8), strides=strides)[...] = values.reshape(shape)
        return memory

    def load(self, memory: Array, shape: Sequence[int]) -> Array:
        """A copy of the values that `store` was given."""
        dims = sorted(self.dims, key=lambda dim: (dim.axis, -dim.unit))
        whole = [math.prod(d.extent for d in dims if d.axis == axis) for axis in range(len(shape))]
        extents, strides = [d.extent for d in dims], [d.stride * memory.itemsize for d in dims]
        values = np.ndarray(extents, memory.dtype, memory.view(np.uint8), strides=strides).reshape(whole)
        return np.array(values[tuple(map(slice, shape))])


class Slab(NamedTuple):
    """Some `rows` of a tensor along `axis`, or None for the whole, as they lie from `offset` elements on."""

    axis: int
    rows: range | None
    view: View
    offset: int


def _can_fail(at: Expr) -> bool:
    return at.reads_data or (isinstance(at, Op) and at.name == "check")
