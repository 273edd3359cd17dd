"""The compiler's steps. Each is a pure, deterministic function from files to files.

The build rules, the command line and `netbake.compile` all call these. A step loads only the libraries that it needs.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from netbake.steps.files import replacing, write_json, write_text

if TYPE_CHECKING:
    from netbake.frontend import Locate


def import_model(src: str, dims: Mapping[str, int], locate: Locate, graph: Path, weights: Path, places: Path) -> None:
    """Parts a model into structure, weight values and source locations, so that each can change by itself."""
    from netbake import frontend
    from netbake.steps.weights import write_weights

    model = frontend.import_model(src, dims=dims, locate=locate)
    write_weights(weights, model.weights)
    write_json(places, dict(model.places))
    write_json(graph, model.graph.to_json())


def optimize(graph: Path, for_size: bool, kernels: Path, trace: Sequence[str] = ()) -> None:
    from netbake.graph.ir import Graph
    from netbake.graph.optimize import optimize

    write_json(kernels, optimize(Graph.from_json(_read(graph)), for_size=for_size, trace=trace).to_json())


def schedule(
    kernels: Path,
    name: str,
    targets: Sequence[str],
    threads: int,
    for_size: bool,
    plan: Path,
    params: str = "linked",
    section: str | None = None,
) -> None:
    from netbake.graph.kernels import Kernels
    from netbake.graph.params import Storage
    from netbake.schedule.rules import Goal
    from netbake.steps.planning import make_plan
    from netbake.target import Target

    model, storage = Kernels.from_json(_read(kernels)), Storage(params, section)
    write_json(plan, make_plan(model, name, [*map(Target, targets)], Goal(threads, for_size), storage).to_json())


def lower(symbol: str, description: str, source: Path) -> None:
    """Lowers one of the plan's `kernels`. The description is all that it depends on."""
    from netbake.codegen.backend import back_end
    from netbake.lowering import lower
    from netbake.steps.planning import replay

    schedule, target = replay(symbol, description)
    with target:
        back = back_end(target)
        write_text(source, f"{back.COMMENT} {target}\n{back.spell_module(lower(schedule), target)}")


def codegen(source: Path, kernel: Path, cc: Sequence[str] = ()) -> None:
    """`cc` is the user's C compiler with its flags, here and below. Only the `c` back end runs it."""
    from netbake.codegen.backend import back_end
    from netbake.target import Target

    with source.open(encoding="utf-8") as file:
        target = Target(file.readline().partition(" ")[2])
    with replacing(kernel) as path:
        back_end(target).write_object(path, source, target, cc)


def params(plan: Path, weights: Path, params: Path, cc: Sequence[str] = (), file: Path | None = None) -> None:
    """Writes the object `params`, and also the `file` if the plan's parameters are external."""
    from netbake.codegen.params import write_external, write_linked
    from netbake.graph.plan import Plan
    from netbake.graph.recipe import run_recipe
    from netbake.steps.weights import read_weights

    model, loaders = Plan.from_json(_read(plan)), read_weights(weights)
    values = (p.view.store(run_recipe(p.recipe, lambda name: loaders[name]())) for p in model.params)
    with replacing(params) as path:
        if model.storage.is_external:
            assert file is not None
            with replacing(file) as external:
                write_external(path, external, model, values, cc)
        else:
            write_linked(path, model, values, cc)


def entry(plan: Path, entry: Path, header: Path, report: Path, profile: bool = False, cc: Sequence[str] = ()) -> None:
    from netbake.codegen.backend import back_end, compile_text
    from netbake.codegen.header import write_header
    from netbake.codegen.report import describe
    from netbake.graph.plan import Plan

    model = dataclasses.replace(Plan.from_json(_read(plan)), profile=profile)
    with replacing(entry) as path:
        compile_text(path, entry.stem, back_end(model.base_target).spell_entry(model), model.base_target, cc)
    write_text(header, write_header(model))
    write_json(report, describe(model), indent=2)


def _read(path: Path) -> Any:
    return json.loads(path.read_bytes())
