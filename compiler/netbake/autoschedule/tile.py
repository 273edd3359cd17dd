"""Chooses a block's vector loop and register tile, by counting the cycles that a core would need."""

from __future__ import annotations

import collections
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from netbake.autoschedule.copies import copy_cycles, is_worth_packing
from netbake.autoschedule.nest import Access, Nest
from netbake.target.cores import CACHE_LINE, CACHE_WAYS, PAGE_BYTES, core
from netbake.te import dtypes, index
from netbake.te.expr import Expr, Op, Var

# Current cores start two multiply-adds and two loads in a cycle, and a multiply-add takes four.
PER_CYCLE = 2
LATENCY = 4
LEVEL2_BYTES_PER_CYCLE = 32
# Each row needs an address, and there are only so many integer registers.
MAX_ROWS = 14
# How many of the best tiles a tuner may try: in all, and for each pair of loops.
TUNED_TILES, TUNED_TILES_OF_A_KIND = 24, 4

# A guard tests counters, which unrolling and peeling settle.
_COSTS = {
    "guard": 0,
    "div": 6,
    "sqrt": 8,
    "exp": 14,
    "log": 28,
    "log1p": 40,
    "tanh": 20,
    "erf": 22,
    "sin": 80,
    "cos": 80,
}

Size: TypeAlias = tuple[int, int]  # rows and vectors


@dataclass(frozen=True)
class Tile:
    """`vectors` vectors along the loop `vector_loop`, for each of `rows` iterations of the loop `unroll_loop`."""

    vector_loop: Var | None = None
    vectors: int = 1
    unroll_loop: Var | None = None
    rows: int = 1

    def __str__(self) -> str:
        rows = (
            f"{self.rows} rows of {self.unroll_loop.name}, " if self.unroll_loop is not None and self.rows > 1 else ""
        )
        return rows + ("scalar" if self.vector_loop is None else f"{self.vectors} vectors of {self.vector_loop.name}")


def lanes_of(nest: Nest) -> int:
    return core().lanes(nest.element_bytes)


def operation_count(expr: Expr | None) -> int:
    nodes = [] if expr is None else expr.walk()
    return sum(_COSTS.get(node.name, 1) for node in nodes if isinstance(node, Op) and node.reads_data)


def tile_cycles(whole: Size, tile: Size, work: Callable[[int, int], tuple[float, float]]) -> float:
    """For one step of a reduction, in the tiles and tails that cover `whole`. `work` counts operations and loads."""
    total = 0.0
    for (row_count, rows), (column_count, vectors) in itertools.product(*map(_pieces, whole, tile)):
        operations, loads = work(rows, vectors)
        # The small terms stand for traffic from the caches and for the loop itself.
        cycles = max(operations / PER_CYCLE, loads / PER_CYCLE, LATENCY) + loads / 12 + 1 / 4
        total += row_count * column_count * cycles
    return total


def _pieces(extent: int, size: int) -> list[tuple[int, int]]:
    """How many whole pieces there are, and then the tail if there is one, each with its size."""
    count, tail = divmod(extent, size)
    return [(count, size), (1, tail)] if tail else [(count, size)]


def best_tile(nest: Nest) -> Tile:
    """The tile that gets through the block soonest: wide and tall enough to hide latency and to share loads."""
    return _ranked(nest, None)[0]


def choose_tile(nest: Nest, registers: int | None = None) -> Tile:
    """The best tile. Its rivals are the next best, and the best on other loops, which the estimate may misjudge."""
    tiles: dict[str, Tile] = {}
    kinds: collections.Counter[tuple[Var | None, Var | None]] = collections.Counter()
    for tile in _ranked(nest, registers):
        is_wanted = len(tiles) < TUNED_TILES or kinds[tile.vector_loop, tile.unroll_loop] < TUNED_TILES_OF_A_KIND
        if is_wanted and tiles.setdefault(str(tile), tile) is tile:
            kinds[tile.vector_loop, tile.unroll_loop] += 1
    return nest.choose_labelled("tile", tiles)


def _ranked(nest: Nest, registers: int | None) -> list[Tile]:
    candidates = [*reversed(nest.loops if lanes_of(nest) > 1 else []), None]
    options = (
        option
        for vector_loop in candidates
        for option in _Estimate(nest, vector_loop).tiles(registers or core().registers)
    )
    return [tile for _, tile in sorted(options, key=lambda option: round(option[0], 3))]


def _moves(access: Access, var: Var | None) -> bool:
    return var is not None and access.moves_with(var)


class _Operand(NamedTuple):
    """Whether it differs between the vectors and between the rows of a tile, and what one fetch costs."""

    by_column: bool
    by_row: bool
    cost: float

    def loads(self, rows: int, vectors: int) -> float:
        return self.cost * (vectors if self.by_column else 1) * (rows if self.by_row else 1)


