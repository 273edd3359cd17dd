"""One level of Strassen's algorithm: seven products of half the size, in place of eight.

Rows are parted into the even and the odd ones, the depth in the middle, and the columns in runs. Each of the seven
multiplies a sum of the signal's quarters by a sum of the weights' quarters.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from netbake import te
from netbake.autoschedule import cost
from netbake.autoschedule.algorithm import Algorithm, Goal
from netbake.autoschedule.block import PREFETCH_SHARE, arrange_block
from netbake.autoschedule.choices import even_size, sizes_around
from netbake.autoschedule.nest import Nest
from netbake.autoschedule.transformed import Offer, with_padding, with_sum
from netbake.schedule.schedule import Schedule
from netbake.target import current_core
from netbake.target.cores import USUAL_CACHES
from netbake.te import Expr, Function, Tensor, index
from netbake.te.expr import Load, Var
from netbake.te.rewrite import substitute
from netbake.te.tensor import Block

# A row for each product, and a column for each quarter of a matrix, in the order 11, 12, 21, 22.
_LEFT = np.array([[1, 0, 0, 1], [0, 0, 1, 1], [1, 0, 0, 0], [0, 0, 0, 1], [1, 1, 0, 0], [-1, 0, 1, 0], [0, 1, 0, -1]])
_RIGHT = np.array([[1, 0, 0, 1], [1, 0, 0, 0], [0, 1, 0, -1], [-1, 0, 1, 0], [0, 0, 0, 1], [1, 1, 0, 0], [0, 0, 1, 1]])
_RESULT = np.array([[1, 0, 0, 1], [0, 0, 1, -1], [0, 1, 0, 1], [1, 0, 1, 0], [-1, 1, 0, 0], [0, 0, 0, 1], [1, 0, 0, 0]])
PRODUCTS = len(_LEFT)

RUN = 16  # columns that stay together in float32: a cache line
# Figures are from 22 layers of ResNet-50 and MiniLM on Zen 3.
MIN_SIDE = 96  # of the weights. With 64, the transforms cost up to 21% more than it saves
# Pairs of rows in a chunk. Few gain up to 5% while the weights stay near; beyond that, many gain up to 10%.
FEW_PAIRS, MANY_PAIRS = 24, 100
# With more for each, threads part the rows, and exchange no sums. Where they share no cache, that gains 10% to 20%.
THREAD_PAIRS = 24
NEAR_WEIGHTS = 2  # times the level-2 cache
# Of the level-2 cache: for the weights of a tile's seven products, and for the sums that wait otherwise.
PANEL_SHARE, SUMS_SHARE = 1 / 4, 1 / 4


class Product(NamedTuple):
    """The roles of a block's axes: `sum(signal * weight)` over `depth` and any `taps`."""

    signal: Expr
    weight: Load
    rows: tuple[Var, ...]
    columns: tuple[Var, ...]
    taps: tuple[Var, ...]
    depth: Var
    run: int  # this many columns in turn go to each half

    @property
    def height(self) -> int:
        return math.prod(axis.extent for axis in self.rows)

    @property
    def width(self) -> int:
        return math.prod(axis.extent for axis in self.columns)

    @property
    def half_width(self) -> int:
        return math.ceil(self.width / 2 / self.run) * self.run

    @property
    def pairs(self) -> int:
        """Of rows."""
        return math.ceil(self.height / 2)

    @property
    def steps(self) -> int:
        """In each of the seven sums."""
        return math.prod(tap.extent for tap in self.taps) * self.depth.extent // 2

    def weight_sum(self, p: Expr, tap: Sequence[Expr], k: Expr, o: Expr, dtype: str) -> Expr:
        quarter = te.reduce_axis(4, name="quarter")
        column = (o // self.run * 2 + quarter % 2) * self.run + o % self.run
        place = *tap, quarter // 2 * (self.depth.extent // 2) + k
        place += index.unravel(column, [axis.extent for axis in self.columns])
        value = substitute(self.weight, dict(zip((*self.taps, self.depth, *self.columns), place, strict=True)))
        value = te.where(column < self.width, value, 0)
        return te.sum(te.lookup(_RIGHT, p, quarter, dtype=dtype) * value.astype(dtype), quarter)


def match_product(block: Block, signal: Expr, weight: Load, depth: Var, run: int = 0) -> Product | None:
    """With no `run`, the columns are parted in the middle."""
    assert block.reduction is not None
    columns = tuple(axis for axis in block.axes if axis in weight.variables)
    rows, width = tuple(axis for axis in block.axes if axis not in columns), math.prod(x.extent for x in columns)
    if not rows or not columns or depth.extent % 2 or not signal.variables.isdisjoint(columns):
        return None
    taps = tuple(axis for axis in block.reduction.axes if axis is not depth)
    return Product(signal, weight, rows, columns, taps, depth, run or math.ceil(width / 2))


def multiply(product: Product, dtype: str, term: Callable[..., Expr]) -> tuple[Expr, list[Tensor]]:
    """The sum that takes the place of the product's, and the two tensors that it needs.

    The signal is summed in `dtype`. `term(signal_sum, p, taps, k, column)` multiplies one by its sum of weights.
    """
    signal, _, rows, columns, taps, depth, run = product
    grid, deep, wide = [axis.extent for axis in rows], depth.extent // 2, product.half_width
    quarter, p = te.reduce_axis(4, name="quarter"), te.reduce_axis(PRODUCTS, name="p")
    k, offsets = te.reduce_axis(deep, name="k"), [te.reduce_axis(tap.extent, name=tap.name) for tap in taps]

    def left(pair: Expr, p: Expr, *at: Expr) -> Expr:
        *tap, k = at
        row = pair * 2 + quarter // 2
        roles = zip((*rows, *taps, depth), (*index.unravel(row, grid), *tap, quarter % 2 * deep + k), strict=True)
        value = te.where(row < product.height, substitute(signal, dict(roles)), 0).astype(dtype)
        return te.sum(te.lookup(_LEFT, p, quarter, dtype=dtype) * value, quarter)

    def multiplied(pair: Expr, p: Expr, o: Expr) -> Expr:
        return te.sum(term(lefts[pair, p, *offsets, k], p, offsets, k, o), [*offsets, k])

    lefts = te.compute((product.pairs, PRODUCTS, *(tap.extent for tap in taps), deep), left, name="signal_sums")
    products = te.compute((product.pairs, PRODUCTS, wide), multiplied, name="products")
    row, column = index.ravel(rows, grid), index.ravel(columns, [axis.extent for axis in columns])
    sign = te.lookup(_RESULT, p, row % 2 * 2 + column // run % 2, dtype=products.dtype)
    return te.sum(sign * products[row // 2, p, column // (2 * run) * run + column % run], p), [lefts, products]


def split_rows(last: Nest, product: Product, goal: Goal, most_pairs: int, unit: int = 1) -> list[Var]:
    """The loops of the result: over chunks of rows, their pairs, a pair's two rows, the columns, and the products."""
    loop = dict(zip((*last.stage.block.axes, None), last.stage.loops, strict=True))
    last.reorder([*(loop[axis] for axis in (*product.rows, *product.columns)), loop[None]])
    pairs, parity = last.split(last.fuse([loop[axis] for axis in product.rows]), 2)
    threads = goal.threads if pairs.extent > min(most_pairs, THREAD_PAIRS * goal.threads) else 1
    chunk = unit * even_size(math.ceil(pairs.extent / unit), math.ceil(most_pairs / unit), threads)
    chunks, pair = last.split_by_choice(pairs, "chunk", chunk, sizes_around(pairs.extent, chunk))
    return [chunks, pair, parity, last.fuse([loop[axis] for axis in product.columns]), loop[None]]


def arrange_signal(last: Nest, name: str, chunks: Var, goal: Goal) -> None:
    """The sums of a chunk's rows are made once, for all panels."""
    schedule = last.schedule
    schedule.pad_rows(schedule.get_block(name))
    if chunks.extent > 1:
        schedule.compute_at(schedule.get_block(name), last.handles[chunks])
    nest = Nest(schedule, name)
    pair, p, *taps, k, quarter = nest.stage.loops
    vector, lane = nest.split(k, nest.lanes)
    nest.reorder([pair, *taps, vector, p, quarter, lane])
    nest.unroll(p, quarter)
    nest.vectorize(lane)
    if goal.threads > 1 and chunks.extent == 1:
        schedule.parallel(nest.handles[pair])


def offers(function: Function, signal: Load, weight: Load) -> list[Offer]:
    """In float32, where the weights' sums are parameters."""
    block, padded = function.blocks[-1], with_padding(function, signal)
    assert block.reduction is not None
    # Both transforms work on vectors as they lie.
    depths = [axis for axis in block.reduction.axes if signal.indices and axis in signal.indices[-1].variables]
    product = match_product(block, padded, weight, depths[0], RUN) if len(depths) == 1 and not function.dims else None
    if product is None or block.axes[-1] not in product.columns or product.pairs < 2:
        return []
    if 2 * min(product.steps, product.half_width) < MIN_SIDE:
        return []
    size = _weight_bytes(product, product.half_width)
    return [Offer(partial(_cycles, product), size, partial(_make, function, product))]


def _make(function: Function, product: Product) -> Algorithm:
    shape = (PRODUCTS, *(tap.extent for tap in product.taps), product.depth.extent // 2, product.half_width)
    sums = te.compute(
        shape, lambda p, *at: product.weight_sum(p, at[:-2], at[-2], at[-1], "float32"), name="weight_sums"
    )
    total, (_, products) = multiply(product, "float32", lambda a, p, taps, k, o: a * sums[p, *taps, k, o])

    return Algorithm("strassen", with_sum(function, total, [products]), partial(_arrange, product))


def _cycles(product: Product) -> float:
    vectors = math.ceil(product.half_width / current_core().lanes(4))
    products = PRODUCTS * product.steps * min(cost.product_cycles(product.pairs, vectors).values())
    # Either transform turns four numbers into seven, or back.
    moved = 4 * (4 + PRODUCTS) * product.pairs * (product.steps + product.half_width)
    return cost.streamed(products, _weight_bytes(product, product.half_width)) + cost.traffic_cycles(moved)


def _weight_bytes(product: Product, columns: int) -> int:
    return 4 * PRODUCTS * product.steps * columns


def _arrange(product: Product, schedule: Schedule, goal: Goal) -> None:
    *_, lefts, products, result = (stage.name for stage in schedule.state.stages)
    last = Nest(schedule, result)
    level2, lanes = (last.core.caches or USUAL_CACHES).level2_bytes, last.core.lanes(4)
    are_near = _weight_bytes(product, product.half_width) <= NEAR_WEIGHTS * level2 and product.pairs > MANY_PAIRS
    most, share = FEW_PAIRS if are_near else MANY_PAIRS, math.ceil(product.pairs / goal.threads)
    is_one_each = THREAD_PAIRS < share <= most  # equal chunks then count for more than whole tiles
    cycles = cost.product_cycles(share if is_one_each else product.pairs, math.ceil(product.half_width / lanes))
    rows, vectors = min(cycles, key=lambda tile: (tile[1] * lanes % RUN > 0, cycles[tile]))
    chunks, pair, parity, columns, p = split_rows(last, product, goal, most, 1 if is_one_each else rows)

    # If a tile's seven products are summed at once, its stores overlap the next tile's work, which gains 3%.
    width = math.lcm(vectors * lanes, RUN)
    is_by_tile = last.choose("by tile", _weight_bytes(product, width) <= level2 * PANEL_SHARE, [True, False])
    if not is_by_tile:
        most = int(level2 * SUMS_SHARE) // (4 * PRODUCTS * pair.extent * width)
        width *= even_size(math.ceil(product.half_width / width), most, 1 if chunks.extent > 1 else goal.threads)
    tiles, pair = last.split(pair, rows if is_by_tile else pair.extent)
    panels, panel = last.split_by_choice(columns, "panel", 2 * width, [2 * RUN * n for n in (1, 2, 3, 6)])
    runs, both = last.split(panel, 2 * RUN)
    half, run = last.split(both, RUN)
    vector, lane = last.split(run, last.lanes)
    # Results that are summed together are also finished together, which hides an activation's latency: 3% with GELU.
    last.reorder([chunks, panels, tiles, pair, runs, p, parity, half, vector, lane])
    last.unroll(p, parity, half, vector)
    last.vectorize(lane)
    if goal.threads > 1:
        schedule.parallel(last.handles[chunks if chunks.extent > 1 else panels])

    schedule.compute_at(schedule.get_block(products), last.handles[tiles])
    arrange_signal(last, lefts, chunks, goal)
    arrange_block(nest := Nest(schedule, products), goal)
    if is_by_tile and (weights := nest.operands[-1].tensor).nbytes > level2 * PREFETCH_SHARE:
        schedule.prefetch(last.handles[panels], weights.name)
