"""The candidates for one kernel, and the steps that lead from one to another."""

from __future__ import annotations

import functools
import math
import random
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from netbake.autoschedule import Algorithm
from netbake.autoschedule.records import Record
from netbake.plan.scheduling import Problem, Solution, at_run_time
from netbake.schedule import Instruction, Trace, primitives
from netbake.schedule.override import OverrideSchedule
from netbake.schedule.sampling import likelihoods

# An algorithm that is within this factor of the best may yet win, once it is tuned too.
PROMISING = 1.3


@dataclass(frozen=True, eq=False)
class Candidate:
    """`trace` still has every choice, under its `names`. `overrides` are the decisions that are not the rule's own."""

    solution: Solution
    trace: Trace
    names: Mapping[Instruction, str]
    overrides: Mapping[str, Any]

    @property
    def identity(self) -> tuple[str, str]:
        """Equal for candidates that make the same loops, by whatever decisions."""
        return self.solution.algorithm.name, self.solution.trace

    def as_record(self) -> Record:
        return self.solution.as_record(self.overrides)


class Space:
    def __init__(self, problem: Problem, chance: random.Random) -> None:
        self.problem, self._chance = problem, chance

    @functools.cached_property
    def algorithms(self) -> list[Algorithm]:
        return list(self.problem.algorithms().values())

    def likely_algorithms(self) -> list[Algorithm]:
        """The default, those with no estimate, and those whose estimates are near the best."""
        default, *others = self.algorithms
        with self.problem.target:
            cycles = {algorithm.name: algorithm.cycles() for algorithm in self.algorithms if algorithm.cycles}
        most = PROMISING * min(cycles.values(), default=0)
        return [default, *(algorithm for algorithm in others if cycles.get(algorithm.name, 0) <= most)]

    def candidate(self, algorithm: Algorithm, decisions: Mapping[str, Any], *, seed: int = 0) -> Candidate:
        with self.problem.target:
            schedule = OverrideSchedule(at_run_time(algorithm.function)[0], decisions, seed=seed)
            algorithm.rule(schedule, self.problem.goal)
            solution = Solution.of(self.problem, algorithm, schedule)
        return Candidate(solution, schedule.trace, schedule.names, schedule.overrides)

    def mutation(self, parent: Candidate, count: int) -> dict[str, Any]:
        """The decisions of the parent's trace after `count` changes.

        Those that the rule had picked are left out, so that it picks again in the light of the changes.
        """
        choices, trace = list(parent.names), parent.trace
        changed = self._chance.choices(choices, [*map(_breadth, choices)], k=count)
        for instruction in changed:
            trace = trace.with_decision(instruction, self._another(instruction, parent.trace.get_decision(instruction)))
        kept = {*parent.overrides, *(parent.names[instruction] for instruction in changed)}
        return {name: trace.get_decision(instruction) for instruction, name in parent.names.items() if name in kept}

    def _another(self, instruction: Instruction, decision: Any) -> Any:
        """None leaves it to the instruction to sample, which needs the schedule as it then is."""
        if instruction.kind is not primitives.sample_choice:
            return None
        others = [candidate for candidate in instruction.attributes["candidates"] if candidate != decision]
        return self._chance.choices(others, likelihoods(len(others)))[0] if others else decision


def _breadth(instruction: Instruction) -> float:
    """A choice among many deserves more tries than a switch."""
    candidates = instruction.attributes.get("candidates")
    return math.sqrt(max(len(candidates) - 1, 0.01)) if isinstance(candidates, list) else 3
