"""The steps from a graph to its kernels' objects, and to all else that follows from its plan alone."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from netbake import lowering
from netbake.autoschedule import Goal
from netbake.autoschedule.records import usable_records
from netbake.codegen.backend import back_end, compile_text
from netbake.driver.imported import read_scales
from netbake.files import read_json, replacing, write_json, write_text
from netbake.frontend import Locate
from netbake.graph.ir import Graph
from netbake.lowering import PassContext, fit_to_machine
from netbake.package.entry import describe_entry
from netbake.package.header import write_header
from netbake.package.report import describe
from netbake.package.shells import make_shells
from netbake.passes.codec import from_json, to_json
from netbake.passes.kernels import Kernels
from netbake.passes.optimize import optimize as run_passes
from netbake.plan.budgets import Budgets
from netbake.plan.params import Storage
from netbake.plan.plan import Plan
from netbake.plan.planning import Planner
from netbake.plan.scheduling import replay
from netbake.target import Target
from netbake.target.universal import write_universal


def optimize(graph: Path, kernels: Path, optimize: str, trace: Sequence[str], dump: Path | None = None) -> None:
    with _dumping(dump) as watch:
        model = run_passes(Graph.from_json(read_json(graph)), for_size=optimize == "size", trace=trace, watch=watch)
    write_json(kernels, to_json(model))


def schedule(
    kernels: Path,
    plan: Path,
    name: str,
    target: Sequence[str],
    threads: int,
    optimize: str,
    params: str,
    section: str | None,
    max_arena_bytes: int | None,
    max_param_bytes: int | None,
    tuning: str | None,
    locate: Locate | None = None,
) -> None:
    model, storage = from_json(Kernels, read_json(kernels)), Storage(params, section)
    records = usable_records(locate(tuning), tuning) if tuning and locate else {}
    goal, budgets = Goal(threads, optimize == "size"), Budgets(max_arena_bytes, max_param_bytes)
    planner = Planner(model, name, [*map(Target, target)], goal, storage, budgets)
    write_json(plan, to_json(planner.plan(records)))


def lower(symbol: str, description: str, source: Path, dump: Path | None = None) -> None:
    """Lowers one of the plan's `kernels`. The description is all that it depends on."""
    schedule, target = replay(symbol, description)
    with target, _dumping(dump) as watch, PassContext.current().dumping_to(watch):
        back, module = back_end(target), fit_to_machine(lowering.lower(schedule), target)
        write_text(source, f"{back.COMMENT} {target}\n{back.emit_module(module, target)}")


def codegen(source: Path, kernel: Path, cc: Sequence[str] = ()) -> None:
    """`cc` is the user's C compiler with its flags, here and below. Only the `c` back end runs it."""
    with source.open(encoding="utf-8") as file:
        target = Target(file.readline().partition(" ")[2])
    with replacing(kernel) as path:
        back_end(target).write_object(path, source, target, cc)


def entry(plan: Path, entry: Path, profile: bool, cc: Sequence[str] = ()) -> None:
    model = _read_plan(plan, profile)

    def write(path: Path, part: Plan) -> None:
        text = back_end(part.base_target).emit_entry(describe_entry(part))
        compile_text(path, entry.stem, text, part.base_target, cc)

    with replacing(entry) as path:
        write_universal(path, model.slices, write)


def shells(plan: Path, shells: Path, cc: Sequence[str] = ()) -> None:
    with replacing(shells) as path:
        made = make_shells(_decoded(plan.read_bytes()), cc, scratch=path)
        path.write_bytes(json.dumps(made.to_json()).encode())


def header(plan: Path, scales: Sequence[Path], header: Path, profile: bool) -> None:
    model = _read_plan(plan, profile)
    write_text(header, write_header(model, read_scales(*scales)))


def report(plan: Path, scales: Sequence[Path], objects: Sequence[Path], report: Path, profile: bool) -> None:
    model = _read_plan(plan, profile)
    write_json(report, describe(model, read_scales(*scales), objects), indent=2)


def _read_plan(path: Path, profile: bool) -> Plan:
    return dataclasses.replace(_decoded(path.read_bytes()), profile=profile)


@functools.lru_cache(maxsize=1)
def _decoded(plan: bytes) -> Plan:
    """Four steps read the same plan."""
    return from_json(Plan, json.loads(plan))


@contextlib.contextmanager
def _dumping(path: Path | None) -> Iterator[Callable[[str, object], None] | None]:
    """Gives a function that adds the IR after a pass to `path`. The file is kept if a later pass fails, to show why."""
    parts: list[str] = []
    try:
        yield None if path is None else lambda name, ir: parts.append(f"# after {name}\n{ir}\n\n")
    finally:
        if path is not None:
            write_text(path, "".join(parts))
