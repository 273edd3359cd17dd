"""Chooses a block's vector loop and register tile, by counting the cycles that a core would need."""

from __future__ import annotations

import math
from dataclasses import dataclass

from netbake.schedule.rules.nest import Access, Nest
from netbake.target.core import core
from netbake.te import dtypes, index
from netbake.te.expr import Expr, Op, Var

# Current cores start two multiply-adds and two loads in a cycle, and a multiply-add takes four.
PER_CYCLE = 2
LATENCY = 4
# Copying an operand into a better layout pays once each element is read this many times.
PACKING_REUSE = 12

_COSTLY = {"div": 4, "sqrt": 4, "exp": 12, "log": 24, "tanh": 16, "erf": 18}


@dataclass(frozen=True)
class Tile:
    """`rows` iterations of the loop `across`, by `vectors` vectors."""

    across: Var | None
    rows: int
    vectors: int


def lanes_of(nest: Nest) -> int:
    return core().lanes(nest.element_bytes)


def operation_count(expr: Expr | None) -> int:
    nodes = [] if expr is None else expr.walk()
    return sum(_COSTLY.get(node.name, 1) for node in nodes if isinstance(node, Op) and node.reads_data)


def reuse(nest: Nest, access: Access) -> float:
    """How many times each element is read."""
    size = dtypes.size_of(access.tensor.dtype)
    return math.prod(var.extent for var in nest.loops) * size / access.bytes_over(nest.loops)


def needs_packing(nest: Nest, access: Access, vector: Var | None) -> bool:
    """Whether to give an operand the layout of the loops: for free, or to spare each use a gather."""
    if access.can_pack:
        return True
    if vector is None or access.stride(vector) in (0, 1, None) or access.tensor in nest.state.function.constants:
        return False
    source = nest.state.producer(access.tensor)
    if source is not None and (source.block.reduction is not None or source.block.step is not None):
        return False  # it would only have to scatter its own vectors
    is_along_one_axis = sum(vector in at.variables for at in access.indices) == 1
    return is_along_one_axis and access.tensor not in nest.state.packed_for and reuse(nest, access) >= PACKING_REUSE


def choose_vector_loop(nest: Nest) -> Var | None:
    """The loop whose vectors cost the least for each result, or None if scalars do."""
    lanes, term = lanes_of(nest), nest.stage.term
    if lanes == 1:
        return None
    operands, sources, destination = nest.operands, nest.sources, nest.destination
    steps = math.prod(var.extent for var in nest.reduction_loops) if term is not None else 0
    step_work, result_work = operation_count(term), operation_count(nest.stage.result())
    positions = nest.positions

    def fetch(access: Access, var: Var, width: int) -> float:
        is_linear = access.can_pack and all(index.stride(at, var) is not None for at in access.indices)
        return 1 if is_linear or access.stride(var) in (0, 1) else 2 * width

    def operand_fetch(access: Access, var: Var, width: int) -> float:
        if not access.can_pack and needs_packing(nest, access, var):
            return 1 + 2 * width / reuse(nest, access)
        shared_by = max(
            (other.extent for other in nest.output_loops if other is not var and not access.moves_with(other)),
            default=1,
        )
        return fetch(access, var, width) / min(shared_by, 4)

    def cost(var: Var | None) -> float:
        if var is None:
            return steps * (step_work + len(operands) / 2) + result_work + len(sources) + 1
        width, share = min(var.extent, lanes), math.ceil(var.extent / lanes) / var.extent
        step = step_work + sum(operand_fetch(access, var, width) for access in operands)
        # A vector that straddles a border is put together lane by lane.
        borders = 2 * width * min(1, 2 * lanes / var.extent) if any(var in at.variables for at in positions) else 0
        if var in nest.stage.reducing:
            return share * steps * step + width + result_work + len(sources) + 1
        result = result_work + sum(fetch(access, var, width) for access in [*sources, destination])
        return share * (steps * step + result + borders)

    return min([*reversed(nest.loops), None], key=cost)


def choose_tile(nest: Nest, vector: Var | None, most_registers: int) -> Tile:
    """The accumulators that get through the reduction soonest: enough to hide latency and to share loads."""
    lanes, operands = lanes_of(nest), nest.operands
    columns = 1 if vector is None or vector in nest.stage.reducing else math.ceil(vector.extent / lanes)
    work = max(operation_count(nest.stage.term), 1)
    total = math.prod(var.extent for var in nest.output_loops)
    spare = 0 if core().fuses_multiply_add else 1
    destination = nest.destination

    def by_column(access: Access) -> bool:
        return vector is not None and access.moves_with(vector)

    def cycles(across: Var | None, rows: int, vectors: int) -> float:
        loads = sum(
            (vectors if by_column(a) else 1) * (rows if across is not None and a.moves_with(across) else 1)
            for a in operands
        )
        # The small terms stand for the loop's own instructions and for traffic from the caches.
        return max(rows * vectors * work / PER_CYCLE, loads / PER_CYCLE, LATENCY) + loads / 20 + 1 / 4

    def cost(tile: Tile) -> tuple[float, int]:
        height = 1 if tile.across is None else tile.across.extent
        time = sum(
            row_count * column_count * cycles(tile.across, rows, vectors)
            for row_count, rows in pieces(height, tile.rows)
            for column_count, vectors in pieces(columns, tile.vectors)
        )
        return round(time * total / height, 6), 0 if tile.across is None else abs(destination.stride(tile.across) or 0)

    def registers(tile: Tile) -> int:
        shared = [a for a in operands if tile.across is not None and tile.rows > 1 and not a.moves_with(tile.across)]
        held = sum(tile.vectors if by_column(access) else 1 for access in shared)
        return tile.rows * tile.vectors + held + 1 + spare + (2 if work > 1 else 0)

    tiles = [
        Tile(across, rows, vectors)
        for across in [None, *(var for var in nest.output_loops if var is not vector)]
        for rows in range(1, 2 if across is None else min(across.extent, 14) + 1)
        for vectors in range(1, min(columns, 8) + 1)
    ]
    return min((tile for tile in tiles if registers(tile) <= most_registers), key=cost, default=tiles[0])


def pieces(extent: int, size: int) -> list[tuple[int, int]]:
    """How many whole pieces and how many tails there are, each with its size."""
    return [(extent // size, size), (int(extent % size > 0), extent % size)]