class _Estimate:
    """The cost of tiles whose vectors lie along one loop."""

    def __init__(self, nest: Nest, vector_loop: Var | None) -> None:
        self.nest, self.vector_loop = nest, vector_loop
        self.is_dot = vector_loop in nest.stage.reducing
        extent = 1 if vector_loop is None else vector_loop.extent
        self.width, self.columns = min(extent, lanes_of(nest)), math.ceil(extent / lanes_of(nest))
        self.work = max(operation_count(nest.term), 1)
        copied = [a for a in nest.operands if not a.can_pack and is_worth_packing(nest, a, vector_loop)]
        self.copying = sum(copy_cycles(nest, access) for access in copied)
        self.fetches = [(access, 1 if access in copied else self.operand_fetch(access)) for access in nest.operands]
        self.repeats = math.prod(var.extent for var in nest.loops) // extent

    def fetch(self, access: Access) -> float:
        """In loads: a vector that is not in one piece is put together lane by lane."""
        if self.vector_loop is None or access.stride(self.vector_loop) in (0, 1):
            return 1
        is_packable = access.can_pack and all(index.stride(at, self.vector_loop) is not None for at in access.indices)
        return 1 if is_packable else 2 * self.width

    def operand_fetch(self, access: Access) -> float:
        # Vectors of a large operand come from further away than the scalars that they are multiplied by.
        is_distant = _moves(access, self.vector_loop) and access.tensor.nbytes > core().level1_bytes
        return self.fetch(access) + is_distant / 20

    def operand(self, access: Access, cost: float, unroll_loop: Var | None) -> _Operand:
        by_column, by_row = _moves(access, self.vector_loop), _moves(access, unroll_loop)
        # A vector that no other row shares, and that leaves the cache before the next tile could. Weights that are read
        # just once cost the same along any loop.
        is_spent = by_column and not self.is_dot and (by_row or (unroll_loop is None and not access.can_pack))
        if is_spent and access.bytes_over(self.nest.reduction_loops) * self.width > core().level1_bytes:
            cost = max(cost, PER_CYCLE * core().vector_bytes / LEVEL2_BYTES_PER_CYCLE)
        return _Operand(by_column, by_row, cost)

    def most_rows(self, unroll_loop: Var | None) -> int:
        """Rows that lie a multiple of the page size apart evict each other from one set of the level-1 cache."""
        if unroll_loop is None:
            return 1
        strides = [
            (a.stride(unroll_loop) or 0) * dtypes.size_of(a.tensor.dtype) for a, _ in self.fetches if not a.can_pack
        ]
        is_crowded = any(stride and stride % PAGE_BYTES == 0 for stride in strides)
        return min(unroll_loop.extent, CACHE_WAYS if is_crowded else MAX_ROWS)

    def results_cycles(self) -> float:
        nest, vector_loop = self.nest, self.vector_loop
        count, work = math.prod(var.extent for var in nest.output_loops), operation_count(nest.result)
        if vector_loop is None or self.is_dot:
            steps = (
                work + len(nest.sources) + len(nest.non_address_indices) + 2
            )  # nothing peels the borders off a scalar loop
            return count * (steps / PER_CYCLE + (self.width if self.is_dot else 0))
        traffic = sum(map(self.fetch, nest.sources)) + 2 * self.fetch(nest.destination)
        # Vectors at a border are gathered too.
        is_tested = any(vector_loop in at.variables for at in nest.non_address_indices)
        border = 2 * self.width * min(2, self.columns) if is_tested else 0
        return count / vector_loop.extent * (self.columns * (work + traffic) + border) / PER_CYCLE

    def tiles(self, registers: int) -> Iterator[tuple[float, Tile]]:
        nest, results = self.nest, self.results_cycles()
        if not nest.reduction_loops:
            yield results, Tile(self.vector_loop)
            return
        others = [var for var in reversed(nest.output_loops) if var is not self.vector_loop]
        nearer: collections.Counter[tuple[_Operand, ...]] = collections.Counter()
        for unroll_loop in [None, *sorted(others, key=lambda var: abs(nest.destination.stride(var) or 0))]:
            operands = tuple(self.operand(access, cost, unroll_loop) for access, cost in self.fetches)
            # Among loops that share the same operands, rows that lie far apart compete for cache sets.
            distance = 1 + nearer[operands] / 8
            nearer[operands] += unroll_loop is not None
            height, work = 1 if unroll_loop is None else unroll_loop.extent, functools.partial(self.step_work, operands)
            for rows, vectors in self.sizes(operands, self.most_rows(unroll_loop), registers):
                cycles = tile_cycles((height, self.columns), (rows, vectors), work)
                # Ties go to fewer rows and fewer tails, which are copies of the code. Partial sums need adding up.
                cycles *= distance + rows / 5000 + (height % rows > 0) / 200 + (self.columns % vectors > 0) / 200
                cycles *= 1.25 if self.wastes_lines(vectors) else 1
                partials = results * (vectors - 1) / 2 if self.is_dot else 0
                total = self.copying + cycles * self.repeats / height + results + partials
                yield total, Tile(self.vector_loop, vectors, unroll_loop, rows)

    def step_work(self, operands: Sequence[_Operand], rows: int, vectors: int) -> tuple[float, float]:
        return rows * vectors * self.work, sum(operand.loads(rows, vectors) for operand in operands)

    def wastes_lines(self, vectors: int) -> bool:
        """Whether a tile uses only part of each cache line that it fetches from far away."""
        is_partial = vectors < self.columns and vectors * core().vector_bytes < CACHE_LINE
        streamed = (a for a, _ in self.fetches if _moves(a, self.vector_loop) and not a.can_pack)
        return is_partial and any(access.tensor.nbytes > core().level2_bytes // 2 for access in streamed)

    def sizes(self, operands: Sequence[_Operand], height: int, registers: int) -> Iterator[Size]:
        """The rows and vectors that fit the registers, beside the operands that rows share and a few temporaries."""
        spare = 1 + (not core().fuses_multiply_add) + 2 * (self.work > 1)
        if not self.is_dot and any(operand.by_column and operand.by_row for operand in operands):
            spare = max(spare, registers * 3 // 8)  # neighbouring windows share loads, which then need registers
        for vectors in (count for count in ((1, 2, 4) if self.is_dot else range(1, 9)) if count <= self.columns):
            held = sum(vectors if operand.by_column else 1 for operand in operands if not operand.by_row)
            if vectors == 1 or vectors + spare <= registers:
                most = max((registers - held - spare) // vectors, 1)
                yield from ((rows, vectors) for rows in range(1, min(most, height) + 1))
