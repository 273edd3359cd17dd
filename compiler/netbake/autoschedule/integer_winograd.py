"""Winograd's algorithm for 3 x 3 convolutions of bytes, exact to the bit.

Pixels and kernels are transformed in int16 and multiplied in int32, with matrices that are scaled to whole numbers.
The sums wrap, so they give a multiple of the result modulo 2**32, from which the result follows if it is small enough.

The kernels are transformed as it runs, a panel at a time. That costs a few percent, keeps the parameters at one byte
a weight, and makes the algorithm a schedule's choice, which each x86-64 level of a library takes for itself.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from netbake import te
from netbake.autoschedule import cost
from netbake.autoschedule.algorithm import Goal
from netbake.autoschedule.block import arrange_block
from netbake.autoschedule.choices import choose_labelled
from netbake.autoschedule.nest import Nest
from netbake.autoschedule.toom_cook import Transforms, for_window
from netbake.autoschedule.transformed import byte_factors, inline_copies, replace_sum, weight_vectors
from netbake.autoschedule.winograd import Convolution, arrange_tiles, convolve, match_window
from netbake.errors import NetbakeError
from netbake.schedule.instruction import BlockHandle, LoopHandle, register_instruction
from netbake.schedule.schedule import Schedule
from netbake.schedule.state import Stage
from netbake.target import current_core
from netbake.te import Expr, Tensor, dtypes
from netbake.te.dtypes import Array
from netbake.te.expr import Var
from netbake.te.rewrite import substitute

# With -1/2 in place of the usual -2, the factor that makes the kernel's matrix whole has one 2 in it instead of three,
# and the transformed pixels and weights still fit int16.
_POINTS = (0, 1, -1, 2, -1 / 2)
_SCALES = {(1, 2): 2, (1, 4): 30, (2, 2): 1, (2, 4): 6}  # those factors, by stride and size of output tile
_SHAPES = ((4, 4), (2, 4), (2, 2))
# Multiply-adds for each vector that is transformed. Fitted to six layers on Zen 5, with VNNI, AVX-512 and AVX2.
TRANSFORM_COST = 5
# With few tiles, writing the transformed kernels to level 2 takes a third of the time. Keeping them in level 1 gains
# 12% at 7 x 7 on Zen 3, and with 16 channels 6%. At 14 x 14 the sums no longer fit beside them, and it loses 30%.
FEW_CHANNELS, SUMS_SHARE = 8, 1 / 3


@functools.cache
def _transforms(stride: int, size: int) -> Transforms:
    """Each point's row of one matrix and column of the other are made whole, at the expense of the kernel's."""
    inputs, kernel, outputs = for_window(size, 3, stride, _POINTS)
    forth, back = (
        np.array([max(x.as_integer_ratio()[1] for x in row) for row in rows]) for rows in (inputs, outputs.T)
    )
    whole = np.rint(kernel * _SCALES[stride, size] / (forth * back)[:, None])
    return Transforms(inputs * forth[:, None], whole, outputs * back)


def _scale(convolution: Convolution, sizes: Sequence[int]) -> tuple[int, int]:
    """What the sums are a multiple of: an odd factor, which can be divided out modulo 2**32, and a power of two.

    Each factor of two pushes a bit off the top.
    """
    scale = math.prod(_SCALES[convolution.stride, size] for size in sizes)
    bits = (scale & -scale).bit_length() - 1
    return scale >> bits, bits


def _match(stage: Stage) -> Convolution | None:
    if (factors := byte_factors(stage)) is None:
        return None
    found = match_window(stage.block, *factors)
    return found if found and found.is_3_by_3 and found.stride <= 2 and found.depth.extent % 2 == 0 else None


def _is_exact(convolution: Convolution, sizes: Sequence[int]) -> bool:
    largest = max(map(abs, dtypes.limits(convolution.pixel.dtype))) * 128 * 9 * convolution.depth.extent
    return largest < 1 << 31 - _scale(convolution, sizes)[1]


@register_instruction("integer_winograd")
def integer_winograd(schedule: Schedule, block: BlockHandle, *, sizes: Sequence[int], group: int) -> list[Stage]:
    """Gives the blocks that it puts before the convolution, whose sum becomes the last step of the transform back."""
    stage = schedule.stage(block)
    convolution = _match(stage)
    if convolution is None or tuple(sizes) not in _SHAPES or group not in (1, 2) or not _is_exact(convolution, sizes):
        raise NetbakeError(f'Winograd\'s algorithm cannot compute "{stage.name}" exactly in tiles of {sizes}')
    matrices = [_transforms(convolution.stride, size) for size in sizes]
    odd, bits = _scale(convolution, sizes)
    # What a row of the kernel's matrix has in common is applied to each sum, of which there are fewer than weights.
    common = [np.gcd.reduce(matrix.kernel.astype(int), axis=1) for matrix in matrices]
    factors = (np.outer(*common) * pow(odd, -1, 2**32)).astype("int32")
    weights = _transformed_kernels(
        convolution, [x.kernel / n[:, None] for x, n in zip(matrices, common, strict=True)], group
    )

    def product(point: Expr, a: Expr, b: Expr, channel: Var, output: Expr) -> Expr:
        weight = weights[a, b, channel // group, output, channel % group]
        return te.sum(point.astype("int32") * weight.astype("int32"), channel) * te.lookup(factors, a, b, dtype="int32")

    total, rows = convolve(convolution, matrices, "int16", product)
    return replace_sum(schedule.state, stage, total >> bits, [weights, rows])


def _transformed_kernels(convolution: Convolution, matrices: Sequence[Array], group: int) -> Tensor:
    """In the order in which dot products read them."""
    down, across = matrices
    row, column = te.reduce_axis(3, name="row"), te.reduce_axis(3, name="column")
    rest = (convolution.depth.extent // group, convolution.channel.extent, group)

    def half(a: Expr, x: Expr, k: Expr, o: Expr, member: Expr) -> Expr:
        roles = zip(
            (convolution.channel, convolution.depth, *convolution.taps), (o, k * group + member, row, x), strict=True
        )
        weight = substitute(convolution.weight, dict(roles)).astype("int16")
        return te.sum(te.lookup(down, a, row, dtype="int16") * weight, row)

    def whole(a: Expr, b: Expr, k: Expr, o: Expr, member: Expr) -> Expr:
        return te.sum(te.lookup(across, b, column, dtype="int16") * halves[a, column, k, o, member], column)

    halves = te.compute((len(down), 3, *rest), half, name="kernel_columns")
    return te.compute((len(down), len(across), *rest), whole, name="kernels")


def choose_sizes(schedule: Schedule, group: int) -> Sequence[int] | None:
    """Those of the tiles, if the function ends in a convolution that is quicker this way."""
    last = schedule.state.stages[-1]
    if (convolution := _match(last)) is None:
        return None
    shapes = [None, *(sizes for sizes in _SHAPES if _is_exact(convolution, sizes))]
    shapes.sort(key=lambda sizes: _cycles(convolution, sizes, group))
    options = {"none" if sizes is None else f"{sizes[0]} x {sizes[1]}": sizes for sizes in shapes}
    return choose_labelled(schedule, f"{last.name}.winograd", options)


def arrange(schedule: Schedule, goal: Goal, group: int, sizes: Sequence[int]) -> None:
    last = schedule.state.stages[-1]
    convolution = _match(last)
    assert convolution is not None
    added = schedule.apply(integer_winograd, schedule.get_block(last.name), sizes=sizes, group=group)
    halves, kernels, *names = (schedule.stage(block).name for block in added)
    inline_copies(schedule, halves)
    schedule.pad_rows(schedule.get_block(kernels))
    products = arrange_tiles(schedule, goal, convolution, sizes, [*names, last.name], _widest_panel(convolution, sizes))
    schedule.compute_at(schedule.get_block(kernels), _loop_for_kernels(products))
    arrange_block(products, goal)
    _arrange_kernels(schedule, halves, kernels, convolution.weight.tensor)


def _widest_panel(convolution: Convolution, sizes: Sequence[int]) -> float:
    """In channels: its transformed kernels must fit the level-2 cache, or else its sums level 1."""
    caches, points = current_core().caches, convolution.points(sizes)
    assert caches is not None
    kernel_bytes, sum_bytes = 2 * points * convolution.depth.extent, 4 * points * math.prod(convolution.tiles(sizes))
    return max(caches.level2_bytes / kernel_bytes, caches.level1_bytes * SUMS_SHARE / sum_bytes)


def _loop_for_kernels(products: Nest) -> LoopHandle:
    """That over the panels or, if all of a panel's sums fit the level-1 cache, one over a few channels at a time."""
    *outputs, channel = products.stage.loops
    assert products.core.caches is not None and products.stage.attach_point is not None
    are_few = 4 * math.prod(var.extent for var in outputs) <= products.core.caches.level1_bytes * SUMS_SHARE
    if channel.extent % FEW_CHANNELS or not products.choose("few channels", are_few, [True, False]):
        reader, panels = products.stage.attach_point
        return Nest(products.schedule, reader.name).handles[panels]
    parts, part = products.split(channel, FEW_CHANNELS)
    products.reorder([parts, *outputs, part])
    return products.handles[parts]


