"""Winograd's algorithm for convolutions over two axes. At 3 x 3 it needs a fifth of the products at best.

Each tile of the input and each kernel is carried into a space where convolving is multiplying element by element.
Summing over channels is then one matrix product for each point of the tile.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from netbake import te
from netbake.autoschedule import cost
from netbake.autoschedule.algorithm import Algorithm, Goal
from netbake.autoschedule.block import arrange_block, transpose_store
from netbake.autoschedule.choices import even_size, sizes_around
from netbake.autoschedule.nest import Nest
from netbake.autoschedule.toom_cook import Transforms, fits, for_window
from netbake.autoschedule.transformed import Offer, with_padding, with_sum
from netbake.schedule.schedule import Schedule
from netbake.target import current_core
from netbake.te import Expr, Function, Tensor, index
from netbake.te.dtypes import Array
from netbake.te.expr import Const, Load, Var
from netbake.te.rewrite import substitute
from netbake.te.size import typical, upper
from netbake.te.tensor import Block

MAX_SPAN = 9  # pixels along a tile of the input. Its transform is unrolled
LARGE_TILES = 1.15  # on the transforms beyond F(4), whose constants no longer fit the registers. Fitted on Zen 3
# Tiles that are transformed at a time. In benchmarks/rules.py, no minimum makes wide layers 42% to 69% slower,
# since each chunk reads the weights again; a maximum of 256 loses 2% to 9%.
MIN_CHUNK, MAX_CHUNK = 24, 64
# The core's prefetcher follows whole pixels better than parts of them. On Zen 3, in images beyond the level-2 cache,
# reading this many channels in one go gains up to 9%, and writing this many gains 5% to 20%.
READ_CHANNELS, WRITTEN_CHANNELS = 96, 64
LARGE_IMAGE = 4  # times the level-2 cache


@dataclass(frozen=True)
class Convolution:
    """The roles of a block's axes: `sum(pixel * weight)` over `depth` and the two `taps`."""

    block: Block
    pixel: Expr
    weight: Load
    batch: tuple[Var, ...]
    space: tuple[Var, Var]
    channel: Var
    taps: tuple[Var, Var]
    depth: Var
    stride: int = 1

    @property
    def is_3_by_3(self) -> bool:
        return all(tap.extent == 3 for tap in self.taps)

    def tiles(self, sizes: Sequence[int]) -> list[int]:
        counts = ((axis.size + size - 1) // size for axis, size in zip(self.space, sizes, strict=True))
        return [*(axis.size for axis in self.batch), *counts]

    def points(self, sizes: Sequence[int]) -> int:
        """Of a transformed tile, which are as many as the pixels that it reads."""
        return math.prod(self.spans(sizes))

    def spans(self, sizes: Sequence[int]) -> list[int]:
        return [(size - 1) * self.stride + tap.extent for size, tap in zip(sizes, self.taps, strict=True)]

    def weight_bytes(self, sizes: Sequence[int]) -> int:
        return self.points(sizes) * self.depth.extent * self.channel.extent * 4


def match_window(block: Block, pixel: Expr, weight: Load) -> Convolution | None:
    """`pixel` has one read, perhaps under a guard."""
    if block.reduction is None or block.step is not None or weight.dims:
        return None
    [read], reducing = pixel.loads[-1:], block.reduction.axes
    outputs = [axis for axis in block.axes if axis.extent > 1]
    channels = [axis for axis in outputs if axis in weight.variables - pixel.variables]
    plain = [at for at in read.indices if isinstance(at, Var)]
    moving = [index.parts(at)[0] for at in read.indices if not isinstance(at, Const)]
    windows = [(x, tap, at[x]) for x in outputs for tap in reducing for at in moving if at == {x: at.get(x), tap: 1}]
    depths = [var for var in plain if var in reducing]
    if (len(windows), len(channels), len(depths), len(reducing), len(moving) - len(plain)) != (2, 1, 1, 3, 2):
        return None
    (rows, row_tap, stride), (columns, column_tap, column_stride) = windows
    is_dense = len(outputs) == len(plain) + 2 and len(pixel.variables) == len(plain) + 4
    if (
        stride != column_stride
        or stride < 1
        or not is_dense
        or weight.variables != {channels[0], depths[0], row_tap, column_tap}
    ):
        return None
    batch = tuple(var for var in plain if var not in reducing)
    roles = batch, (rows, columns), channels[0], (row_tap, column_tap), depths[0]
    return Convolution(block, pixel, weight, *roles, stride)


def offers(function: Function, signal: Load, weight: Load, *, is_frugal: bool = False) -> list[Offer]:
    """One for each size of tile. If it `is_frugal`, only the two that save the most for their memory."""
    if (found := match_window(function.blocks[-1], signal, weight)) is None:
        return []
    convolution = dataclasses.replace(found, pixel=with_padding(function, signal))
    sizes = (size for size in range(2, MAX_SPAN) if max(convolution.spans((size, size))) <= MAX_SPAN)
    fitting = [size for size in sizes if all(fits(size, tap.extent, convolution.stride) for tap in convolution.taps)]
    if is_frugal:
        fitting = [size for size in (2, 4) if convolution.is_3_by_3 and convolution.stride == 1]
    return [
        Offer(
            partial(_cycles, convolution, n), convolution.weight_bytes((n, n)), partial(_make, function, convolution, n)
        )
        for n in fitting
    ]


def _cycles(convolution: Convolution, size: int) -> float:
    sizes, depth = (size, size), convolution.depth.extent
    matrices = [for_window(size, tap.extent, convolution.stride) for tap in convolution.taps]
    tiles, points, lanes = (
        typical(math.prod(convolution.tiles(sizes))),
        convolution.points(sizes),
        current_core().lanes(4),
    )
    inputs, outputs = math.ceil(depth / lanes), math.ceil(convolution.channel.extent / lanes)
    products = points * depth * min(cost.product_cycles(tiles, outputs).values())
    cycles = cost.streamed(products, convolution.weight_bytes(sizes))
    # Each transform goes along the columns of a tile and then along its rows, and skips its matrix's zeros.
    forth, _, back = (np.count_nonzero(matrix) / len(matrix) for matrix in matrices[0])
    moving = cost.map_cycles(tiles * inputs * 2 * points, forth) + cost.map_cycles(tiles * outputs * points, 0, 0)
    moving += cost.map_cycles(tiles * outputs * sizes[0] * (len(matrices[1].inputs) + sizes[1]), back)
    return cycles + moving * (LARGE_TILES if sizes[0] > 4 else 1) + cost.traffic_cycles(4 * tiles * points * depth)


def _make(function: Function, convolution: Convolution, size: int) -> Algorithm:
    matrices = [for_window(size, tap.extent, convolution.stride) for tap in convolution.taps]
    taps = [
        te.reduce_axis(tap.extent, name=name) for tap, name in zip(convolution.taps, ("row", "column"), strict=True)
    ]

    def kernel(a: Expr, b: Expr, c: Expr, o: Expr) -> Expr:
        roles = zip((convolution.channel, convolution.depth, *convolution.taps), (o, c, *taps), strict=True)
        down, across = (
            te.lookup(x.kernel, *at, dtype="float64") for x, *at in zip(matrices, (a, b), taps, strict=True)
        )
        return te.sum(down * across * substitute(convolution.weight, dict(roles)).astype("float64"), taps).astype(
            "float32"
        )

    def rule(schedule: Schedule, goal: Goal) -> None:
        # By position, since a tuning record brings its own names.
        columns, points, *_, products, rows, result = (block.output.name for block in schedule.function.blocks)
        names = [columns, points, products, rows, result]
        arrange_block(arrange_tiles(schedule, goal, convolution, (size, size), names), goal)

    shape = (*convolution.spans((size, size)), convolution.depth.extent, convolution.channel.extent)
    weights = te.compute(shape, kernel, name="weights")
    total, rows = convolve(convolution, matrices, "float32", lambda x, a, b, k, o: te.sum(x * weights[a, b, k, o], k))
    return Algorithm(f"winograd{size}", with_sum(function, total, [rows]), rule)


def convolve(
    convolution: Convolution, matrices: Sequence[Transforms], dtype: str, product: Callable[..., Expr]
) -> tuple[Expr, Tensor]:
    """The sum that takes the place of the convolution's, and the tensor that it reads.

    Pixels are transformed in `dtype`. `product(point, a, b, channel, output)` sums them, by weight, over the channels.
    """
    down, across = matrices
    sizes, spans = [len(matrix.outputs) for matrix in matrices], [len(matrix.inputs) for matrix in matrices]
    grid, depth, channels = convolution.tiles(sizes), convolution.depth.extent, convolution.channel.extent
    i, j, k = te.reduce_axis(spans[0], name="i"), te.reduce_axis(spans[1], name="j"), te.reduce_axis(depth, name="k")
    tiles, stride = math.prod(grid), convolution.stride

    def along(matrix: Array, row: Expr, column: Var, value: Expr) -> Expr:
        return te.sum(te.lookup(matrix, row, column, dtype=value.dtype) * value, column)

    def pixel(tile: Expr, y: Expr, x: Expr, c: Expr) -> Expr:
        *batch, row, column = index.unravel(tile, grid)
        place = [row * sizes[0] * stride + y, column * sizes[1] * stride + x]
        roles = zip((*convolution.batch, *convolution.taps, convolution.depth), (*batch, *place, c), strict=True)
        value = substitute(convolution.pixel, dict(roles) | dict.fromkeys(convolution.space, index.ZERO))
        ends = convolution.spans([axis.size for axis in convolution.space])
        exists = te.all_of(at < end for at, end in zip(place, ends, strict=True))
        return te.where(exists, value, 0).astype(dtype)

    shape = (tiles, *spans, depth)
    columns = te.compute(shape, lambda tile, a, x, c: along(down.inputs, a, i, pixel(tile, i, x, c)), name="columns")
    points = te.compute(shape, lambda tile, a, b, c: along(across.inputs, b, j, columns[tile, a, j, c]), name="points")
    products = te.compute(
        (tiles, *spans, channels),
        lambda tile, a, b, o: product(points[tile, a, b, k], a, b, k, o),
        name="products",
    )
    rows = te.compute(
        (tiles, sizes[0], spans[1], channels),
        lambda tile, y, b, o: along(down.outputs, y, i, products[tile, i, b, o]),
        name="rows",
    )
    y, x = convolution.space
    tile = index.ravel([*convolution.batch, y // sizes[0], x // sizes[1]], grid)
    return along(across.outputs, x % sizes[1], j, rows[tile, y % sizes[0], j, convolution.channel]), rows


def arrange_tiles(
    schedule: Schedule,
    goal: Goal,
    convolution: Convolution,
    sizes: Sequence[int],
    names: Sequence[str],
    widest: float = math.inf,
) -> Nest:
    """A chunk of tiles is transformed once. Then each panel of channels is multiplied and transformed back.

    `names` are those of the blocks of `convolve`, and of the result. A panel has at most `widest` channels, or one
    vector. The products are left for the caller to arrange.
    """
    columns, transformed, products, rows, result = names
    lanes, last = current_core().lanes(4), Nest(schedule, result)
    tiles = upper(math.prod(convolution.tiles(sizes)))
    loop = dict(zip((*convolution.block.axes, None), last.stage.loops, strict=True))
    (tile_row, y), (tile_column, x) = map(last.split, (loop[axis] for axis in convolution.space), sizes)
    grid = [*(loop[axis] for axis in convolution.batch), tile_row, tile_column]
    last.reorder([*grid, loop[convolution.channel], y, x, loop[None]])

    most = MIN_CHUNK
    if caches := current_core().caches:
        for name in (transformed, products):  # with AVX-512, that gains 7% in float32
            schedule.pad_rows(schedule.get_block(name))
        tile_bytes = schedule.state.stage_named(transformed).block.output.nbytes // tiles
        fitting = min(max(caches.level2_bytes // 2 // tile_bytes, MIN_CHUNK), MAX_CHUNK)
        most = fitting if convolution.weight_bytes(sizes) <= caches.level3_bytes or tiles > MAX_CHUNK else tiles
    # Threads with chunks of their own exchange no transformed tiles. Where they share no cache, that gains up to 30%.
    chunk = even_size(tiles, most, goal.threads if most < tiles or tiles >= MIN_CHUNK * goal.threads else 1)
    chunks, tile = last.split_by_choice(last.fuse(grid), "chunk", chunk, sizes_around(tiles, chunk))
    width = _panel_width(convolution, tile.extent, widest, may_be_whole=chunks.extent >= goal.threads)
    widths = [n * lanes for n in (2, 4, 1, 3, 8)]
    panels, panel = last.split_by_choice(loop[convolution.channel], "panel", width, widths)
    vector, lane = last.split(panel, lanes)
    last.reorder([chunks, panels, tile, *([y, vector] if caches else [vector, y]), loop[None], x, lane])
    last.unroll(x, loop[None])
    last.vectorize(lane)
    transpose_store(last)
    if goal.threads > 1:
        schedule.parallel(last.handles[chunks if chunks.extent > 1 else panels])

    schedule.compute_at(schedule.get_block(rows), last.handles[tile if caches else vector])
    schedule.compute_at(schedule.get_block(products), last.handles[panels])
    if chunks.extent > 1:
        schedule.compute_at(schedule.get_block(transformed), last.handles[chunks])
    _transform_columns(Nest(schedule, rows), lanes)

    points = Nest(schedule, transformed)
    tile, a, b, channel, j = points.stage.loops
    vectors = even_size(math.ceil(channel.extent / points.lanes), READ_CHANNELS // points.lanes) if caches else 1
    parts, part = points.split(channel, vectors * points.lanes)
    vector, lane = points.split(part, points.lanes)
    points.reorder([tile, parts, a, vector, b, j, lane])
    points.unroll(b, j)
    points.vectorize(lane)
    if goal.threads > 1 and chunks.extent == 1:
        schedule.parallel(points.handles[tile])
    schedule.compute_at(schedule.get_block(columns), points.handles[parts])
    _transform_columns(Nest(schedule, columns), points.lanes)
    return Nest(schedule, products)


def _panel_width(convolution: Convolution, tiles: int, widest: float, *, may_be_whole: bool) -> int:
    """That of the best register tile, or else all channels."""
    core, channels = current_core(), convolution.channel.extent
    lanes = core.lanes(4)
    vectors = math.ceil(channels / lanes)
    gains = core.caches and (vectors == 3 or convolution.block.output.nbytes > LARGE_IMAGE * core.caches.level2_bytes)
    if gains and may_be_whole and channels <= min(widest, WRITTEN_CHANNELS):
        return vectors * lanes
    cycles = cost.product_cycles(tiles, vectors)
    counts = [1, *(count for count in (2, 4) if count * lanes <= widest)]  # other levels can share such panels
    return min((shape for shape in cycles if shape[1] in counts), key=cycles.__getitem__)[1] * lanes


def _transform_columns(nest: Nest, lanes: int) -> None:
    """Of one tile. The matrix is unrolled, so its zeros and ones cost nothing."""
    _, row, column, channel, source = nest.stage.loops
    vector, lane = nest.split(channel, lanes)
    nest.reorder([column, vector, source, row, lane])
    nest.unroll(source, row)
    nest.vectorize(lane)
