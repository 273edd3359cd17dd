"""Tunes one model: finds its kernels, searches, and writes what holds up in the whole model."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import random
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from netbake.autoschedule import Goal
from netbake.autoschedule.records import Key, Record, Records, format_records, read_records
from netbake.driver.jobs import calibrate_job, files_of, import_job, model_jobs
from netbake.driver.pipeline import Driver, Options
from netbake.driver.plugins import plugged_in
from netbake.errors import NetbakeError
from netbake.files import read_json, write_text
from netbake.graph.ir import Graph
from netbake.passes.codec import from_json
from netbake.passes.kernels import Kernels
from netbake.plan.budgets import Budgets
from netbake.plan.calls import Scheduled
from netbake.plan.params import Storage
from netbake.plan.planning import Planner
from netbake.plan.scheduling import solve
from netbake.plan.variants import by_preference
from netbake.target import Target
from netbake.target.probe import resolve_targets
from netbake.target.toolchain import variable
from netbake.te.dtypes import Array
from netbake.tuning.builder import Setup
from netbake.tuning.cluster import Cluster, ClusterExecutor
from netbake.tuning.executor import Executor, LocalExecutor, matches
from netbake.tuning.search import Search, Task
from netbake.tuning.trials import KernelSpec
from netbake.tuning.whole import ROUNDS, WholeModel, is_clearly_faster


@dataclass(frozen=True)
class MeasureOptions:
    """How to measure. `timeout` is in seconds, for one candidate."""

    runner: Sequence[str] = ()
    scheduler: str | None = None
    timeout: float = 30


class Row(NamedTuple):
    """A kernel's seconds in one run of the model, over all of its calls."""

    layers: list[tuple[str, ...]]  # of each call
    default: float
    tuned: float
    record: Record | None


class Outcome(NamedTuple):
    rows: list[Row]
    speed_up: float | None  # of the whole model, if a race of the default build and the tuned one confirms any


@dataclass(frozen=True)
class TuningFile:
    """The part of a file that belongs to one model. Other models and targets may share it, and change it meanwhile."""

    path: Path
    planner: Planner

    def update(self, tasks: Sequence[Task], kept: Records) -> None:
        records, label = _records_in(self.path), self.planner.label
        for task in tasks:
            models = {label, *(m for key in task.start.problem.keys if key in records for m in records.pop(key).models)}
            if task.key in kept:
                records[task.key] = dataclasses.replace(kept[task.key], models=tuple(sorted(models)))
        for stale in self.planner.stale_records(records, self.planner.solve(records)[1]):
            records[stale.key] = dataclasses.replace(stale, models=tuple(m for m in stale.models if m != label))
            if stale.models == (label,):
                del records[stale.key]
        write_text(self.path.resolve(), format_records(records.values()))


class Tuner:
    """Run `search` for a while, then `keep` what it found, as often as you like."""

    def __init__(self, file: TuningFile, tasks: list[Task], whole: WholeModel, search: Search) -> None:
        self.search, self._file, self._tasks, self._whole = search, file, tasks, whole
        # Written afresh, they gain the members that an earlier netbake left out.
        self._kept = {t.key: t.start.as_record(old.decisions, old.speed_up) for t in tasks if (old := t.start.record)}
        [seconds] = whole.time([self._kept], rounds=2)
        for task in tasks:
            task.seconds = float(_time_in(seconds, task).min())

    def keep(self) -> Outcome:
        """Writes the champions that are clearly faster in the whole model, if the model is then faster too."""
        kept = self._kept
        winners: Sequence[Task] = []
        if (found := self._with_champions(self._tasks)) != kept:
            default, before, after = self._whole.time([{}, kept, found])
            winners = [task for task in self._tasks if _has_won(task, found, default, before, after)]
        # Picking the best times favours lucky ones, so the winners have to stay ahead when measured afresh.
        while True:
            found = self._with_champions(winners)
            default, before, after = self._whole.time([{}, kept, found], ROUNDS if kept or found else 2)
            ahead = [task for task in winners if np.median(_time_in(after, task)) < np.median(_time_in(before, task))]
            if ahead == winners:
                break
            winners = ahead
        if np.median(before.sum(axis=1) - after.sum(axis=1)) <= 0:
            found, after = kept, before
        rows, kernels = [], self._file.planner.model.kernels
        for task in self._tasks:
            old, new = (float(np.median(_time_in(seconds, task))) for seconds in (default, after))
            if task.key not in found:
                new = old  # its code is the same
            elif found[task.key] != kept.get(task.key):
                found[task.key] = dataclasses.replace(found[task.key], speed_up=old / new)
            rows.append(Row([kernels[call].layers for call in task.calls], old, new, found.get(task.key)))
        self._kept = found
        self._file.update(self._tasks, found)
        return Outcome(rows, self._confirmed_gain(rows) if found else None)

    def _confirmed_gain(self, rows: Sequence[Row]) -> float | None:
        """The lesser of what a fresh race shows, and of what the kernels that have changed account for."""
        default, tuned = self._whole.race([{}, self._kept])
        expected = sum(row.default for row in rows) / sum(row.tuned for row in rows)
        if expected <= 1 or not is_clearly_faster(tuned, default):
            return None
        return min(expected, float(np.median(default / np.maximum(tuned, 1e-9))))

    def _with_champions(self, tasks: Sequence[Task]) -> dict[Key, Record]:
        records = dict(self._kept)
        for task in tasks:
            if task.champion is not None and task.champion.solution is not task.start:
                default = solve(task.start.problem, {})
                records[task.key] = task.champion.as_record()
                if task.champion.identity == (default.algorithm.name, default.trace):
                    del records[task.key]  # the default has caught up with an old record
        return records


