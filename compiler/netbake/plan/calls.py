"""Schedules each call of a model on each variant, so that they store few copies of the weights."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from typing import NamedTuple

from netbake.autoschedule import Algorithm, Goal
from netbake.autoschedule.records import Records
from netbake.errors import blame
from netbake.passes.codec import to_json
from netbake.passes.kernels import Kernel, Kernels, Slot
from netbake.passes.recipe import Recipe, hoist_constants
from netbake.plan.scheduling import Problem, Solution, solve
from netbake.plan.sharing import first_solution, solution_to_share
from netbake.plan.variants import VariantTargets
from netbake.target import Target
from netbake.te import Function
from netbake.te.analysis import count_flops
from netbake.te.serialize import function_to_json
from netbake.te.view import View


class Scheduled(NamedTuple):
    """A call on one variant. For each of the solution's tensors, `sources` has a recipe or an argument's place."""

    solution: Solution
    sources: Sequence[Recipe | int]
    is_shared: bool  # it reads the weights that an earlier variant stores


def schedule_calls(
    model: Kernels, variants: Sequence[VariantTargets], goal: Goal, records: Records, may_copy: bool
) -> list[list[Scheduled]]:
    """By call and variant. Unless they `may_copy`, all variants read the first one's weights."""
    scheduler = _Scheduler(goal, records, may_copy)
    functions: dict[str, Function] = {}
    results: dict[Kernel, list[Scheduled]] = {kernel: [] for kernel in model.kernels}
    for kernel in sorted(model.kernels, key=lambda kernel: -count_flops(kernel.function)):
        function = functions.setdefault(json.dumps(function_to_json(kernel.function)), kernel.function)
        with blame(layer=kernel.layers[0] if kernel.layers else ""):
            targets = [variant.for_kernel(kernel) for variant in variants]
            for n in range(len(targets)):
                results[kernel].append(scheduler.schedule(kernel, function, targets[n:], results[kernel]))
    return [*results.values()]


class _Scheduler:
    """Layers with one function are solved once."""

    def __init__(self, goal: Goal, records: Records, may_copy: bool) -> None:
        self._goal, self._records, self._may_copy = goal, records, may_copy
        self._packings: dict[tuple[int, str], View] = {}  # by variant and recipe
        self._solve, self._loops = functools.cache(self._solve_beside), functools.cache(self._solve_loops)

    def schedule(
        self, kernel: Kernel, function: Function, targets: Sequence[Target], earlier: Sequence[Scheduled]
    ) -> Scheduled:
        """For the first of `targets`. Of the kernels that share a weight, the first packs it for the others."""
        target, *later = targets
        if same := next((other for other in earlier if other.solution.problem.target == target), None):
            return same._replace(is_shared=True)
        stored = {other.solution: other.sources for other in earlier if not other.is_shared}
        solution, shared = self._solve(function, target, tuple(stored), tuple(later))
        sources = _sources(kernel, solution.algorithm) if shared is None else stored[shared]
        keys = {n: (len(earlier), json.dumps(to_json(r))) for n, r in enumerate(sources) if not isinstance(r, int)}
        given = {n: self._packings[key] for n, key in keys.items() if key in self._packings}
        if shared is None and any(view != solution.views[n] for n, view in given.items()):
            solution = self._loops(solution, tuple(given.items()))
        for n, key in keys.items():
            self._packings.setdefault(key, solution.views[n])
        return Scheduled(solution, sources, shared is not None)

    def _solve_beside(
        self, function: Function, target: Target, stored: Sequence[Solution], later: Sequence[Target]
    ) -> tuple[Solution, Solution | None]:
        """With the one of `stored` whose weights it reads, if any."""
        problem = Problem(function, target, self._goal)
        if not stored:
            return first_solution(problem, later, self._records), None
        shared = solution_to_share(problem, stored, self._records, self._may_copy)
        return solve(problem if shared is None else shared.loops_for(target, shared.packings), self._records), shared

    def _solve_loops(self, solution: Solution, given: Sequence[tuple[int, View]]) -> Solution:
        packings = {solution.function.tensors[n]: view for n, view in given}
        return solve(solution.loops_for(solution.problem.target, packings), self._records)


def _sources(kernel: Kernel, algorithm: Algorithm) -> list[Recipe | int]:
    recipes = [None if isinstance(argument, Slot) else argument for argument in kernel.arguments]
    return hoist_constants(algorithm.function, recipes)[1]
