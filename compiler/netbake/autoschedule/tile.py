"""Chooses a block's vector loop and register tile: those for which the cost model counts the fewest cycles."""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

from netbake.autoschedule import cost
from netbake.autoschedule.copies import copied_elements, is_worth_packing
from netbake.autoschedule.nest import Access, Nest
from netbake.autoschedule.regroup import is_regrouped
from netbake.target.cores import Core
from netbake.te import index
from netbake.te.expr import Var
from netbake.te.quantized import narrow_factors
from netbake.te.size import Size, typical

# How many of the best tiles a tuner may try: in all, and for each pair of loops.
TUNED_TILES, TUNED_TILES_OF_A_KIND = 24, 4
# Factors on the cycles of a tile, with what benchmarks/rules.py loses without each.
DISTANT_LOADS = 1.05  # for vectors of a whole cache line that come from beyond level 1: 12% with AVX-512
FAR_ROWS = 1 / 8  # more for each loop with the same operands and nearer rows, which share cache sets: 9% with AVX-512
WASTED_LINES = 1.25  # for using only part of each line that comes from beyond level 2: 7% with AVX2
PARTIAL_PANELS = 1.2  # for reading each weight once, but only part of a panel at a time: 20% to 80% with AVX2
RANGED_LANES = 1.5  # for vectors along a ranged size, which a short run leaves part empty
RANGED_ROWS = 1.25  # for rows along a ranged size where a fixed loop could give them: a run may have just one


class Tile(NamedTuple):
    """`vectors` vectors along `vector_loop`, for each of `rows` iterations of `unroll_loop`."""

    vector_loop: Var | None = None
    vectors: int = 1
    unroll_loop: Var | None = None
    rows: int = 1
    holds_rows: bool = False  # what the rows broadcast stays in registers while the vectors pass, not the reverse

    def __str__(self) -> str:
        """Tuning files hold this text."""
        rows = "" if self.unroll_loop is None or self.rows == 1 else f"{self.rows} rows of {self.unroll_loop.name}, "
        return rows + ("scalar" if self.vector_loop is None else f"{self.vectors} vectors of {self.vector_loop.name}")


def ranked_tiles(nest: Nest, registers: int | None = None) -> list[Tile]:
    """The quickest first."""
    return [tile for _, tile in sorted(tile_cycles(nest, registers), key=lambda option: round(option[0], 3))]


def tile_cycles(nest: Nest, registers: int | None = None) -> Iterator[tuple[float, Tile]]:
    # With one lane, the "vectors" are the columns of a tile of scalars.
    loops: list[Var | None] = [*reversed(nest.loops if nest.lanes > 1 else []), None]
    if nest.lanes > 1 and nest.loops and nest.dot_loop is not None:
        loops.pop()
    elif nest.lanes == 1 and nest.term is not None and narrow_factors(nest.term):
        loops = [var for var in reversed(nest.output_loops) if nest.operands[-1].moves_with(var)] or loops
    return (option for loop in loops for option in _Vectors(nest, loop).tiles(registers or nest.core.registers))


def choose_tile(nest: Nest, registers: int | None = None) -> Tile:
    """A tuner may try the next best, and the best on other loops, which the cost model may misjudge."""
    tiles: dict[str, Tile] = {}
    kinds: collections.Counter[tuple[Var | None, Var | None]] = collections.Counter()
    for tile in ranked_tiles(nest, registers):
        is_wanted = len(tiles) < TUNED_TILES or kinds[tile.vector_loop, tile.unroll_loop] < TUNED_TILES_OF_A_KIND
        if is_wanted and tiles.setdefault(str(tile), tile) is tile:
            kinds[tile.vector_loop, tile.unroll_loop] += 1
    return nest.choose_labelled("tile", tiles)


@functools.lru_cache(maxsize=1 << 10)  # a model's layers have few distinct extents
def _cycles_by_size(
    step: cost.Step, whole: cost.Size, registers: int, holds_rows: bool, core: Core
) -> dict[cost.Size, tuple[float, bool]]:
    """`core` is the current one, which the cost model reads."""
    sizes = (step.wide_tiles if holds_rows else step.tiles)(whole, registers)
    return {size: (step.cycles(whole, size), holds_rows) for size in sizes}


