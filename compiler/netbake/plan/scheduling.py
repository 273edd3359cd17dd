"""Schedules one kernel for one target: by a tuning record if there is one that fits, and else by the default rules."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from netbake.autoschedule import Algorithm, Goal, choose_algorithm, search_space
from netbake.autoschedule.block import transpose_store
from netbake.autoschedule.nest import Nest
from netbake.autoschedule.records import Key, Record, Records, keys_of, warn_unused
from netbake.errors import NetbakeError
from netbake.lowering.write_loops import write_loops
from netbake.passes.recipe import Recipe, hoist_constants
from netbake.plan.overlap import Overlap, exact_overlaps, overlaps_of
from netbake.schedule import Schedule, Trace
from netbake.schedule.override import OverrideSchedule
from netbake.schedule.storage import view_of
from netbake.target import Target
from netbake.te import Function, Tensor
from netbake.te.names import names_of, with_names
from netbake.te.serialize import function_from_json, function_to_json
from netbake.te.view import View


@dataclass(frozen=True, eq=False)
class Problem:
    """What a record answers. Once an algorithm is `settled`, and `function` is its own, only loops are left."""

    function: Function
    target: Target
    goal: Goal
    settled: Algorithm | None = None

    @functools.cached_property
    def keys(self) -> tuple[Key, Key]:
        return keys_of(self.function, self.target, self.goal)

    def default(self) -> Algorithm:
        with self.target:
            return self.settled or choose_algorithm(self.function, self.goal)

    def algorithms(self) -> dict[str, Algorithm]:
        """Those of the search space, by name, and the default."""
        with self.target:
            space = [] if self.settled else search_space(self.function, self.goal)
        if not isinstance(space, list | tuple) or not all(isinstance(item, Algorithm) for item in space):
            raise NetbakeError(f"search_space must return a list of netbake.Algorithm, not {space!r}")
        return {algorithm.name: algorithm for algorithm in [self.default(), *space]}


@dataclass(frozen=True, eq=False)
class Solution:
    """`function` is the part of the algorithm that is left for run time, and `views` are of its parameters."""

    problem: Problem
    algorithm: Algorithm
    function: Function
    trace: str
    views: tuple[View, ...]
    scratch_bytes: int
    record: Record | None = None
    overlaps: tuple[Overlap, ...] = ()

    @staticmethod
    def of(problem: Problem, algorithm: Algorithm, schedule: Schedule, record: Record | None = None) -> Solution:
        views = tuple(view_of(schedule.state, tensor) for tensor in schedule.function.tensors)
        scratch = write_loops(schedule.state).scratch.bytes_for(problem.goal.threads)
        trace = schedule.trace.simplified().as_json()
        is_scarce = problem.goal.is_size or problem.target.core.caches is None
        overlaps = overlaps_of(schedule.state) if is_scarce else exact_overlaps(schedule.state)
        return Solution(problem, algorithm, schedule.function, trace, views, scratch, record, overlaps)

    @functools.cached_property
    def description(self) -> str:
        """All that the kernel's code depends on."""
        function, target = function_to_json(self.function), str(self.problem.target)
        aliased = sorted({place for overlap in self.overlaps for place in (overlap.output, overlap.input)})
        return json.dumps({"function": function, "trace": self.trace, "target": target, "aliased": aliased})

    @property
    def packings(self) -> dict[Tensor, View]:
        views = zip(self.function.tensors, self.views, strict=True)
        return {tensor: view for tensor, view in views if tensor in self.function.constants}

    def as_record(self, decisions: Mapping[str, Any], speed_up: float = 1) -> Record:
        form, structure = self.problem.keys
        return Record(
            kernel=self.problem.function.name,
            structure=structure.digest,
            threads=form.threads,
            optimize=form.optimize,
            speed_up=speed_up,
            algorithm=self.algorithm.name,
            decisions=decisions,
            target=structure.target,
            trace=self.trace,
            form=form.digest,
            names=tuple(names_of(self.algorithm.function)),
        )

    def loops_for(self, target: Target, packings: Mapping[Tensor, View]) -> Problem:
        """The same algorithm, on constants that are already laid out."""
        function = dataclasses.replace(self.function, views={**self.function.views, **packings})
        return Problem(function, target, self.problem.goal, dataclasses.replace(self.algorithm, function=function))


def solve(problem: Problem, records: Records) -> Solution:
    if records and (record := next(filter(None, map(records.get, problem.keys)), None)):
        try:
            return _from_record(problem, record)
        except NetbakeError as error:
            why = str(error).partition("\n")[0]
            warn_unused(NetbakeError(f"the record for {record.kernel} is stale ({why})", place=record.place))
    algorithm = problem.default()
    with problem.target:
        algorithm.rule(schedule := Schedule(at_run_time(algorithm.function)[0]), problem.goal)
        return Solution.of(problem, algorithm, schedule)


def replay(symbol: str, description: str) -> tuple[Schedule, Target]:
    data = json.loads(description)
    function = function_from_json(data["function"])
    aliased = frozenset(function.tensors[place] for place in data["aliased"])
    schedule = Schedule(dataclasses.replace(function, name=symbol, aliased=aliased))
    Trace.from_json(data["trace"]).apply_to_schedule(schedule, strict=True)
    return schedule, Target(data["target"])


def at_run_time(function: Function) -> tuple[Function, list[Recipe | int]]:
    """As `hoist_constants`, with recipes that start from the function's own constants, by name."""
    return hoist_constants(function, [t.name if t in function.constants else None for t in function.tensors])


def _from_record(problem: Problem, record: Record) -> Solution:
    """Each step is checked as it is replayed, and no legal step changes what a function computes."""
    if (algorithm := problem.algorithms().get(record.algorithm)) is None:
        raise NetbakeError(f'the kernel has no algorithm "{record.algorithm}"')
    # The trace and the decisions refer to blocks and axes by the names that they had then.
    if len(names := names_of(algorithm.function)) == len(record.names) and names != list(record.names):
        algorithm = dataclasses.replace(algorithm, function=with_names(algorithm.function, record.names))
    function = at_run_time(algorithm.function)[0]
    with problem.target:
        try:
            Trace.from_json(record.trace).apply_to_schedule(schedule := Schedule(function), strict=True)
        except NetbakeError:
            with contextlib.suppress(Exception):  # a plugin's rule may not expect these decisions
                algorithm.rule(again := OverrideSchedule(function, record.decisions), problem.goal)
                if record.decisions.items() <= again.decisions.items():
                    return Solution.of(problem, algorithm, again, record)
            raise
        if not record.form:  # when it was written, lowering took this decision
            for stage in schedule.state.stages:
                transpose_store(Nest(schedule, stage.name))
        return Solution.of(problem, algorithm, schedule, record)
