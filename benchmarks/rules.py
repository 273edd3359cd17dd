"""Measures what a constant of the compiler is worth: python -m benchmarks.rules autoschedule.cost.MAX_ROWS=8 …

It finds the kernels that another value changes, and times them against those of today's value, in turns.
"""

from __future__ import annotations

import ast
import collections
import contextlib
import functools
import itertools
import json
import multiprocessing
import random
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from unittest import mock

import typer

from benchmarks.suite import LARGE, SMALL, available
from benchmarks.timing import processor
from netbake import Goal, Target, frontend
from netbake.driver import steps
from netbake.driver.pipeline import Driver
from netbake.graph.ir import Graph
from netbake.passes.optimize import optimize
from netbake.plan.scheduling import Problem, solve
from netbake.te import Function
from netbake.te.analysis import count_flops
from netbake.te.serialize import function_to_json
from netbake.tuning.builder import Builder, Setup
from netbake.tuning.trials import KernelSpec, harness_layout, harness_macros

MIN_SHARE = 0.01  # of its model's work, for a kernel to count
MAX_CASES = 12  # that are timed for one setting, drawn at random
RUNS = 3
COLD_BYTES = 32 << 20  # of other weights, which pass through the caches between two calls


class Program(NamedTuple):
    """Times one kernel as it is and one as it would be. Where one side has no kernel left, its time does not count."""

    path: Path
    arguments: Sequence[object]
    counts: tuple[bool, bool]


class Case(NamedTuple):
    """One kernel that changes, or the kernels of one model that take the place of others."""

    model: str
    before: Sequence[Function]
    after: Sequence[Function]


class Study:
    def __init__(self, graphs: dict[str, Graph], setup: Setup, folder: Path) -> None:
        self.graphs, self.builder = graphs, Builder(setup, folder)
        self.target, self.goal = Target(setup.target), Goal(setup.threads)
        self.kernels = {name: kernels_of(graph) for name, graph in graphs.items()}
        self.today = functools.cache(self.code)

    def code(self, function: Function, *, is_lowered: bool = False) -> tuple[KernelSpec, str]:
        """The kernel, and a text that changes with it."""
        kernel = KernelSpec.of(solve(Problem(function, self.target, self.goal), {}))
        if is_lowered:
            steps.lower("kernel", kernel.description, source := self.builder.folder / "kernel.ll")
        return kernel, source.read_text() if is_lowered else kernel.description

    def cases(self, setting: str) -> list[Case]:
        found, seen, is_lowered = [], set(), setting.startswith("lowering.")
        for name, kernels in self.kernels.items():
            if setting.startswith("passes."):
                with patched(setting):
                    others = kernels_of(self.graphs[name])
                sides = [[f for key, f in a.items() if key not in b] for a, b in ((kernels, others), (others, kernels))]
                found += [Case(name, *sides)] if any(sides) else []
                continue
            total = sum(map(work_of, kernels.values()))
            for key, function in kernels.items():
                if key not in seen and work_of(function) >= MIN_SHARE * total:
                    seen.add(key)
                    old = self.today(function, is_lowered=is_lowered)
                    with patched(setting):
                        is_changed = self.code(function, is_lowered=is_lowered)[1] != old[1]
                    found += [Case(name, [function], [function])] * is_changed
        return found

    def program(self, setting: str, old: Function | None, new: Function | None) -> Program:
        folder, pair, objects = Path(tempfile.mkdtemp(dir=self.builder.folder)), [], []
        for role, function in (("champion", old or new), ("challenger", new or old)):
            assert function is not None
            with patched(setting) if role == "challenger" else contextlib.nullcontext():
                pair.append(self.code(function)[0])
                steps.lower(f"tuning_{role}", pair[-1].description, folder / "kernel.ll")
            objects.append(folder / f"{role}.o")
            steps.codegen(folder / "kernel.ll", objects[-1])
        path = self.builder.program(f"{folder.name}/pair", "kernels.c", harness_macros(*pair), objects)
        return Program(path, ["time", *harness_layout(pair[0], pair[1], COLD_BYTES)], (bool(old), bool(new)))


def kernels_of(graph: Graph) -> dict[str, Function]:
    return {json.dumps(function_to_json(k.function)): k.function for k in optimize(graph).kernels}


def work_of(function: Function) -> int:
    return count_flops(function) + sum(tensor.nbytes for tensor in function.tensors)


def patched(setting: str) -> Any:
    name, _, value = setting.partition("=")
    return mock.patch(f"netbake.{name}", ast.literal_eval(value))


_study: list[Study] = []


def start(graphs: dict[str, Any], setup: Setup, folder: str) -> None:
    models = {name: Graph.from_json(graph) for name, graph in graphs.items()}
    _study.append(Study(models, setup, Path(tempfile.mkdtemp(dir=folder))))


def prepare(setting: str) -> tuple[collections.Counter[str], list[list[Program]]]:
    """The cases in each model, and the programs of those that are to be timed."""
    [study] = _study
    cases = study.cases(setting)
    timed = random.Random(0).sample(cases, min(len(cases), MAX_CASES))
    programs = [[study.program(setting, *pair) for pair in itertools.zip_longest(c.before, c.after)] for c in timed]
    return collections.Counter(case.model for case in cases), programs


def time_ratio(builder: Builder, programs: Sequence[Program]) -> float:
    def once() -> float:
        runs = [(builder.seconds(program.path, program.arguments), program.counts) for program in programs]
        old, new = (sum(seconds[side] for seconds, counts in runs if counts[side]) for side in (0, 1))
        return new / old

    return statistics.median(once() for _ in range(RUNS))


def main(
    settings: Annotated[list[str], typer.Argument(help="MODULE.CONSTANT=VALUE, with the module's path in netbake.")],
    model: Annotated[list[str] | None, typer.Option(help="A name, a spec or an ONNX file.")] = None,
    target: str = "native",
    threads: int = 1,
) -> None:
    graphs, locate = {}, Driver().locate
    for subject in available(model or [*LARGE, *SMALL]):
        src = subject.path.as_posix()
        graphs[src] = frontend.import_model(src, dims=subject.dims, locate=locate).graph.to_json()
    setup = Setup(str(Target(target)), threads)
    print(f"{processor()}, {target}, {len(graphs)} models\n")
    print("| Setting | Kernels changed | In models | Their time: mean | Least | Most |\n|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory(prefix="netbake-") as folder:
        # Everything is built first, so that nothing else runs while kernels are timed.
        with multiprocessing.get_context("spawn").Pool(initializer=start, initargs=(graphs, setup, folder)) as pool:
            prepared = pool.map(prepare, settings, chunksize=1)
        builder = Builder(setup, Path(folder))
        for setting, (counts, cases) in zip(settings, prepared, strict=True):
            ratios = [time_ratio(builder, programs) for programs in cases] or [1]
            figures = " | ".join(f"{x:.3f}" for x in (statistics.geometric_mean(ratios), min(ratios), max(ratios)))
            print(f"| {setting} | {counts.total()} | {len(counts)} | {figures} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