@contextlib.contextmanager
def open_tuner(
    src: str,
    options: Options,
    file: Path,
    measuring: MeasureOptions,
    *,
    imported: Path | None = None,
    seed: int | None = None,
) -> Iterator[Tuner]:
    """`imported` is a folder in which a build has already run `import`, `optimize` and `calibrate`."""
    records, driver, files = _records_in(file), Driver(), files_of(options.name)
    _check_writable(file)
    targets = by_preference([*map(Target, resolve_targets(options.target, driver.toolchain))])
    options = dataclasses.replace(options, target=[*map(str, targets)])
    with contextlib.ExitStack() as stack:
        stack.enter_context(plugged_in(options.plugins, driver.locate))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="netbake-")))
        if imported is None:
            driver.run([import_job(src, options), model_jobs(options)[0], calibrate_job(options)], folder)
        else:
            (folder / files.folder).mkdir()
            for name in (files.graph, files.kernels, files.weights, files.calibrated):
                (folder / name).symlink_to((imported / name).absolute())
        model = from_json(Kernels, read_json(folder / files.kernels))
        graph = Graph.from_json(read_json(folder / files.graph))
        goal = Goal(options.threads, options.optimize == "size")
        budgets = Budgets(options.max_arena_bytes, options.max_param_bytes)
        planner = Planner(model, options.name, targets, goal, Storage(options.params), budgets)
        position, executor = _open_executor(planner.targets, options, driver, measuring, stack)
        calls = [call[: position + 1] for call in planner.solve(records)[1]]
        is_frugal = goal.is_size or budgets != Budgets()
        tasks, fixed = _tasks_of(calls, graph, is_frugal, random.Random(seed))
        whole = WholeModel(options, graph, folder, driver, fixed, executor, measuring.timeout)
        model_bytes = sum(KernelSpec.of(task.start).bytes_of(weights=True) * len(task.calls) for task in tasks)
        yield Tuner(TuningFile(file, planner), tasks, whole, Search(tasks, executor, model_bytes, measuring.timeout))


def _open_executor(
    targets: Sequence[Target], options: Options, driver: Driver, measuring: MeasureOptions, stack: contextlib.ExitStack
) -> tuple[int, Executor]:
    """For the first of the targets that can be measured, with its position among them."""
    cluster = stack.enter_context(contextlib.closing(Cluster(measuring.scheduler))) if measuring.scheduler else None
    hosts = cluster.hosts() if cluster else {"This machine": Target("native")}
    cpus = [host for host in hosts.values() if isinstance(host, Target)]
    levels = [n for n, target in enumerate(targets) for cpu in cpus if measuring.runner or matches(target, cpu)]
    if not levels:
        found = [f"{name} has {host.cpu if isinstance(host, Target) else host}." for name, host in hosts.items()]
        advice = "Tune where the model will run, or reach that machine with --runner or --scheduler."
        whose, named = "no worker has a" if cluster else "there is no", str(targets[0]).partition(" -mattr=")[0]
        raise NetbakeError(f'{whose} CPU that matches the target "{named}"', hint="\n".join([*found[:8], advice]))
    plugins = [str(Path(name).absolute()) for name in options.plugins]
    modules = [
        name for name in driver.imports(tuple(options.plugins)).files if name.endswith(".py") and Path(name).exists()
    ]
    sources = {name: Path(name).read_bytes().decode("latin-1") for name in (*plugins, *modules)}
    setup = Setup(
        str(targets[levels[0]]),
        options.threads,
        driver.toolchain.cc,
        variable("LDFLAGS"),
        measuring.runner,
        plugins,
        sources,
    )
    executor: Executor = ClusterExecutor(cluster, setup) if cluster else LocalExecutor(setup)
    return levels[0], stack.enter_context(contextlib.closing(executor))


def _tasks_of(
    calls: Sequence[Sequence[Scheduled]], graph: Graph, is_frugal: bool, chance: random.Random
) -> tuple[list[Task], Records]:
    """A task for each distinct kernel in the last variant, and the records for the others, which it may follow."""
    conditions = graph.requirements()
    tasks: dict[Key, Task] = {}
    fixed: dict[Key, Record] = {}
    for call, variants in enumerate(calls):
        *solutions, last = (scheduled.solution for scheduled in variants)  # an earlier variant may share the last
        fixed |= {other.record.key: other.record for other in solutions if other is not last and other.record}
        if (key := last.problem.keys[0]) not in tasks:
            tasks[key] = Task(last, chance, is_frugal=is_frugal, conditions=conditions)
        tasks[key].calls.append(call)
    return list(tasks.values()), fixed


def _has_won(task: Task, found: Records, default: Array, before: Array, after: Array) -> bool:
    rivals = (default, before) if task.key in found else (before,)
    return all(is_clearly_faster(_time_in(after, task), _time_in(rival, task)) for rival in rivals)


def _time_in(seconds: Array, task: Task) -> Array:
    """For each round. A call that is too short for the clock counts as a nanosecond."""
    total: Array = np.maximum(seconds[:, task.calls], 1e-9).sum(axis=1)
    return total


def _records_in(file: Path) -> dict[Key, Record]:
    return read_records(file, file.as_posix()) if file.exists() else {}


def _check_writable(file: Path) -> None:
    """Before the search, and not after it."""
    folder = next(path for path in file.resolve().parents if path.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise NetbakeError(f'cannot write the tuning file, since "{folder}" is not a writable folder')