class _Vectors:
    """Describes to the cost model a block whose vectors lie along `loop`."""

    def __init__(self, nest: Nest, loop: Var | None) -> None:
        self.nest, self.loop, self.extent = nest, loop, 1 if loop is None else typical(loop.size)
        self.has_ranged_tail = loop is not None and isinstance(loop.size % nest.lanes, Size)
        self.is_dot = loop in nest.stage.reducing
        self.width, self.count = min(self.extent, nest.lanes), math.ceil(self.extent / nest.lanes)
        outer = {around.var for around in nest.around}
        indices = (at.variables for access in nest.operands if access.can_pack for at in access.indices)
        self.is_in_panels = not self.is_dot and any(loop in moving and moving & outer for moving in indices)
        self.copied = [a for a in nest.operands if not a.can_pack and is_worth_packing(nest, a, loop)]
        self.copied += [access for access in nest.operands if is_regrouped(nest, access)]

    def tiles(self, registers: int) -> Iterator[tuple[float, Tile]]:
        nest, results = self.nest, self.result_cycles()
        if not nest.is_reduction or nest.term is None:
            yield results, Tile(self.loop)
            return
        copying = cost.COPY_CYCLES * sum(copied_elements(nest, access) for access in self.copied)
        steps = math.prod(typical(var.size) for var in nest.loops) // self.extent
        others = [var for var in reversed(nest.output_loops) if var is not self.loop]
        nearer: collections.Counter[cost.Step] = collections.Counter()
        sharing = [var for var in others if self.shares_vectors(var) or (self.is_dot and self.has_ranged_tail)]
        fixed = [var for var in sharing if not nest.is_ranged(var)] if any(map(nest.is_ranged, sharing)) else []
        for unroll_loop in [
            None,
            *sorted(others, key=lambda v: (v not in fixed, abs(nest.destination.stride(v) or 0))),
        ]:
            operands = [self.operand(access, unroll_loop) for access in nest.operands]
            step = cost.step_of(nest.term, operands, nest.group, self.is_dot)
            distance = (1 + nearer[step] * FAR_ROWS) * (RANGED_ROWS if fixed and unroll_loop not in fixed else 1)
            nearer[step] += unroll_loop is not None
            height = 1 if unroll_loop is None else typical(unroll_loop.size)
            whole = height, self.count
            sizes = _cycles_by_size(step, whole, registers, False, nest.core)
            if fixed and self.is_dot:  # the last, partial vectors need registers for their masks
                sizes = {size: option for size, option in sizes.items() if math.prod(size) <= registers // 2}
            elif unroll_loop in fixed:
                sizes = _cycles_by_size(step, whole, registers, True, nest.core) | sizes
            factors = {vectors: self.factor(distance, vectors, unroll_loop) for vectors in {size[1] for size in sizes}}
            for (rows, vectors), (step_cycles, holds_rows) in sizes.items():
                if self.is_in_panels and self.count % vectors:
                    continue  # the weights could not be packed for it, which is up to five times slower
                cycles = step_cycles * factors[vectors] * steps / height
                partial_sums = results * (vectors - 1) / 2 if self.is_dot else 0
                tile = Tile(self.loop, vectors, unroll_loop, rows, holds_rows)
                yield copying + cycles + results + partial_sums, tile

    def factor(self, distance: float, vectors: int, unroll_loop: Var | None) -> float:
        factor = distance * (WASTED_LINES if self.wastes_lines(vectors) else 1)
        factor *= PARTIAL_PANELS if self.skips_weights(vectors, unroll_loop) else 1
        return factor * (RANGED_LANES if self.has_ranged_tail else 1)

    def shares_vectors(self, var: Var) -> bool:
        """Whether all its turns read the same vectors of an activation, as the heads that share a key do."""
        wide = [access for access in self.nest.operands if access.moves_with(self.loop)]
        is_weighted = any(access.tensor in self.nest.state.function.constants for access in self.nest.operands)
        return len(wide) == 1 and not wide[0].moves_with(var) and not is_weighted

    def result_cycles(self) -> float:
        nest, loop = self.nest, self.loop
        count, work = math.prod(typical(var.size) for var in nest.output_loops), cost.formula_cost(nest.result)
        if loop is None or self.is_dot:
            # A scalar loop tests its borders each time, and a dot product adds up its lanes.
            work += len(nest.non_address_indices) + (self.width * nest.core.per_cycle if self.is_dot else 0)
            return cost.map_cycles(count, work, len(nest.sources))
        loads = sum(map(self.loads, nest.sources))
        return cost.map_cycles(count / self.extent * self.count, work, loads, self.loads(nest.destination))

    def loads(self, access: Access) -> float:
        """A vector that is not in one piece is put together lane by lane."""
        if self.loop is None or self.width == 1 or access.is_in_one_piece(self.loop):
            return 1
        is_packable = access.can_pack and all(index.stride(at, self.loop) is not None for at in access.indices)
        return (
            1 if is_packable else cost.GATHER_LOADS * self.width * (1 if access.dot_loop is None else self.nest.group)
        )

    def operand(self, access: Access, unroll_loop: Var | None) -> cost.Operand:
        core, by_column, by_row = self.nest.core, access.moves_with(self.loop), access.moves_with(unroll_loop)
        if access in self.copied:
            return cost.Operand(by_column, by_row)
        if self.loop is not None and access.stride(self.loop) == 2 and len(self.nest.operands) == 1:
            return cost.Operand(by_column, by_row, loads=3)  # a pool of stride 2 shuffles two vectors into one
        is_distant = by_column and core.caches and core.loads_lines and access.tensor.nbytes > core.caches.level1_bytes
        return cost.Operand(by_column, by_row, self.loads(access) * (DISTANT_LOADS if is_distant else 1))

    def skips_weights(self, vectors: int, unroll_loop: Var | None) -> bool:
        """Whether a tile takes its rows from several panels that are already packed, and leaves part of each."""
        constants = self.nest.state.function.constants
        packed = (a for a in self.nest.operands if a.tensor in constants and not a.can_pack and a.moves_with(self.loop))
        is_partial = vectors < self.count and not self.is_dot and self.nest.core.caches is not None
        return is_partial and any(access.moves_with(unroll_loop) for access in packed)

    def wastes_lines(self, vectors: int) -> bool:
        """Whether a tile uses only part of each cache line that it fetches from far away."""
        if (caches := self.nest.core.caches) is None:
            return False
        is_partial = vectors < self.count and vectors * self.nest.core.vector_bytes < caches.line_bytes
        streamed = (a for a in self.nest.operands if a.moves_with(self.loop) and not a.can_pack)
        return is_partial and any(access.tensor.nbytes > caches.level2_bytes // 2 for access in streamed)
