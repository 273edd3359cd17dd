"""Winograd's algorithm along one axis of a convolution. Its other taps stay in the sums of the products.

That saves fewer products than the algorithm over two axes, but its transforms are cheaper, and their vectors need not
lie along the channels. So it suits first layers, which have few, and convolutions over one axis.
"""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from netbake import te
from netbake.autoschedule import cost
from netbake.autoschedule.algorithm import Algorithm, Goal
from netbake.autoschedule.block import MIN_PARALLEL_WORK, arrange_block
from netbake.autoschedule.choices import even_size, sizes_around
from netbake.autoschedule.nest import Nest
from netbake.autoschedule.toom_cook import Transforms, fits, for_window
from netbake.autoschedule.transformed import Offer, with_padding, with_sum
from netbake.schedule.instruction import LoopHandle
from netbake.schedule.schedule import Schedule
from netbake.target import current_core
from netbake.te import Expr, Function, index
from netbake.te.analysis import block_flops
from netbake.te.expr import Load, Var
from netbake.te.rewrite import substitute
from netbake.te.size import typical
from netbake.te.tensor import Block

SIZES = (2, 4, 6)
PIXELS = 30  # that are multiplied at a time, so that a panel's products stay in the level-1 cache


class _Window(NamedTuple):
    """The signal's index number `place` is `axis * stride + tap`, and neither is in any other."""

    block: Block
    signal: Load
    weight: Load
    place: int
    axis: Var
    tap: Var
    stride: int

    def matrices(self, size: int) -> Transforms:
        return for_window(size, self.tap.extent, self.stride)

    def weight_bytes(self, size: int) -> int:
        return self.weight.tensor.nbytes // self.tap.extent * len(self.matrices(size).inputs)


def offers(function: Function, signal: Load, weight: Load) -> list[Offer]:
    """One for each size of tile."""
    if (window := _match(function.blocks[-1], signal, weight)) is None:
        return []
    sizes = (size for size in SIZES if fits(size, window.tap.extent, window.stride))
    return [
        Offer(partial(_cycles, window, n), window.weight_bytes(n), partial(_make, function, window, n)) for n in sizes
    ]


def _match(block: Block, signal: Load, weight: Load) -> _Window | None:
    """The outermost window. Vectors lie along the signal's last axis in the transform, and else along the channels."""
    assert block.reduction is not None
    if weight.dims or block.axes[-1] not in weight.variables or len(block.reduction.axes) < 2:
        return None
    if not (signal.variables & weight.variables).isdisjoint(block.axes):
        return None  # in depthwise layers up to 7 x 7, the transforms cost more than they save
    for place, at in enumerate(signal.indices[:-1]):
        others = frozenset().union(*(x.variables for n, x in enumerate(signal.indices) if n != place))
        for axis in (axis for axis in block.axes if axis not in others | weight.variables):
            for tap in (tap for tap in block.reduction.axes if tap not in others):
                if (stride := index.stride(at, axis) or 0) > 0 and at is axis * stride + tap:
                    return _Window(block, signal, weight, place, axis, tap, stride)
    return None


