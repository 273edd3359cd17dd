"""The compiler's steps. Each is a pure, deterministic function from files to files.

The build rules, the command line and `netbake.compile` all call these.
`jobs` says which files each is given, and `options` which attributes: both go by the names of the parameters here.
"""

from __future__ import annotations

import contextlib
import dataclasses
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from netbake import frontend, lowering
from netbake.autoschedule import Goal
from netbake.autoschedule.records import usable_records
from netbake.codegen.backend import back_end, compile_text
from netbake.driver.imported import read_request, read_scales, weights_of, write_model
from netbake.driver.weights import read_weights, write_weights
from netbake.errors import blame
from netbake.files import read_json, replacing, write_json, write_text
from netbake.frontend import Locate
from netbake.frontend.files import find
from netbake.graph.ir import Graph
from netbake.lowering import PassContext, fit_to_machine
from netbake.package.archive import write_archive
from netbake.package.entry import describe_entry
from netbake.package.header import write_header
from netbake.package.params import write_external, write_linked
from netbake.package.report import describe
from netbake.passes.codec import from_json, to_json
from netbake.passes.kernels import Kernels
from netbake.passes.optimize import optimize as run_passes
from netbake.passes.recipe import stored_slabs
from netbake.plan.budgets import Budgets
from netbake.plan.params import Storage
from netbake.plan.plan import Plan
from netbake.plan.planning import Planner
from netbake.plan.scheduling import replay
from netbake.runtime_files import functions_of, runtime_folder, runtime_sources
from netbake.target import Target
from netbake.target.toolchain import Toolchain
from netbake.target.universal import write_universal
from netbake.verify.cases import evaluated_cases, read_cases
from netbake.verify.programs import Subject, emit_benchmark, emit_test
from netbake.verify.rounding import rounding_slack


def fetch(url: str, sha256: str, file: Path) -> None:
    frontend.fetch(frontend.Download(url, sha256), file)


def import_model(
    src: str,
    dims: Mapping[str, int | str],
    quantize: Mapping[str, Any],
    locate: Locate,
    graph: Path,
    weights: Path,
    places: Path,
    scales: Path,
    quantization: Path,
) -> None:
    """Parts a model into structure, weight values and source locations, so that each can change by itself."""
    model, asked = frontend.import_with_quantization(src, dims=dims, quantize=quantize, locate=locate)
    write_model(model, asked, graph, weights, places, scales, quantization)


def calibrate(
    quantization: Path, weights: Path, samples: str | None, locate: Locate, calibrated: Path, scales: Path
) -> None:
    """Writes the weights that quantisation adds. `samples` is the attribute's file, in place of the spec's."""
    request = read_request(quantization)
    assert request is not None
    new_weights, chosen = request.calibrate(weights, request.read_samples(samples, locate) or ())
    write_weights(calibrated, new_weights)
    write_json(scales, chosen)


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


def params(plan: Path, weights: Sequence[Path], params: Path, cc: Sequence[str] = (), file: Path | None = None) -> None:
    """Writes the object `params`, and also the `file` if the plan's parameters are external."""
    model, loaders = from_json(Plan, read_json(plan)), read_weights(*weights)

    def write(path: Path, part: Plan) -> None:
        values = (slab for p in part.params for slab in stored_slabs(p.recipe, p.slabs, lambda name: loaders[name]()))
        if part.storage.is_external:
            assert file is not None
            with replacing(file) as external:
                write_external(path, external, part, values, cc)
        else:
            write_linked(path, part, values, cc)

    with replacing(params) as path:
        write_universal(path, model.slices, write)


def entry(plan: Path, entry: Path, profile: bool, cc: Sequence[str] = ()) -> None:
    model = dataclasses.replace(from_json(Plan, read_json(plan)), profile=profile)

    def write(path: Path, part: Plan) -> None:
        text = back_end(part.base_target).emit_entry(describe_entry(part))
        compile_text(path, entry.stem, text, part.base_target, cc)

    with replacing(entry) as path:
        write_universal(path, model.slices, write)


def header(plan: Path, scales: Sequence[Path], header: Path, profile: bool) -> None:
    model = dataclasses.replace(from_json(Plan, read_json(plan)), profile=profile)
    write_text(header, write_header(model, read_scales(*scales)))


def report(plan: Path, scales: Sequence[Path], objects: Sequence[Path], report: Path, profile: bool) -> None:
    model = dataclasses.replace(from_json(Plan, read_json(plan)), profile=profile)
    write_json(report, describe(model, read_scales(*scales), objects), indent=2)


def build_runtime(library: Path, cc: Sequence[str]) -> None:
    """An archive, or a shared library for Python to load. The user's warnings are for their own code."""
    toolchain, is_shared = Toolchain(cc), library.suffix == ".so"
    with tempfile.TemporaryDirectory(prefix="netbake-") as folder:
        members = {}
        for source in runtime_sources():
            toolchain.compile(
                source, output := Path(folder, source.stem + ".o"), "-w", *["-DNETBAKE_EXPORT"] * is_shared
            )
            members[output] = functions_of(source)
        if is_shared:
            with replacing(library) as path:
                toolchain.link(path, "-shared", *members, threads=2)
        else:
            write_archive(library, members)


def compile_harness(source: Path, output: Path, cc: Sequence[str], macros: Mapping[str, object]) -> None:
    """One of our own programs, which may use the runtime's internals."""
    with replacing(output) as path:
        flags = (f"-D{name}={value}" for name, value in macros.items())
        Toolchain(cc).compile(source, path, "-w", f"-I{runtime_folder()}", *flags)


def write_test(
    graph: Path,
    program: Path,
    name: str,
    threads: int,
    params: str,
    rtol: float,
    atol: float,
    data: str | None,
    locate: Locate | None = None,
    weights: Sequence[Path] = (),
    scales: Sequence[Path] = (),
) -> None:
    """It is given either `data` with a way to locate it and the calibrated `scales`, or the weights."""
    model, slack = Graph.from_json(read_json(graph)), {}
    if weights:
        cases = evaluated_cases(model, loaders := weights_of(model, *weights))
        slack = rounding_slack(model, loaders, *cases)
    else:
        assert data is not None and locate is not None
        with blame(place=data):
            cases = read_cases(find(data, locate), model, read_scales(*scales))
    write_text(program, emit_test(Subject(name, threads, params), model, cases, rtol, atol, slack))


def write_benchmark(graph: Path, program: Path, name: str, threads: int, params: str) -> None:
    model = Graph.from_json(read_json(graph))
    write_text(program, emit_benchmark(Subject(name, threads, params), model))


@contextlib.contextmanager
def _dumping(path: Path | None) -> Iterator[Callable[[str, object], None] | None]:
    """Gives a function that adds the IR after a pass to `path`. The file is kept if a later pass fails, to show why."""
    parts: list[str] = []
    try:
        yield None if path is None else lambda name, ir: parts.append(f"# after {name}\n{ir}\n\n")
    finally:
        if path is not None:
            write_text(path, "".join(parts))
