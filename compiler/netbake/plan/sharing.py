"""Decides whether a variant reads a kernel's weights as an earlier variant stores them, or has a copy of its own."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence

from netbake.autoschedule import Algorithm
from netbake.autoschedule.nest import Nest
from netbake.autoschedule.records import Records
from netbake.autoschedule.tile import Tile, tile_cycles
from netbake.plan.scheduling import Problem, Solution, at_run_time, solve
from netbake.plan.variants import has_integer_product
from netbake.schedule import Schedule
from netbake.schedule.override import OverrideSchedule
from netbake.target import Target
from netbake.te import Tensor, dtypes
from netbake.te.analysis import contraction_of
from netbake.te.view import View

# Of a kernel's cycles. Reading AVX-512's panels, AVX2 has tiles of 6 x 2 in place of 4 x 3, which counts as 1% to 3%.
MAX_SLOWDOWN = 1.04


def solution_to_share(
    problem: Problem, earlier: Sequence[Solution], records: Records, may_copy: bool
) -> Solution | None:
    """The one of `earlier`, each with a form of the weights, whose algorithm and packing the problem's target takes."""
    function, target = problem.function, problem.target
    # Those who quantise want a byte a weight. Each level transforms or regroups those bytes as it runs.
    if has_integer_product(function) or any(tensor.dtype in dtypes.BYTES for tensor in function.constants):
        return earlier[0]
    for other in earlier:
        if _has_record(other, [target], records):
            return other
    # A processor with no FMA is too rare to be worth the bytes.
    may_copy = not function.constants or (may_copy and target.core.has_fma)
    if len(earlier) == 1 and not may_copy:
        return earlier[0]
    with target:
        own = problem.default()
        slowdowns = {other: _slowdown(other, own) for other in earlier}
        best = min(earlier, key=slowdowns.__getitem__)
        if not may_copy or slowdowns[best] <= MAX_SLOWDOWN:
            return best
        # That was against the best of all packings, which the rule may have reasons not to take.
        if best.algorithm.name == own.name and slowdowns[best] <= MAX_SLOWDOWN * _slowdown(solve(problem, {}), own):
            return best
    return None


def first_solution(problem: Problem, later: Sequence[Target], records: Records) -> Solution:
    """A later variant's record holds loops for the first one's weights, which must then stay as they were stored."""
    default = solve(problem, records)
    own = [x for x in records.values() if x.kernel == problem.function.name and x.is_for(later, problem.goal)]
    if not own or default.record or _has_record(default, later, records):
        return default
    algorithms = problem.algorithms()
    for algorithm in (algorithms[name] for name in sorted({record.algorithm for record in own} & algorithms.keys())):
        function = at_run_time(algorithm.function)[0]
        # Matrix-vector products have had panels of either width.
        for decisions in ({}, {f"{block.output.name}.panel vectors": 1 for block in function.blocks}):
            with problem.target:
                algorithm.rule(schedule := OverrideSchedule(function, decisions), problem.goal)
                if _has_record(solution := Solution.of(problem, algorithm, schedule), later, records):
                    return solution
    return default


def _has_record(stored: Solution, targets: Sequence[Target], records: Records) -> bool:
    return any(
        key in records for target in targets if records for key in stored.loops_for(target, stored.packings).keys
    )


def _slowdown(solution: Solution, own: Algorithm) -> float:
    """Of its algorithm and packing on the current target, against `own` with any packing."""
    other = solution.algorithm
    if other.name == own.name:
        return _packing_slowdown(solution)
    return _packing_slowdown(solution) * other.cycles() / own.cycles() if other.cycles and own.cycles else math.inf


def _packing_slowdown(solution: Solution) -> float:
    """Of the products by weights, if they have only the register tiles that suit its packing."""
    function, packings, packed, free = solution.function, solution.packings, 0.0, 0.0
    views = {tensor: view for tensor, view in function.views.items() if tensor not in packings}
    schedule = Schedule(dataclasses.replace(function, views=views))
    for block in function.blocks:
        if (product := contraction_of(block, function.constants)) and product.is_weighted:
            (nest := Nest(schedule, block.output.name)).canonicalize_loops()
            options = sorted(tile_cycles(nest), key=lambda option: option[0])
            free += options[0][0]
            packed += next((cycles for cycles, tile in options if _suits(nest, tile, packings)), math.inf)
    return packed / free if free else 1


def _suits(nest: Nest, tile: Tile, packings: Mapping[Tensor, View]) -> bool:
    """Whether the tile's vectors of weights lie in one panel, or fill several side by side if it has one row."""
    width = tile.vectors * nest.lanes
    for access in (x for x in nest.operands if x.tensor in packings and x.moves_with(tile.vector_loop)):
        axis, _, panel, _ = min(packings[access.tensor].simplified().dims, key=lambda dim: dim.stride)
        divides = panel % width == 0 or (tile.rows == 1 and width % panel == 0)
        is_along = tile.vector_loop in access.indices[axis].variables
        if not is_along or not (divides or panel >= access.tensor.shape[axis]):
            return False
    return True
