"""The cost model: the cycles that work takes on a core, from its row of the machine table.

Tiles, copies, threads and algorithms are all chosen by these functions.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeAlias

from netbake.target import current_core
from netbake.te import dtypes
from netbake.te.analysis import operations
from netbake.te.expr import Expr, Op
from netbake.te.quantized import narrow_factors

# Multiply-adds and divisions, counted in lowering/approximate.py. Sines work in float64, so theirs count twice.
_MULTIPLY_ADDS = {"div": 0, "sqrt": 2, "exp": 14, "log": 22, "log1p": 28, "tanh": 14, "erf": 16, "sin": 80, "cos": 80}
_MULTIPLY_ADDS |= {"atan": 16, "asin": 18, "acos": 20, "high_product": 4, "rounding_shift": 4}
_DIVISIONS = {"div": 1, "sqrt": 1, "log": 1, "log1p": 2, "tanh": 1, "erf": 1, "atan": 1, "asin": 1, "acos": 1}

# Here and in the other rules, figures are from benchmarks/rules.py. They say how much slower the kernels that another
# value changes then run, with AVX-512 and with AVX2.
LOAD_CYCLES = 1 / 12  # of traffic from the caches, beyond the slot that a load takes. With 0: 5% and 8%
LOOP_CYCLES = 1 / 4  # of the loop around a step. With 0: 6%, and 2% less
STORE_LOADS = 2  # what a store costs, in loads. With 1: 12% and 4%
GATHER_LOADS = 2  # for each lane of a vector that is not in one piece. With 1: 18% and 0%
COPY_CYCLES = 2  # to move one element into another layout. With 1: 7% and 73%; with 4: 19% and 11%
WIDENING = 1 / 2  # of a multiply-add, for a shuffle or a conversion, which more ports can do
MAX_ROWS = 14  # each needs an integer register for its address. With AVX-512, 8 costs 3% and 28 costs 14%
WINDOW_REGISTERS = 3 / 8  # are left for the loads that overlapping windows share. With 0: 16% and 27%
UNHIDDEN = 1 / 8  # of the shorter of computing and fetching weights. Fitted to 27 convolutions on Zen 3
# For integers on small cores, from benchmarks/microcontrollers.py.
LOOP_INSTRUCTIONS = 2
LOOP_REGISTERS = 4  # a counter, two pointers and an address. With 3, a Cortex-M3 spills its totals
WINDOW_ROWS = 5

Size: TypeAlias = tuple[int, int]  # rows and vectors


class Operand(NamedTuple):
    """Whether it differs between the vectors and between the rows of a tile, and what one fetch takes."""

    by_column: bool
    by_row: bool
    loads: float = 1
    widening: float = 0  # in multiply-adds
    registers: int = 1


class Step(NamedTuple):
    """One step of a reduction, for one row and one vector of a register tile."""

    operands: Sequence[Operand]
    cost: int = 1  # in multiply-adds
    is_dot: bool = False  # its vectors lie along the reduction
    is_fused: bool = True  # one instruction multiplies and adds, on a core that has any such
    # For integers on a small core, where the cost is the count of instructions: the registers that a tile may take.
    registers: int | None = None

    def tiles(self, whole: Size, registers: int) -> Iterator[Size]:
        """Those that fit the registers, beside the operands that rows share and a few temporaries."""
        core = current_core()
        spare = 1 + (not (self.is_fused and core.has_fma)) + 2 * (self.is_fused and self.cost > 1)
        if not self.is_dot and any(operand.by_column and operand.by_row for operand in self.operands):
            spare = max(spare, registers // 2 if core.loads_first else int(registers * WINDOW_REGISTERS))
        widest = registers - spare
        # Other compilers pass the rows' operands through one spare register in turn.
        each_row = sum(x.registers for x in self.operands if x.by_row and not x.by_column) * core.loads_first
        spare -= each_row > 0
        if self.registers is not None:
            # Even in one row, LLVM holds each word of weights until both of its halves are used.
            registers, spare, widest = self.registers, 0, self.registers // max(self.operands[-1].registers, 1)
        for vectors in (1, 2, 4) if self.is_dot else range(1, 9):
            held = sum(x.registers * (vectors if x.by_column else 1) for x in self.operands if not x.by_row)
            if vectors <= whole[1] and vectors <= max(widest, 1):
                most = min(max((registers - held - spare) // (vectors + each_row), 1), whole[0], MAX_ROWS)
                yield from ((rows, vectors) for rows in range(1, most + 1))

    def wide_tiles(self, whole: Size, registers: int) -> Iterator[Size]:
        """Those that fit if the operands that vectors share are held instead."""
        turned = [x._replace(by_column=x.by_row, by_row=x.by_column) for x in self.operands]
        return ((rows, vectors) for vectors, rows in self._replace(operands=turned).tiles(whole[::-1], registers))

    def cycles(self, whole: Size, tile: Size) -> float:
        """In the tiles and tails that cover `whole`."""
        core, total = current_core(), 0.0
        for (row_count, rows), (column_count, vectors) in itertools.product(*map(_with_tail, whole, tile)):
            fetches = [(x, (vectors if x.by_column else 1) * (rows if x.by_row else 1)) for x in self.operands]
            loads = sum(x.loads * count for x, count in fetches)
            work = rows * vectors * self.cost + sum(x.widening * count for x, count in fetches)
            if self.registers is None:
                bound = max(work / core.per_cycle, loads / core.per_cycle, core.latency)
                total += row_count * column_count * (bound + loads * LOAD_CYCLES + LOOP_CYCLES)
            else:
                total += row_count * column_count * (work + loads + LOOP_INSTRUCTIONS)
        return total


def _with_tail(extent: int, size: int) -> list[tuple[int, int]]:
    """How many whole tiles there are, and then the tail if there is one, each with its size."""
    count, tail = divmod(extent, size)
    return [(count, size), (1, tail)] if tail else [(count, size)]


def formula_cost(expr: Expr | None) -> int:
    """In multiply-adds."""
    names, division = [operation.name for operation in operations(expr)], current_core().division_cost
    return sum(_MULTIPLY_ADDS.get(name, 1) + _DIVISIONS.get(name, 0) * division for name in names)


def step_of(term: Expr, operands: Sequence[Operand], group: int, is_dot: bool) -> Step:
    """`operands` are the loads of the term, of which a step adds up a `group`."""
    if (factors := narrow_factors(term)) is not None and len(term.loads) == 2:
        return _integer_step([factor.dtype for factor in factors], operands, group, is_dot)
    match term:
        case Op("mul", (a, b), "float32") if len(a.loads) == 1 == len(b.loads) and len(operands) == 2:
            if min(dtypes.size_of(load.dtype) for load in term.loads) < 4:  # weights that are stored small
                # Counting both of a byte's conversions picks a tile that is 35% slower with AVX2.
                costs = zip(operands, map(formula_cost, (a, b)), strict=True)
                return Step(tuple(x._replace(widening=min(count, 1) * WIDENING) for x, count in costs), 1, is_dot)
    return Step(tuple(operands), max(formula_cost(term), 1), is_dot)


def _integer_step(types: Sequence[str], operands: Sequence[Operand], group: int, is_dot: bool) -> Step:
    core = current_core()
    if core.caches is None or core.lanes(4) == 1:
        return _small_core_step(operands, group, is_dot)
    dot = core.dot_for(types)
    parts = group if dot is None else -(-group // dot.group)

    def prepared(x: Operand, dtype: str) -> Operand:
        if group > 1 and dot is not None and dtype in dot.operands:
            return x._replace(loads=x.loads * parts, registers=parts)
        return x._replace(widening=parts**2 * WIDENING, registers=parts)

    return Step(tuple(map(prepared, operands, types)), parts, is_dot, core.best_dot is None or core.best_dot.is_fused)


def _small_core_step(operands: Sequence[Operand], group: int, is_dot: bool) -> Step:
    core = current_core()
    lanes = core.lanes(4)
    if group == 1 and all(x.by_column for x in operands):
        # Depthwise. Neighbouring rows share about half of their loads, and Helium has no multiply-add of two vectors.
        operands = [x._replace(loads=x.loads / 2) if x.by_row else x for x in operands]
        return Step(tuple(operands), 1 if lanes == 1 else 2, is_dot, registers=WINDOW_ROWS + 1)
    if lanes == 1:
        parts = -(-group // 2)  # SMLAD takes half a word at a time
        operands = [x._replace(widening=parts * (group > 1), registers=parts) for x in operands]
        return Step(tuple(operands), parts, is_dot, registers=core.integer_registers - LOOP_REGISTERS - parts)
    if group > 1:  # each lane is a sum of its own, and one vector's worth fills the integer registers that can hold one
        operands = [x._replace(loads=x.loads * (lanes if x.by_column else 1)) for x in operands]
        return Step(tuple(operands), lanes, is_dot, registers=0)
    # One factor waits in integer registers, and the other passes through one vector.
    return Step(tuple(x._replace(registers=0) for x in operands), 1, is_dot, registers=core.registers - 2)


def map_cycles(count: float, cost: float, loads: float = 1, stores: float = 1) -> float:
    """For `count` vectors of results, each of which takes `cost` multiply-adds."""
    return count * (cost + loads + STORE_LOADS * stores) / current_core().per_cycle


def product_cycles(rows: int, vectors: int) -> dict[Size, float]:
    """For one step of a matrix product, by register tile."""
    step = Step([Operand(by_column=False, by_row=True), Operand(by_column=True, by_row=False)])
    return {tile: step.cycles((rows, vectors), tile) for tile in step.tiles((rows, vectors), current_core().registers)}


def streamed(cycles: float, weight_bytes: int) -> float:
    """For work that also brings in its weights, which the rest of a run has pushed out of the nearer caches."""
    if (caches := current_core().caches) is None:
        return cycles
    waiting = weight_bytes / (caches.level3_rate if weight_bytes <= caches.level3_bytes else caches.memory_rate)
    return max(cycles, waiting) + UNHIDDEN * min(cycles, waiting)


def traffic_cycles(size: int) -> float:
    """To load or store this many bytes that only the level-2 cache can hold."""
    return 0 if (caches := current_core().caches) is None else size / caches.level2_rate