def _arrange_kernels(schedule: Schedule, halves: str, kernels: str, weight: Tensor) -> None:
    """One vector of weights at a time goes through both steps of the transform, in registers."""
    nest = Nest(schedule, kernels)
    a, b, k, output, member, column = nest.stage.loops
    outer, inner = weight_vectors(nest, k, output, member)
    nest.reorder([*outer, a, b, column, *inner])
    nest.unroll(a, b, column)
    nest.vectorize(nest.fuse(inner))
    schedule.compute_at(schedule.get_block(halves), nest.handles[outer[-1]])

    nest = Nest(schedule, halves)
    a, x, _, lane, member, row = nest.stage.loops
    nest.reorder([x, row, a, lane, member])
    if any(access.can_pack for access in nest.operands):
        schedule.pack(nest.block, weight.name)
    nest.unroll(x, row, a)
    nest.vectorize(nest.fuse([lane, member]))


def _cycles(convolution: Convolution, sizes: Sequence[int] | None, group: int) -> float:
    """With no sizes, of the direct convolution."""
    core, depth = current_core(), convolution.depth.extent
    assert core.best_dot is not None
    outputs = math.ceil(convolution.channel.extent / core.lanes(4))
    if sizes is None:
        # Taps on the padding are skipped.
        taps = math.prod(3 - 2 / convolution.stride / axis.extent for axis in convolution.space)
        pixels = math.prod(convolution.tiles((1, 1)))
        return taps * depth / core.best_dot.group * min(cost.product_cycles(pixels, outputs).values())
    tiles, points = math.prod(convolution.tiles(sizes)), convolution.points(sizes)
    products = points * depth / group * min(cost.product_cycles(tiles, outputs).values())
    inputs = math.ceil(depth / core.lanes(2))
    transformed = tiles * (inputs + outputs) + math.ceil(tiles / 64) * inputs * convolution.channel.extent / 2
    return products + cost.map_cycles(points * transformed, TRANSFORM_COST)
