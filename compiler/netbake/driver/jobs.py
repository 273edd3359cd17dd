"""Says which steps make a model, and which files each one reads and writes. Every driver runs these same jobs.

A step is a pure, deterministic function from files to files. This module says which files it is given, and `options`
which attributes: both go by the names of its parameters.
"""

from __future__ import annotations

import dataclasses
import hashlib
import importlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from netbake.codegen.names import SUFFIXES, params_symbol
from netbake.driver.options import Options
from netbake.driver.plugins import plugged_in
from netbake.errors import NetbakeError
from netbake.files import read_json, write_text
from netbake.frontend.files import Download, Locate, Reference, Role, from_json, show
from netbake.runtime_files import functions_of, runtime_folder, runtime_sources

# The steps that each module of this package has. A build loads only the modules whose steps it runs.
STEPS = {
    "importing": ("fetch", "import_model", "calibrate"),
    "steps": ("optimize", "schedule", "lower", "codegen", "entry", "shells", "header", "report"),
    "packing": ("params",),
    "programs": ("build_runtime", "compile_harness", "write_test", "write_benchmark"),
    "copying": ("archive", "copy_runtime"),
}


@dataclass(frozen=True)
class Job:
    """A call of a step. The three tables hold its arguments by name.

    What a job writes follows from its step, its settings and the content of what it reads, and from nothing else.
    Paths are relative to the folder of the library. The driver resolves the setting "target", and fills in "cc" if
    `target` turns out to be of the kind `c`.
    """

    step: str
    message: str
    reads: Mapping[str, str | Sequence[str]]
    writes: Mapping[str, str]
    settings: Mapping[str, Any] = field(default_factory=dict)
    roles: Mapping[str, str] = field(default_factory=dict)  # of the settings that name the user's files
    model: str = ""
    target: Sequence[str] | None = ("c",)
    layer: str = ""  # to blame for errors
    request: str = ""  # a file that it reads, and that may name the user's files. If it is empty, so are the results

    def is_idle(self, folder: Path) -> bool:
        """Whether nothing is asked of it. It then prints nothing."""
        return bool(self.request) and not ((path := folder / self.request).exists() and path.stat().st_size)

    def inputs(self) -> list[str]:
        return _flattened(self.reads.values())

    def named_files(self) -> list[str]:
        return _flattened(self.settings[key] for key in self.roles)


class Files(NamedTuple):
    """Where a model's files go. The folder `objects` holds those that are not known until there is a plan."""

    archive: str
    header: str
    report: str
    params: str
    folder: str
    graph: str
    weights: str
    places: str
    scales: str
    quantization: str
    calibrated: str
    calibrated_scales: str
    kernels: str
    plan: str
    entry_object: str
    shells: str
    params_object: str
    objects: str


def files_of(name: str) -> Files:
    folder = f"{name}.netbake"
    imported = ("graph.json", "weights.bin", "places.json", "scales.json", "quantization.json")
    calibrated = ("calibrated.bin", "calibrated_scales.json")
    inner = (*imported, *calibrated, "kernels.json", "plan.json", "entry.o", "shells.json", "params.o", "kernels")
    public = (f"lib{name}.a", f"{folder}.h", f"{folder}.json", f"{folder}.params")
    return Files(*public, folder, *(f"{folder}/{file}" for file in inner))


def import_job(src: str, options: Options) -> Job:
    name, files = options.name, files_of(options.name)
    writes = {
        "graph": files.graph,
        "weights": files.weights,
        "places": files.places,
        "scales": files.scales,
        "quantization": files.quantization,
    }
    # The samples' path may differ from one checkout to another.
    quantize = {**options.quantize, **({"calibration": "given"} if options.samples else {})}
    job = _job(options, "import_model", f"netbake import {name}", {}, writes, src=src, quantize=quantize)
    return dataclasses.replace(job, roles={"src": "source", **job.roles})


