"""Chooses a block's vector loop and register tile, by counting the cycles that a core would need."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass

from netbake.schedule.rules.nest import Access, Nest
from netbake.target.core import core
from netbake.te import index
from netbake.te.expr import Expr, Op, Var

# Current cores start two multiply-adds and two loads in a cycle, and a multiply-add takes four.
PER_CYCLE = 2
LATENCY = 4
# Copying an operand into a better layout pays once each element is read this many times.
PACKING_REUSE = 6
# Each row needs an address, and there are only so many integer registers.
MOST_ROWS = 14

_COSTLY = {"div": 6, "sqrt": 8, "exp": 14, "log": 28, "tanh": 20, "erf": 22}


@dataclass(frozen=True)
class Tile:
    """`vectors` vectors along the loop `along`, for each of `rows` iterations of the loop `across`."""

    along: Var | None = None
    vectors: int = 1
    across: Var | None = None
    rows: int = 1


def lanes_of(nest: Nest) -> int:
    return core().lanes(nest.element_bytes)


def operation_count(expr: Expr | None) -> int:
    nodes = [] if expr is None else expr.walk()
    return sum(_COSTLY.get(node.name, 1) for node in nodes if isinstance(node, Op) and node.reads_data)


def step_cycles(operations: float, loads: float) -> float:
    """For one step of a reduction. The small terms stand for traffic from the caches and for the loop itself."""
    return max(operations / PER_CYCLE, loads / PER_CYCLE, LATENCY) + loads / 12 + 1 / 4


def pieces(extent: int, size: int) -> list[tuple[int, int]]:
    """How many whole pieces and how many tails there are, each with its size."""
    return [(extent // size, size), (int(extent % size > 0), extent % size)]


def is_worth_packing(nest: Nest, access: Access, along: Var | None) -> bool:
    """Whether to give an operand the layout of the loops: for free, or to spare each use a gather."""
    if access.can_pack:
        return True
    if along is None or access.stride(along) in (0, 1, None) or access.tensor in nest.state.function.constants:
        return False
    source = nest.state.producer(access.tensor)
    if source is not None and (source.block.reduction is not None or source.block.step is not None):
        return False  # it would only have to scatter its own vectors
    is_one_axis = sum(along in at.variables for at in access.indices) == 1
    return is_one_axis and access.tensor not in nest.state.packed_for and _reuse(nest, access) >= PACKING_REUSE


def choose_tile(nest: Nest, registers: int | None = None) -> Tile:
    """The tile that gets through the block soonest: wide and tall enough to hide latency and to share loads."""
    candidates = [*reversed(nest.loops if lanes_of(nest) > 1 else []), None]
    options = (option for along in candidates for option in _Estimate(nest, along).tiles(registers or core().registers))
    return min(options, key=lambda option: round(option[0], 3))[1]


def _reuse(nest: Nest, access: Access) -> float:
    """How many times each element is read."""
    return math.prod(var.extent for var in nest.loops) / access.elements_over(nest.loops)


class _Estimate:
    """The cost of tiles whose vectors lie along one loop."""

    def __init__(self, nest: Nest, along: Var | None) -> None:
        self.nest, self.along = nest, along
        self.is_dot = along in nest.stage.reducing
        extent = 1 if along is None else along.extent
        self.width, self.columns = min(extent, lanes_of(nest)), math.ceil(extent / lanes_of(nest))
        self.work = max(operation_count(nest.term), 1)
        self.operands = [(access, self.moves(access), self.operand_fetch(access)) for access in nest.operands]
        self.repeats = math.prod(var.extent for var in nest.loops) // extent

    def moves(self, access: Access) -> bool:
        return self.along is not None and access.moves_with(self.along)

    def fetch(self, access: Access) -> float:
        """In loads: a vector that is not in one piece is put together lane by lane."""
        if self.along is None or access.stride(self.along) in (0, 1):
            return 1
        is_packable = access.can_pack and all(index.stride(at, self.along) is not None for at in access.indices)
        return 1 if is_packable else 2 * self.width

    def operand_fetch(self, access: Access) -> float:
        if not access.can_pack and is_worth_packing(self.nest, access, self.along):
            return 1 + 4 * self.width / _reuse(self.nest, access)
        return self.fetch(access)

    def results_cycles(self) -> float:
        nest, along = self.nest, self.along
        count, work = math.prod(var.extent for var in nest.output_loops), operation_count(nest.result)
        if along is None or self.is_dot:
            return count * ((work + len(nest.sources) + 2) / PER_CYCLE + (self.width if self.is_dot else 0))
        traffic = sum(map(self.fetch, nest.sources)) + 2 * self.fetch(nest.destination)
        # Vectors at a border are gathered too.
        is_tested = any(along in at.variables for at in nest.positions)
        border = 2 * self.width * min(2, self.columns) if is_tested else 0
        return count / along.extent * (self.columns * (work + traffic) + border) / PER_CYCLE

    def tiles(self, registers: int) -> Iterator[tuple[float, Tile]]:
        nest, results = self.nest, self.results_cycles()
        if not nest.reduction_loops:
            yield results, Tile(self.along)
            return
        # Between equals, rows that lie close together in the output win.
        others = sorted(
            set(nest.output_loops) - {self.along}, key=lambda var: (abs(nest.destination.stride(var) or 0), var.name)
        )
        for across in [None, *others]:
            height = 1 if across is None else across.extent
            terms = [
                (by_column, across is not None and a.moves_with(across), cost) for a, by_column, cost in self.operands
            ]
            for vectors in (1, 2, 4) if self.is_dot else range(1, 9):
                held = sum(vectors if by_column else 1 for by_column, by_row, _ in terms if not by_row)
                spare = 1 + (not core().fuses_multiply_add) + 2 * (self.work > 1)
                for rows in range(1, min(height, MOST_ROWS) + 1):
                    is_too_large = rows * vectors + (held if rows > 1 else 0) + spare > registers
                    if vectors > self.columns or (is_too_large and rows * vectors > 1):
                        break
                    cycles = sum(
                        row_count * column_count * step_cycles(r * v * self.work, self.loads(terms, r, v))
                        for row_count, r in pieces(height, rows)
                        for column_count, v in pieces(self.columns, vectors)
                    )
                    # A tail is another copy of the code, and more partial sums take longer to add up.
                    cycles *= 1 + (height % rows > 0) / 200 + (self.columns % vectors > 0) / 200
                    extra = results * (vectors - 1) / 2 if self.is_dot else 0
                    yield cycles * self.repeats / height + results + extra, Tile(self.along, vectors, across, rows)

    @staticmethod
    def loads(terms: list[tuple[bool, bool, float]], rows: int, vectors: int) -> float:
        return sum(cost * (vectors if by_column else 1) * (rows if by_row else 1) for by_column, by_row, cost in terms)
