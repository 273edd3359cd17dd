"""A chain of blocks that runs on a strip of rows at a time holds only those rows.

Their halo is computed again or, if the strips roll, kept from the strip before.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from netbake.target.cores import USUAL_CACHES
from netbake.te import index
from netbake.te.analysis import block_flops
from netbake.te.expr import Expr, Var
from netbake.te.rewrite import substitute
from netbake.te.tensor import Block, Tensor

_HEIGHTS = (1, 2, 3, 4, 6, 8, 12, 16, 32)
_CACHED_HEIGHTS = (1, 2, 4, 6, 12, 24, 48, 96)  # most register tiles divide the taller ones
MIN_PIXELS = 24  # in a strip. Register tiles lie within a row that rolls, so with fewer, many would be tails
MAX_PIECES = 4  # of a strip, as of a batch. Strips of columns took 20% longer on Zen 3 than layers by themselves
MAX_EXTRA_WORK = 0.02  # of the chain's, for speed: the traffic that it saves is worth little more


class Strips(NamedTuple):
    axis: Var  # of the last block
    rows: int
    rolls: bool
    held_bytes: int  # of the other blocks, at a time
    touched_bytes: int  # by one strip: all that should stay in cache
    flops: int


def smallest_strips(blocks: Sequence[Block]) -> Strips | None:
    """Those with the least product of memory and work. None unless every block's result can be held in part."""
    last = blocks[-1]
    options = (
        strips for axis in last.axes for rows in _HEIGHTS if rows < axis.extent for strips in _cut(blocks, axis, rows)
    )
    return min(options, key=lambda strips: (strips.held_bytes + last.output.nbytes) * strips.flops, default=None)


def cached_strips(blocks: Sequence[Block]) -> Strips | None:
    """The lowest that stay in the level-2 cache and add next to no work, if there are any."""
    axes, most = [axis for axis in blocks[-1].axes if axis.extent > 1], sum(map(block_flops, blocks))
    narrowest = min(math.prod(block.output.extents[:-1]) for block in blocks[:-1] if block.padded_load is None)
    for axis in axes[:-1]:
        rolls = (pixels := narrowest / axis.extent) >= MIN_PIXELS
        heights = (rows for rows in _CACHED_HEIGHTS if rows * pixels >= MIN_PIXELS and rows < axis.extent)
        for strips in (strips for rows in heights for strips in _cut(blocks, axis, rows, rolls=rolls)):
            if strips.touched_bytes > USUAL_CACHES.level2_bytes:
                break
            if strips.flops <= most * (1 + MAX_EXTRA_WORK):
                return strips
        if axis.extent > MAX_PIECES and any(_cut(blocks, axis, 1)):
            break
    return None


def is_worth_caching(tensor: Tensor) -> bool:
    """Whether it is so large that its reader would find none of it in the level-2 cache."""
    return tensor.nbytes > 2 * USUAL_CACHES.level2_bytes


def _cut(blocks: Sequence[Block], axis: Var, rows: int, *, rolls: bool = False) -> Iterator[Strips]:
    *producers, last = blocks
    strip = index.counter("strip", math.ceil(axis.extent / rows))
    boxes = {last: {axis: strip * rows + index.counter("row", rows)}}
    held, flops = 0, block_flops(last)
    for block in reversed(producers):
        if (share := _share(block.output, spans := _spans(block.output, boxes, strip))) == 1:
            return
        boxes[block] = {x: _within(x, *span) for x, span in zip(block.axes, spans, strict=True)}
        if block.padded_load is None:  # padding is inlined
            is_kept = rolls and all(index.stride(start, strip) is not None for start, _ in spans)
            held += int(block.output.nbytes * share)
            flops += block_flops(block) if is_kept else int(block_flops(block) * share * strip.extent)
    inputs = {x for block in blocks for x in block.inputs}.difference(block.output for block in blocks)
    read = sum(int(x.nbytes * _share(x, _spans(x, boxes, strip))) for x in inputs)
    yield Strips(axis, rows, rolls, held, held + read + last.output.nbytes // strip.extent, flops)


def _spans(tensor: Tensor, boxes: Mapping[Block, Mapping[Var, Expr]], strip: Var) -> list[tuple[Expr, int]]:
    """Along each axis, the start and the length of what one strip reads."""
    reads = [
        [substitute(at, box) for at in load.indices]
        for reader, box in boxes.items()
        for load in reader.body.loads
        if load.tensor is tensor
    ]
    return [index.span(places, extent, [strip]) for extent, *places in zip(tensor.extents, *reads, strict=True)]


def _share(tensor: Tensor, spans: Sequence[tuple[Expr, int]]) -> float:
    return math.prod(length for _, length in spans) / tensor.size


def _within(axis: Var, start: Expr, length: int) -> Expr:
    return start + index.counter(f"{axis.name}.within", length)