def calibrate_job(options: Options) -> Job:
    """Every model has one, since the build rules must declare it before they can read the spec."""
    files, message = files_of(options.name), f"netbake calibrate {options.name}"
    reads = {"quantization": files.quantization, "weights": files.weights}
    writes = {"calibrated": files.calibrated, "scales": files.calibrated_scales}
    job = _job(options, "calibrate", message, reads, writes, samples=options.samples)
    roles = {**job.roles, **({"samples": "data"} if options.samples else {})}
    return dataclasses.replace(job, roles=roles, request=files.quantization)


def requested_files(request: Path) -> list[tuple[Reference, Role]]:
    """The user's files that a job's request names."""
    samples = read_json(request)["samples"] if request.stat().st_size else None
    return [] if samples is None else [(from_json(samples), "data")]


def model_jobs(options: Options) -> list[Job]:
    """From the imported graph to everything but the kernels, the report and the archive."""
    name, files = options.name, files_of(options.name)
    optimized = {"kernels": files.kernels, **({"dump": f"{files.folder}/passes.txt"} if options.dump else {})}
    stored = {"params": files.params_object, **({"file": files.params} if options.params == "external" else {})}
    plan, weights = {"plan": files.plan}, {"weights": [files.weights, files.calibrated]}
    scales, shells = {"scales": [files.scales, files.calibrated_scales]}, {"shells": files.shells}
    return [
        _job(options, "optimize", f"netbake optimize {name}", {"graph": files.graph}, optimized),
        _job(options, "schedule", f"netbake schedule {name}", {"kernels": files.kernels}, plan),
        calibrate_job(options),
        _job(options, "shells", "", plan, shells, cc=None),
        _job(options, "params", f"netbake params {name}", {**plan, **shells, **weights}, stored),
        _job(options, "entry", f"netbake entry {name}", plan, {"entry": files.entry_object}, cc=None),
        _job(options, "header", "", {**plan, **scales}, {"header": files.header}),
    ]


def kernel_jobs(options: Options, folder: Path) -> list[Job]:
    """From the plan, which must be in `folder`, to the kernels' objects, then the report, and last the archive."""
    name, files = options.name, files_of(options.name)
    plan = read_json(folder / files.plan)
    layers = {s: work[0] for variant in plan["variants"] for s, work in zip(variant[1], plan["work"], strict=True)}
    entries = ("model", "run", "reset", *["seed"] * plan["is_random"], *["profile"] * options.profile)
    jobs, members = [], {files.entry_object: [f"{name}_{entry}" for entry in entries]}
    for symbol, description in plan["kernels"].items():
        jobs += compile_jobs(options, symbol, description, plan["variants"][0][0], next(iter(layers[symbol]), ""))
        members[jobs[-1].writes["kernel"]] = [symbol]
    report = report_job(options, [*members])
    members[files.params_object] = [params_symbol(name)]  # last, since the index cannot point past 4 GiB
    return [*jobs, report, archive_job(options, members)]


def compile_jobs(options: Options, symbol: str, description: str, target: str, layer: str = "") -> list[Job]:
    """One kernel depends on its own description, and not on the rest of the plan, in which `lower` looks that up."""
    stem = f"{files_of(options.name).objects}/{symbol}"
    source = {"source": stem + SUFFIXES[target.split()[0]]}
    lowered = {**source, **({"dump": f"{stem}.txt"} if options.dump else {})}
    own = {"symbol": symbol, "description": _digest(description)}
    lower = _job(options, "lower", f"netbake lower {symbol}", {}, lowered, **own)
    codegen = _job(options, "codegen", f"netbake codegen {symbol}", source, {"kernel": f"{stem}.o"}, cc=None)
    return [dataclasses.replace(job, layer=layer) for job in (lower, codegen)]


def report_job(options: Options, objects: Sequence[str] = ()) -> Job:
    """`objects` are the entry's and then the kernels'. Without them the report has no sizes of code and stack."""
    files = files_of(options.name)
    reads = {"plan": files.plan, "scales": [files.scales, files.calibrated_scales], "objects": objects}
    return _job(options, "report", "", reads, {"report": files.report})


def archive_job(options: Options, members: Mapping[str, Sequence[str]]) -> Job:
    """`members` has the symbols that each object defines."""
    archive = files_of(options.name).archive
    return _job(options, "archive", "", {"members": [*members]}, {"archive": archive}, symbols=[*members.values()])


