"""Decides what to measure next. Each kernel has a champion, which mutations of the best so far try to beat."""

from __future__ import annotations

import collections
import dataclasses
import json
import random
import statistics
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from netbake.errors import NetbakeError
from netbake.plan.scheduling import Solution
from netbake.te import Expr
from netbake.tuning.executor import Executor, Trial
from netbake.tuning.sizes import kernel_sizes
from netbake.tuning.space import PROMISING, Candidate, Space
from netbake.tuning.trials import CorrectnessCheck, KernelSpec

# A challenger must be this much faster, in the median of this many runs of a program.
MIN_GAIN, RUNS_TO_WIN = 1.01, 3
# After this many tries in a row that give nothing new, a space counts as searched.
MAX_DUPLICATES = 60
PARENTS = 8
# Counted as spent on every kernel from the start, so that a short search does not begin with all the trivial ones.
HEAD_START_SECONDS = 0.5
MAX_TRIALS_AT_ONCE = 256


class Task:
    """The search for one kernel, which the model runs at each of `calls`. Costs are times, with 1 at the start."""

    def __init__(
        self, start: Solution, chance: random.Random, *, is_frugal: bool, conditions: Sequence[Expr] = ()
    ) -> None:
        """`conditions` are what the model requires of its ranged sizes."""
        self.start, self.key = start, start.problem.keys[0]
        self.points = kernel_sizes(start.problem.function, conditions)
        self.calls: list[int] = []
        self.seconds = 0.0  # in one run of the model, at the start
        self.spent, self.is_searched = HEAD_START_SECONDS, not self.points
        self.space, self._chance, self._is_frugal = Space(start.problem, chance), chance, is_frugal
        self.champion: Candidate | None = None  # until the search first comes to this kernel
        self.costs: dict[Candidate, float] = {}
        self._first_candidates: list[Candidate] = []
        self._seen: set[object] = set()

    @property
    def seconds_now(self) -> float:
        return self.seconds * (self.costs[self.champion] if self.champion else 1)

    def propose(self) -> Candidate | None:
        """A candidate that has not been tried. It raises whatever a rule does under unusual decisions."""
        if self.champion is None:
            self._open()
        while self._first_candidates:
            if self._is_wanted(candidate := self._first_candidates.pop(0)):
                return candidate
        parents = [candidate for candidate in sorted(self.costs, key=self.costs.__getitem__) if candidate.names]
        for misses in range(MAX_DUPLICATES if parents else 0):
            parent = self._parent(parents)
            decisions = self.space.mutation(parent, self._chance.choice([1, 1, 1, 2, 2, 3]) + misses // 15)
            algorithm = parent.solution.algorithm
            if None in decisions.values() or self._is_new(algorithm.name + json.dumps(decisions, sort_keys=True)):
                candidate = self.space.candidate(algorithm, decisions, seed=self._chance.getrandbits(32))
                if self._is_wanted(candidate):
                    return candidate
        return None

    def _open(self) -> None:
        """The champion is what a build uses now. Each likely algorithm's default challenges it first."""
        start, space = self.start, self.space
        again = space.candidate(start.algorithm, start.record.decisions if start.record else {})
        self.champion = dataclasses.replace(again, solution=start)
        self.costs[self.champion] = 1
        self._seen.add(self.champion.identity)
        self._first_candidates = [space.candidate(algorithm, {}) for algorithm in space.likely_algorithms()]

    def _parent(self, ranked: Sequence[Candidate]) -> Candidate:
        luck = self._chance.random()
        if luck < 0.5:
            return self.champion if self.champion is not None and self.champion.names else ranked[0]
        if luck < 0.8:
            return self._chance.choice(ranked[:PARENTS])
        leaders = {candidate.solution.algorithm.name: candidate for candidate in reversed(ranked)}
        return self._chance.choice([c for c in leaders.values() if self.costs[c] <= PROMISING * self.costs[ranked[0]]])

    def _is_wanted(self, candidate: Candidate) -> bool:
        if not self._is_new(candidate.identity):
            return False
        if not self._is_frugal:
            return True
        new, old = KernelSpec.of(candidate.solution), KernelSpec.of(self.start)
        return all(new.bytes_of(weights=kind) <= old.bytes_of(weights=kind) for kind in (False, True))

    def _is_new(self, identity: object) -> bool:
        is_new = identity not in self._seen
        self._seen.add(identity)
        return is_new


class _Pairing(NamedTuple):
    task: Task
    champion: Candidate
    challenger: Candidate
    started: float


class Search:
    """`failures` counts the candidates that were lost, by cause."""

    def __init__(self, tasks: Sequence[Task], executor: Executor, model_bytes: int, timeout: float) -> None:
        self.tasks, self._executor, self._model_bytes, self._timeout = tasks, executor, model_bytes, timeout
        self.measured, self.failures = 0, collections.Counter[str]()

    @property
    def is_finished(self) -> bool:
        return all(task.is_searched for task in self.tasks)

    @property
    def improved(self) -> int:
        """The kernels that have a new champion."""
        return sum(task.champion is not None and task.champion.solution is not task.start for task in self.tasks)

    def steps(self, seconds: float, stop: threading.Event) -> Iterator[None]:
        """Yields a few times a second. Trials that are under way at the end are waited for."""
        running: dict[Future[tuple[float, bool]], _Pairing] = {}
        threads, end = ThreadPoolExecutor(MAX_TRIALS_AT_ONCE), time.monotonic() + seconds

        def is_over() -> bool:
            return self.is_finished or stop.is_set() or time.monotonic() >= end

        try:
            while running or not is_over():
                if not is_over() and len(running) < self._executor.size:
                    if pairing := self._next_pairing(running.values()):
                        running[threads.submit(self._measure, *self._sides(pairing))] = pairing
                else:
                    for future in wait(running, 0.2, FIRST_COMPLETED).done:
                        self._settle(running.pop(future), future)
                yield
        finally:
            threads.shutdown(wait=False)

    def _next_pairing(self, running: Collection[_Pairing]) -> _Pairing | None:
        """Time goes to the kernels in proportion to the time that the model spends in them."""
        busy, started = collections.Counter(pairing.task for pairing in running), time.monotonic()
        unsearched = [task for task in self.tasks if not task.is_searched]
        task = max(unsearched, key=lambda task: task.seconds_now / task.spent / (1 + busy[task]))
        try:
            if (challenger := task.propose()) is not None:
                assert task.champion is not None
                return _Pairing(task, task.champion, challenger, started)
            task.is_searched = True
        except Exception as error:  # a plugin's rule may not expect every mixture of decisions
            self._fail(error)
            task.is_searched = task.champion is None
        task.spent += time.monotonic() - started
        return None

    def _sides(self, pairing: _Pairing) -> tuple[KernelSpec, KernelSpec, CorrectnessCheck]:
        old, new, points = pairing.champion.solution, pairing.challenger.solution, pairing.task.points
        return KernelSpec.of(old, points), KernelSpec.of(new, points), CorrectnessCheck.of(new)

    def _measure(self, champion: KernelSpec, challenger: KernelSpec, check: CorrectnessCheck) -> tuple[float, bool]:
        """The challenger's time over the champion's, and whether it has won."""
        executor, timeout = self._executor, self._timeout
        ratios = executor.call(Trial("time_pair", [(champion, challenger), self._model_bytes, RUNS_TO_WIN], timeout))
        ratio = statistics.median(ratios)
        has_won = len(ratios) == RUNS_TO_WIN and ratio * MIN_GAIN < 1
        if has_won and not executor.call(Trial("is_right", [challenger, check], timeout)):
            raise NetbakeError("its results differ from the evaluator's")
        return ratio, has_won

    def _settle(self, pairing: _Pairing, future: Future[tuple[float, bool]]) -> None:
        task = pairing.task
        task.spent += time.monotonic() - pairing.started
        try:
            ratio, has_won = future.result()
        except NetbakeError as error:
            self._fail(error)
            return
        self.measured += 1
        assert task.champion is not None
        cost = task.costs[pairing.challenger] = task.costs[pairing.champion] * ratio
        if has_won and cost < task.costs[task.champion]:  # another may have won meanwhile
            task.champion, task.is_searched = pairing.challenger, False

    def _fail(self, error: Exception) -> None:
        cause = str(error) if isinstance(error, NetbakeError) else f"{type(error).__name__}: {error}"
        self.failures[cause.partition("\n")[0]] += 1