def _make(function: Function, window: _Window, size: int) -> Algorithm:
    block, signal, weight, place, axis, tap, stride = window
    assert block.reduction is not None
    matrices, tiles = window.matrices(size), (axis.size + size - 1) // size
    span, rest = len(matrices.inputs), [step for step in block.reduction.axes if step is not tap]
    i, roles = te.reduce_axis(span, name="i"), [var for var in (*rest, *block.axes) if var in weight.variables]

    def padded(*at: Expr) -> Expr:
        row = at[place] * size * stride + at[place + 1]
        pixel = with_padding(function, signal.tensor[(*at[:place], row, *at[place + 2 :])])
        return te.where(row < (axis.size - 1) * stride + tap.extent, pixel, 0)

    def point(*at: Expr) -> Expr:
        pixel = rows[(*at[: place + 1], i, *at[place + 2 :])]
        return te.sum(te.lookup(matrices.inputs, at[place + 1], i, dtype="float32") * pixel, i)

    def kernel(a: Expr, *at: Expr) -> Expr:
        value = substitute(weight, dict(zip(roles, at, strict=True))).astype("float64")
        return te.sum(te.lookup(matrices.kernel, a, tap, dtype="float64") * value, tap).astype("float32")

    def product(a: Expr, *at: Expr) -> Expr:
        own = dict(zip(block.axes, at, strict=True))
        pixel = [substitute(x, own) for x in signal.indices]
        pixel[place : place + 1] = own[axis], a
        return te.sum(points[tuple(pixel)] * weights[(a, *(own.get(var, var) for var in roles))], rest)

    shape = (*signal.tensor.shape[:place], tiles, span, *signal.tensor.shape[place + 1 :])
    rows = te.compute(shape, padded, name="rows")
    points = te.compute(shape, point, name="points")
    weights = te.compute((span, *(var.extent for var in roles)), kernel, name="weights")
    products = te.compute((span, *(tiles if x is axis else x.size for x in block.axes)), product, name="products")
    at = [x // size if x is axis else x for x in block.axes]
    total = te.sum(te.lookup(matrices.outputs, axis % size, i, dtype="float32") * products[(i, *at)], i)
    return Algorithm(f"winograd{size}x1", with_sum(function, total, [products]), partial(_arrange, window, size))


def _run(window: _Window, size: int) -> int:
    """The length of the loop that gives a register tile its rows."""
    *_, axis, _ = window.block.axes
    return max(typical((axis.size + size - 1) // size if axis is window.axis else axis.size), 1)


def _cycles(window: _Window, size: int) -> float:
    block, lanes, matrices = window.block, current_core().lanes(4), window.matrices(size)
    span = len(matrices.inputs)
    assert block.reduction is not None
    columns = [axis for axis in block.axes if axis in window.weight.variables]
    width, steps = math.prod(x.extent for x in columns), math.prod(x.extent for x in block.reduction.axes)
    rows = typical(math.prod((x.size + size - 1) // size if x is window.axis else x.size for x in block.axes)) // width
    steps, vectors = steps // window.tap.extent * span, math.ceil(width / lanes)
    run = _run(window, size)
    cycles = cost.streamed(
        steps * rows / run * min(cost.product_cycles(run, vectors).values()), window.weight_bytes(size)
    )
    inputs = typical(math.prod(window.signal.tensor.shape)) / (size * window.stride) * span / lanes
    forth, _, back = (np.count_nonzero(matrix) / len(matrix) for matrix in matrices)
    cycles += cost.map_cycles(inputs, forth) + cost.map_cycles(rows * vectors * span, 0)
    cycles += cost.traffic_cycles(int(4 * lanes * (inputs + rows * vectors * span)))
    return cycles + cost.map_cycles(rows * vectors * size, back)


def _arrange(window: _Window, size: int, schedule: Schedule, goal: Goal) -> None:
    """A few tiles are transformed once. Then each panel of channels is multiplied and transformed back, in parts."""
    *_, padded, points, products, result = (stage.name for stage in schedule.state.stages)
    last = Nest(schedule, result)
    *outputs, channel, point = last.stage.loops
    position = window.block.axes.index(window.axis)
    tiles, row = last.split(outputs[position], size)
    inner = outputs[position + 1 :]
    pixels = math.prod(var.extent for var in inner)
    threads = goal.threads if block_flops(window.block) >= MIN_PARALLEL_WORK else 1
    chunk = even_size(tiles.extent, PIXELS // pixels, threads if tiles.extent * pixels > PIXELS else 1)
    chunks, tile = last.split_by_choice(tiles, "chunk", chunk, sizes_around(tiles.extent, chunk))
    cycles = cost.product_cycles(min(_run(window, size), PIXELS), math.ceil(channel.extent / last.lanes))
    # If a wider target has packed the weights, a panel must not straddle two of its own.
    views = (view for x, view in schedule.function.views.items() if x in schedule.function.constants and x.ndim > 1)
    runs = [dim.extent for view in views for dim in view.simplified().dims if dim.stride == 1]
    rows, vectors = min(cycles, key=lambda tile: (any(run % (tile[1] * last.lanes) for run in runs), cycles[tile]))
    panels, panel = last.split_by_choice(channel, "panel", vectors * last.lanes, [n * last.lanes for n in (2, 4, 1, 3)])
    vector, lane = last.split(panel, last.lanes)
    outer = [*outputs[:position], chunks, panels]
    if pixels > PIXELS:
        part = rows * even_size(math.ceil(inner[-1].extent / rows), PIXELS // rows)
        parts, piece = last.split_by_choice(inner[-1], "pixels", part, sizes_around(inner[-1].extent, part))
        outer, inner = [*outer, *inner[:-1], parts], [piece]
    last.reorder([*outer, tile, *inner, vector, row, point, lane])
    last.unroll(row, point)
    last.vectorize(lane)
    if threads > 1:
        schedule.parallel(last.handles[chunks if chunks.extent > 1 else panels])

    schedule.compute_at(schedule.get_block(products), last.handles[outer[-1]])
    schedule.compute_at(schedule.get_block(points), last.handles[chunks])
    arrange_block(Nest(schedule, products), goal)
    nest = Nest(schedule, points)
    *others, along, source = nest.stage.loops
    point = others.pop(window.place + 1)
    vector, lane = nest.split(along, nest.lanes)
    nest.reorder([*others, vector, point, source, lane])
    nest.unroll(point, source)
    nest.vectorize(lane)
    _arrange_rows(schedule, padded, nest.handles[others[window.place]])


def _arrange_rows(schedule: Schedule, name: str, tile: LoopHandle) -> None:
    """Padding that cuts through vectors is tested lane by lane. A copy does that once, and not for every point."""
    block = schedule.stage(rows := schedule.get_block(name)).block
    if not any(node.is_choice and block.axes[-1] in node.children[0].variables for node in block.body.walk()):
        schedule.compute_inline(rows)
        return
    schedule.compute_at(rows, tile)
    nest = Nest(schedule, name)
    nest.vectorize(nest.split(nest.stage.loops[-1], nest.lanes)[1])
