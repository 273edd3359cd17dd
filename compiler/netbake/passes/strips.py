"""Joins kernels, so that they can run in strips: for size at the arena's peak, for speed around large tensors."""

from __future__ import annotations

import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from netbake.passes.program import Program, is_plain
from netbake.te import Tensor
from netbake.te.analysis import block_flops, contraction_of, is_weighted
from netbake.te.strips import cached_strips, is_worth_caching, smallest_strips
from netbake.te.tensor import Block

# What is traded. With these, ResNet-8 and MobileNet 0.25 have the figures in docs/microcontrollers.md.
MAX_EXTRA_WORK = 0.2  # of the model's
MIN_SAVING = 0.15  # of the peak, which is only estimated here
MAX_JOINED = 8  # kernels. The halo grows with each
# Products this large gain more from Winograd's and Strassen's algorithms, which need a kernel to themselves.
MIN_WINDOWED_DEPTH, MIN_SIDE = 64, 192


class _Run(NamedTuple):
    """The kernels from `start` to before `end`, as one."""

    start: int
    end: int
    bytes: int
    cost: int  # the extra work, or less than nothing for the bytes that stay in cache


def join_at_peak(program: Program, groups: list[list[Block]]) -> list[list[Block]]:
    """Takes the lowest peak that the extra work allows, and reaches it with the least."""
    lives = _Lives(program, groups)
    singles = [_Run(n, n + 1, lives.bytes_in(n, n + 1), 0) for n in range(len(groups))]
    wanted = max((run.bytes for run in singles), default=0) * (1 - MIN_SAVING)
    if not wanted:
        return groups
    runs = [*singles, *(run for start in range(len(groups)) for run in _joined(lives, start, singles))]
    allowed = MAX_EXTRA_WORK * sum(block_flops(block) for group in groups for block in group)
    for peak in sorted({run.bytes for run in runs if run.bytes <= wanted}):
        extra, chosen = _cheapest([run for run in runs if run.bytes <= peak], len(groups))
        if extra <= allowed:
            return [lives.blocks_in(run.start, run.end) for run in chosen]
    return groups


def join_for_cache(program: Program, groups: list[list[Block]]) -> list[list[Block]]:
    """Keeps as many bytes as it can from leaving the level-2 cache."""
    lives, runs = _Lives(program, groups), [_Run(n, n + 1, 0, 0) for n in range(len(groups))]
    for start in range(len(groups)):
        saved = 0
        for end in range(start + 2, min(start + MAX_JOINED, len(groups)) + 1):
            passed = groups[end - 2][-1].output
            if not is_worth_caching(passed) or not all(_is_light(program, group) for group in groups[start:end]):
                break
            saved += passed.nbytes
            if lives.can_join(start, end) and cached_strips(lives.blocks_in(start, end)):
                runs.append(_Run(start, end, 0, -saved))
    return [lives.blocks_in(run.start, run.end) for run in _cheapest(runs, len(groups))[1]]


def _is_light(program: Program, group: Sequence[Block]) -> bool:
    """Whether it is one layer in float32 that no other algorithm would speed up."""
    *others, block = group
    if any(other.padded_load is None for other in others):
        return False
    if any(tensor.dtype != "float32" for each in group for tensor in (*each.inputs, each.output)):
        return False
    if (product := contraction_of(block, program.constants)) is None:
        return True
    depth, width = (math.prod(var.extent for var in side) for side in (product.depth, product.columns))
    moving = [at.variables for load in product.left.loads for at in load.indices]
    if any(at.intersection(block.axes) and at.intersection(product.depth) for at in moving):
        return product.is_weighted and (depth < MIN_WINDOWED_DEPTH or width == 1)
    return product.is_weighted and statistics.harmonic_mean([depth, width]) < MIN_SIDE


def _joined(lives: _Lives, start: int, singles: Sequence[_Run]) -> Iterator[_Run]:
    for end in range(start + 2, min(start + MAX_JOINED, len(singles)) + 1):
        if lives.can_join(start, end) and (strips := smallest_strips(blocks := lives.blocks_in(start, end))):
            extra = strips.flops - sum(map(block_flops, blocks))
            yield _Run(start, end, lives.bytes_in(start, end, strips.held_bytes), max(extra, 0))


def _cheapest(runs: Sequence[_Run], count: int) -> tuple[float, list[_Run]]:
    """The runs that cover all kernels at the least cost, and then with the most kernels left apart."""
    best: dict[int, tuple[float, list[_Run]]] = {0: (0, [])}
    for run in sorted(runs, key=lambda run: (run.end, -run.start)):
        extra, chosen = best.get(run.start, (math.inf, []))
        if (extra := extra + run.cost + run.end - run.start - 1) < best.get(run.end, (math.inf,))[0]:
            best[run.end] = extra, [*chosen, run]
    return best.get(count, (math.inf, []))


class _Lives:
    """The first and the last kernel that use each tensor of the arena."""

    def __init__(self, program: Program, groups: list[list[Block]]) -> None:
        self.program, self.groups = program, groups
        self.spans: dict[Tensor, tuple[int, int]] = {}
        outside = {*program.inputs, *program.outputs, *program.stored, *program.constants}
        for number, group in enumerate(groups):
            for tensor in (tensor for block in group for tensor in (*block.inputs, block.output)):
                if (base := program.root(tensor).base) not in outside:
                    self.spans[base] = self.spans.get(base, (number,))[0], number

    def blocks_in(self, start: int, end: int) -> list[Block]:
        return [*itertools.chain(*self.groups[start:end])]

    def can_join(self, start: int, end: int) -> bool:
        blocks = self.blocks_in(start, end)
        is_closed = all(self.is_within(block.output, end) for block in blocks[:-1])
        are_plain = all(map(is_plain, blocks))
        return is_closed and are_plain and any(is_weighted(block, self.program.constants) for block in blocks)

    def is_within(self, tensor: Tensor, end: int) -> bool:
        """Whether no kernel from `end` on needs it."""
        return self.program.is_internal(tensor) and self.spans[tensor][1] < end

    def bytes_in(self, start: int, end: int, held: int = 0) -> int:
        """While these kernels run. The output overwrites an input that they end, but trails it by about `held`."""
        live = {x: (first, last) for x, (first, last) in self.spans.items() if first < end and last >= start}
        passing = sum(x.nbytes for x, (first, last) in live.items() if first < start and last >= end)
        written = sum(x.nbytes for x, (first, last) in live.items() if first >= start and last >= end)
        consumed = [x.nbytes for x, (first, last) in live.items() if first < start and last < end]
        return held + passing + sum(consumed) + min(max(written - max(consumed, default=0), held), written)
