"""Operators that write at indices. Blocks only read, so each element looks for the updates that land on it."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from netbake import te
from netbake.errors import NetbakeError
from netbake.ops.checks import expect_choice, expect_shape
from netbake.ops.gather import check_element_indices, coordinate_readers, position_reader, table_at, wrapped
from netbake.ops.registry import Static, operator
from netbake.ops.slicing import replaced
from netbake.te import Expr, Tensor, index
from netbake.te.arithmetic import call
from netbake.te.expr import Var
from netbake.te.tensor import data_index, identity, reduce

MAX_COMPARISONS = 2**32  # of a place with an update's index: about a second
MAX_TABLE = 2**22  # entries in the inverse of constant indices
REDUCTIONS = ("none", "add", "mul", "min", "max", "mean")


@operator("ScatterND", widens=False)
def scatter_nd(x: Tensor, indices: Tensor | Static, updates: Tensor, *, reduction: str = "none") -> Tensor:
    expect_choice("reduction", reduction, REDUCTIONS)
    if reduction == "mean":
        return _mean(lambda x, updates: scatter_nd(x, indices, updates, reduction="add"), x, updates)
    if not indices.ndim or not 0 < indices.shape[-1] <= x.ndim:
        raise NetbakeError(f"indices of shape {list(indices.shape)} do not fit the data {list(x.shape)}")
    *batch, depth = indices.shape
    expect_shape("the update", updates, [*batch, *x.shape[depth:]])
    if not updates.size:
        return x
    extents = x.shape[:depth]
    if isinstance(indices, np.ndarray):
        coordinates = [wrapped(indices[..., axis], extent) for axis, extent in enumerate(extents)]
        if (result := _scatter_constant(x, coordinates, updates, reduction)) is not None:
            return result
    readers = coordinate_readers(indices, extents)

    def target(number: Expr) -> Expr:
        at = index.unravel(number, batch)
        return index.ravel([_checked(read(at), n) for read, n in zip(readers, extents, strict=True)], extents)

    targets = te.compute([math.prod(batch)], target, name="target")
    return _scatter_searching(
        x,
        depth,
        targets.size,
        lambda at, number: te.equal(targets[number], index.ravel(at, extents)),
        lambda at, number: updates[*index.unravel(number, batch), *at[depth:]],
        reduction,
    )


@operator("Scatter", widens=False)
@operator("ScatterElements", widens=False)
def scatter_elements(
    x: Tensor, indices: Tensor | Static, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    axis = x.axis(axis)
    expect_choice("reduction", reduction, REDUCTIONS)
    if reduction == "mean":
        return _mean(lambda x, updates: scatter_elements(x, indices, updates, axis=axis, reduction="add"), x, updates)
    check_element_indices(x, indices.shape, axis)
    expect_shape("the update", updates, indices.shape)
    if not updates.size:
        return x
    if isinstance(indices, np.ndarray):
        coordinates: list[Static] = [np.asarray(grid) for grid in np.indices(indices.shape)]
        coordinates[axis] = wrapped(indices, x.shape[axis])
        if (result := _scatter_constant(x, coordinates, updates, reduction)) is not None:
            return result
    position = position_reader(indices, x.shape[axis])
    targets = te.compute(indices.shape, lambda *at: _checked(position(at), x.shape[axis]), name="target")

    def source(at: Sequence[Expr], number: Expr) -> list[Expr | int]:
        return replaced([te.minimum(i, n - 1) for i, n in zip(at, updates.shape, strict=True)], axis, number)

    def lands(at: Sequence[Expr], number: Expr) -> Expr:
        # Along the other axes, the updates may cover only the start of the data.
        covered = te.all_of(i < n for other, (i, n) in enumerate(zip(at, updates.shape, strict=True)) if other != axis)
        return covered & te.equal(targets[source(at, number)], at[axis])

    count = updates.shape[axis]
    return _scatter_searching(x, x.ndim, count, lands, lambda at, number: updates[source(at, number)], reduction)


def _mean(add: Callable[[Tensor, Tensor], Tensor], x: Tensor, updates: Tensor) -> Tensor:
    """The mean of each element and its updates. Integers round down."""
    is_float = x.dtype in te.dtypes.FLOATS
    wide = "float64" if is_float else "uint64" if x.dtype == "uint64" else "int64"
    total = add(x.astype(wide), updates.astype(wide))
    count = add(te.full(x.shape, 1, wide), te.full(updates.shape, 1, wide))
    return (total / count if is_float else total // count).astype(x.dtype)


def _checked(position: Expr, extent: int) -> Expr:
    return position if position.dtype == te.dtypes.INDEX else data_index("check", position, extent)


def _combined(reduction: str, old: Expr, hit: Expr, update: Expr, over: Var) -> Expr:
    total = reduce(reduction, te.where(hit, update, identity(reduction, update.dtype)), over)
    result: Expr = call(reduction, old.astype(total.dtype), total).astype(old.dtype)
    return result


def _scatter_searching(
    x: Tensor,
    depth: int,
    count: int,
    lands: Callable[[Sequence[Expr], Expr], Expr],
    update: Callable[[Sequence[Expr], Expr], Expr],
    reduction: str,
) -> Tensor:
    """Asks of each place in the first `depth` axes which of `count` updates land on it. The last of them wins."""
    comparisons = count * (math.prod(x.shape[:depth]) if reduction == "none" else x.size)
    if comparisons > MAX_COMPARISONS:
        raise NetbakeError(
            f"scattering {count:,} updates over {list(x.shape)} takes {comparisons:,} comparisons, "
            f"past the limit of {MAX_COMPARISONS:,}"
        )
    number = te.reduce_axis(count, name="update")

    def reduced(*at: Expr) -> Expr:
        return _combined(reduction, x[at], lands(at[:depth], number), update(at, number), number)

    if reduction != "none":
        return te.compute(x.shape, reduced, name="scatter")
    winners = te.compute(
        x.shape[:depth],
        lambda *at: te.max(te.where(lands(at, number), number.astype("int32"), -1), number),
        name="winner",
    )

    def element(*at: Expr) -> Expr:
        winner = winners[at[:depth]]
        return te.where(winner < 0, x[at], update(at, te.clamp_index(winner, count)))

    return te.compute(x.shape, element, name="scatter")


def _scatter_constant(x: Tensor, coordinates: Sequence[Static], updates: Tensor, reduction: str) -> Tensor | None:
    """Inverts the indices, over the smallest evenly spaced box that holds them. A slice leaves only its guards.

    None if the inverse is too large.
    """
    spans = [range(c.min(), c.max() + 1, int(np.gcd.reduce(np.ravel(c - c.min()))) or 1) for c in coordinates]
    box, depth = [len(span) for span in spans], len(spans)
    cells = np.ravel_multi_index(
        [np.ravel(c - s.start) // s.step for c, s in zip(coordinates, spans, strict=True)], box
    )
    order = np.argsort(cells, kind="stable")
    # The updates of one cell take one slot each, the last update first.
    slots = np.searchsorted(cells[order], cells[order], "right") - 1 - np.arange(cells.size)
    slot_count = 1 if reduction == "none" else int(slots.max()) + 1
    if math.prod(box) * slot_count > max(MAX_TABLE, cells.size):
        return None
    inverse, kept = np.full((math.prod(box), slot_count), -1), slots < slot_count
    inverse[cells[order][kept], slots[kept]] = order[kept]
    inverse = inverse.reshape([*box, slot_count])
    sources = np.unravel_index(inverse.clip(0), coordinates[0].shape) if coordinates[0].ndim else ()
    slot = te.reduce_axis(slot_count, name="slot")

    def element(*at: Expr) -> Expr:
        shifted = [(i - span.start, span.step, len(span)) for i, span in zip(at, spans, strict=False)]
        hit = te.all_of((i >= 0) & (i <= (n - 1) * step) & (i % step <= 0) for i, step, n in shifted)
        cell = [*(i // step for i, step, _ in shifted), index.simplified(slot)]
        if inverse.min() < 0:
            cell = [te.minimum(te.maximum(i, 0), n - 1) for i, n in zip(cell, inverse.shape, strict=True)]
            hit &= table_at(inverse.clip(max=0), cell) >= 0
        update = updates[*(table_at(source, cell) for source in sources), *at[depth:]]
        if reduction == "none":
            return te.where(hit, update, x[at])
        return _combined(reduction, x[at], hit, update, slot)

    return te.compute(x.shape, element, name="scatter")


@operator("TensorScatter", since=24, widens=False)
def tensor_scatter(
    cache: Tensor, update: Tensor, write_indices: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    axis = cache.axis(axis)
    expect_choice("mode", mode, ("linear", "circular"))
    expect_shape("the update", update, [*cache.shape[:axis], "length", *cache.shape[axis + 1 :]])
    expect_shape("write_indices", write_indices, cache.shape[:1])
    length, capacity = update.shape[axis], cache.shape[axis]
    if axis == 0 or length > capacity:
        raise NetbakeError(f"the update {list(update.shape)} does not fit along axis {axis} of {list(cache.shape)}")
    if not update.size:
        return cache

    def element(*at: Expr) -> Expr:
        if write_indices is None:
            return te.where(at[axis] < length, update[at], cache[at])
        start = write_indices[at[0]].astype("int64")
        if mode == "circular":
            offset = (at[axis] - start) % capacity
        else:
            offset = at[axis] - _checked(start, capacity - length + 1).astype("int64")
        fresh = update[replaced(at, axis, te.clamp_index(offset, length))]
        return te.where((offset >= 0) & (offset < length), fresh, cache[at])

    return te.compute(cache.shape, element, name="scatter")