def test_job(options: Options, data: str | None, rtol: object, atol: object, program: str) -> Job:
    for key, value in {"rtol": rtol, "atol": atol}.items():
        if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < math.inf:
            raise NetbakeError(f"{key} must be a number from 0 up, not {value!r}")
    files = files_of(options.name)
    # Retraining does not change a program whose answers come from the data.
    values = {"weights": [files.weights, files.calibrated]} if data is None else {"scales": [files.calibrated_scales]}
    reads = {"graph": files.graph, **values}
    job = _job(
        options, "write_test", "", reads, {"program": program}, name=options.name, data=data, rtol=rtol, atol=atol
    )
    return dataclasses.replace(job, roles={**job.roles, **({} if data is None else {"data": "data"})})


def benchmark_job(options: Options, program: str) -> Job:
    reads = {"graph": files_of(options.name).graph}
    return _job(options, "write_benchmark", "", reads, {"program": program}, name=options.name)


def fetch_job(url: str, sha256: str) -> Job:
    message = f"netbake fetch {show(Download(url, sha256))}"
    return Job("fetch", message, {}, {"file": sha256}, {"url": url, "sha256": sha256})


def runtime_job(library: str = "libnetbake.a") -> Job:
    return Job("build_runtime", "", {}, {"library": library}, {"cc": None})


def runtime_sources_job() -> Job:
    """For the build rules to compile. With a copy, the path of this installation enters no command."""
    folder = runtime_folder()
    names = sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*.[ch]"))
    return Job("copy_runtime", "", {}, {name: name for name in names})


def runtime_archive_job(archive: str) -> Job:
    """Of the objects that the build rules have compiled from those sources, which lie beside it."""
    objects = [Path(archive).with_name(f"{source.stem}.o").as_posix() for source in runtime_sources()]
    symbols = [*map(functions_of, runtime_sources())]
    return Job("archive", "", {"members": objects}, {"archive": archive}, {"symbols": symbols})


def run_job(job: Job, folder: Path, locate: Locate) -> None:
    if job.is_idle(folder):
        for path in job.writes.values():
            write_text(folder / path, "")
        return

    reads_users_files = job.request or job.roles.keys() - {"plugins"}
    arguments: dict[str, Any] = {**job.settings, **({"locate": locate} if reads_users_files else {})}
    for key, paths in {**job.reads, **job.writes}.items():
        arguments[key] = folder / paths if isinstance(paths, str) else [folder / path for path in paths]
    files = files_of(job.model)
    if "description" in arguments:
        arguments["description"] = _description(arguments["description"], folder / files.plan)
    try:
        with plugged_in(arguments.pop("plugins", ()), locate):
            _step(job.step)(**arguments)
    except NetbakeError as error:
        error.layer = error.layer or job.layer
        if error.layer and not error.place and (folder / files.places).exists():
            error.place = read_json(folder / files.places).get(error.layer, "")
        raise


def _step(name: str) -> Callable[..., None]:
    [module] = (module for module, names in STEPS.items() if name in names)
    step: Callable[..., None] = getattr(importlib.import_module(f"netbake.driver.{module}"), name)
    return step


def _job(
    options: Options,
    step: str,
    message: str,
    reads: Mapping[str, str | Sequence[str]],
    writes: Mapping[str, str],
    /,
    **settings: Any,
) -> Job:
    settings = {**options.settings(step), **settings}
    return Job(step, message, reads, writes, settings, options.roles(step), options.name, options.target)


def _flattened(values: Iterable[str | Sequence[str]]) -> list[str]:
    return [path for value in values for path in ([value] if isinstance(value, str) else value)]


def _digest(description: str) -> str:
    return hashlib.sha256(description.encode()).hexdigest()


_descriptions: dict[str, str] = {}  # by digest, from the plan that was read last


def _description(digest: str, plan: Path) -> str:
    global _descriptions
    if digest not in (known := _descriptions):
        known = _descriptions = {_digest(text): text for text in read_json(plan)["kernels"].values()}
    return known[digest]
