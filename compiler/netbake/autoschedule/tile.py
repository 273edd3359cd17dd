"""Chooses a block's vector loop and register tile: those for which the cost model counts the fewest cycles."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator
from dataclasses import dataclass

from netbake.autoschedule import cost
from netbake.autoschedule.copies import copied_elements, is_worth_packing
from netbake.autoschedule.nest import Access, Nest
from netbake.te import dtypes, index
from netbake.te.expr import Var

# How many of the best tiles a tuner may try: in all, and for each pair of loops.
TUNED_TILES, TUNED_TILES_OF_A_KIND = 24, 4
DISTANT_LOADS = 1 / 20
FAR_ROWS = 1 / 8
TAIL_SHARE = 1 / 200
ROW_SHARE = 1 / 5000
WASTED_LINES = 1.25
SPENT = True
CROWDED = True
BORDER = 2


@dataclass(frozen=True)
class Tile:
    """`vectors` vectors along `vector_loop`, for each of `rows` iterations of `unroll_loop`."""

    vector_loop: Var | None = None
    vectors: int = 1
    unroll_loop: Var | None = None
    rows: int = 1

    def __str__(self) -> str:
        """Tuning files hold this text."""
        rows = "" if self.unroll_loop is None or self.rows == 1 else f"{self.rows} rows of {self.unroll_loop.name}, "
        return rows + ("scalar" if self.vector_loop is None else f"{self.vectors} vectors of {self.vector_loop.name}")


def ranked_tiles(nest: Nest, registers: int | None = None) -> list[Tile]:
    """The quickest first."""
    loops = [*reversed(nest.loops if nest.lanes > 1 else []), None]
    options = (option for loop in loops for option in _Vectors(nest, loop).tiles(registers or nest.core.registers))
    return [tile for _, tile in sorted(options, key=lambda option: round(option[0], 3))]


def choose_tile(nest: Nest, registers: int | None = None) -> Tile:
    """A tuner may try the next best, and the best on other loops, which the cost model may misjudge."""
    tiles: dict[str, Tile] = {}
    kinds: collections.Counter[tuple[Var | None, Var | None]] = collections.Counter()
    for tile in ranked_tiles(nest, registers):
        is_wanted = len(tiles) < TUNED_TILES or kinds[tile.vector_loop, tile.unroll_loop] < TUNED_TILES_OF_A_KIND
        if is_wanted and tiles.setdefault(str(tile), tile) is tile:
            kinds[tile.vector_loop, tile.unroll_loop] += 1
    return nest.choose_labelled("tile", tiles)


class _Vectors:
    """Describes to the cost model a block whose vectors lie along `loop`."""

    def __init__(self, nest: Nest, loop: Var | None) -> None:
        self.nest, self.loop, self.extent = nest, loop, 1 if loop is None else loop.extent
        self.is_dot = loop in nest.stage.reducing
        self.width, self.count = min(self.extent, nest.lanes), math.ceil(self.extent / nest.lanes)
        self.copied = [a for a in nest.operands if not a.can_pack and is_worth_packing(nest, a, loop)]

    def tiles(self, registers: int) -> Iterator[tuple[float, Tile]]:
        nest, results = self.nest, self.result_cycles()
        if not nest.reduction_loops:
            yield results, Tile(self.loop)
            return
        copying = cost.COPY_CYCLES * sum(copied_elements(nest, access) for access in self.copied)
        steps, work = math.prod(var.extent for var in nest.loops) // self.extent, max(cost.formula_cost(nest.term), 1)
        others = [var for var in reversed(nest.output_loops) if var is not self.loop]
        nearer: collections.Counter[cost.Step] = collections.Counter()
        for unroll_loop in [None, *sorted(others, key=lambda var: abs(nest.destination.stride(var) or 0))]:
            step = cost.Step(tuple(self.operand(access, unroll_loop) for access in nest.operands), work, self.is_dot)
            distance = 1 + nearer[step] * FAR_ROWS
            nearer[step] += unroll_loop is not None
            height = 1 if unroll_loop is None else unroll_loop.extent
            for rows, vectors in step.tiles((min(height, self.most_rows(unroll_loop)), self.count), registers):
                cycles = step.cycles((height, self.count), (rows, vectors))
                cycles *= distance + rows * ROW_SHARE + ((height % rows > 0) + (self.count % vectors > 0)) * TAIL_SHARE
                cycles *= WASTED_LINES if self.wastes_lines(vectors) else 1
                partial_sums = results * (vectors - 1) / 2 if self.is_dot else 0
                yield (
                    copying + cycles * steps / height + results + partial_sums,
                    Tile(self.loop, vectors, unroll_loop, rows),
                )

    def result_cycles(self) -> float:
        nest, loop = self.nest, self.loop
        count, work = math.prod(var.extent for var in nest.output_loops), cost.formula_cost(nest.result)
        if loop is None or self.is_dot:
            # A scalar loop tests its borders each time, and a dot product adds up its lanes.
            work += len(nest.non_address_indices) + (self.width * nest.core.per_cycle if self.is_dot else 0)
            return cost.map_cycles(count, work, len(nest.sources))
        loads = float(sum(map(self.loads, nest.sources)))
        if any(loop in at.variables for at in nest.non_address_indices):
            loads += BORDER * self.width * min(2, self.count) / self.count  # the vectors at both borders
        return cost.map_cycles(count / self.extent * self.count, work, loads, self.loads(nest.destination))

    def loads(self, access: Access) -> float:
        """A vector that is not in one piece is put together lane by lane."""
        if self.loop is None or access.stride(self.loop) in (0, 1):
            return 1
        is_packable = access.can_pack and all(index.stride(at, self.loop) is not None for at in access.indices)
        return 1 if is_packable else cost.GATHER_LOADS * self.width

    def operand(self, access: Access, unroll_loop: Var | None) -> cost.Operand:
        by_column, by_row, caches = access.moves_with(self.loop), access.moves_with(unroll_loop), self.nest.core.caches
        loads = 1 if access in self.copied else self.loads(access)
        if caches and by_column and access not in self.copied and access.tensor.nbytes > caches.level1_bytes:
            loads += DISTANT_LOADS
        is_spent = SPENT and by_column and not self.is_dot and (by_row or (unroll_loop is None and not access.can_pack))
        if caches and is_spent and access.bytes_over(self.nest.reduction_loops) * self.width > caches.level1_bytes:
            loads = max(loads, self.nest.core.per_cycle * self.nest.core.vector_bytes / caches.level2_rate)
        return cost.Operand(by_column, by_row, loads)

    def most_rows(self, loop: Var | None) -> int:
        """Rows that lie a multiple of the size of a way apart evict each other from one set of the level-1 cache."""
        if loop is None or (caches := self.nest.core.caches) is None or not CROWDED:
            return 1000
        strides = [(a.stride(loop) or 0) * dtypes.size_of(a.tensor.dtype) for a in self.nest.operands if not a.can_pack]
        return caches.ways if any(s and s % (caches.level1_bytes // caches.ways) == 0 for s in strides) else 1000

    def wastes_lines(self, vectors: int) -> bool:
        """Whether a tile uses only part of each cache line that it fetches from far away."""
        if (caches := self.nest.core.caches) is None:
            return False
        is_partial = vectors < self.count and vectors * self.nest.core.vector_bytes < caches.line_bytes
        streamed = (a for a in self.nest.operands if a.moves_with(self.loop) and not a.can_pack)
        return is_partial and any(access.tensor.nbytes > caches.level2_bytes // 2 for access in streamed)
