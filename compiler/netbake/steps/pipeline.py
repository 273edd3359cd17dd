"""Runs every step in turn, for callers that have no build system."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from netbake import frontend, steps
from netbake.codegen.backend import back_end
from netbake.codegen.names import check_model_name
from netbake.errors import NetbakeError, suggest
from netbake.target import Target


@dataclass(frozen=True, kw_only=True)
class Options:
    """The attributes of ModelLibrary that the steps need."""

    name: str
    target: str | Sequence[str]
    dims: Mapping[str, int] = field(default_factory=dict)
    threads: int = 1
    optimize: str = "speed"
    trace: Sequence[str] = ()
    params: str = "linked"
    section: str | None = None
    profile: bool = False

    def __post_init__(self) -> None:
        check_model_name(self.name)
        if self.optimize not in ("speed", "size"):
            raise NetbakeError(f'unknown optimize="{self.optimize}"', hint=suggest(self.optimize, ["speed", "size"]))
        if type(self.threads) is not int or self.threads < 1:
            raise NetbakeError(f"threads must be a positive integer, not {self.threads!r}")
        if not isinstance(self.trace, list | tuple) or not all(isinstance(name, str) for name in self.trace):
            raise NetbakeError(f'trace must be a list of layer names, such as ["conv*"], not {self.trace!r}')
        if type(self.profile) is not bool:
            raise NetbakeError(f"profile must be True or False, not {self.profile!r}")

    @property
    def targets(self) -> list[str]:
        return [str(target) for target in (self.target if isinstance(self.target, list | tuple) else [self.target])]


@dataclass(frozen=True)
class Products:
    objects: list[Path]
    header: Path
    report: Path
    params: Path | None  # the file of external parameters


def compile_source(src: str | os.PathLike[str], options: Options, folder: Path) -> Products:
    def locate(reference: frontend.Reference) -> Path:
        if not isinstance(reference, frontend.Download):
            return Path(reference)
        if not (path := _downloads() / reference.sha256).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            frontend.fetch(reference, path)
        return path

    files = [folder / name for name in ("graph.json", "weights.bin", "places.json")]
    steps.import_model(Path(src).as_posix(), options.dims, locate, *files)
    try:
        return compile_graph(options, folder)
    except NetbakeError as error:
        error.place = error.place or json.loads(files[2].read_bytes()).get(error.layer, "")
        raise


def compile_graph(options: Options, folder: Path) -> Products:
    """The steps after `import`, on the files that it left in `folder`."""
    for_size, plan = options.optimize == "size", folder / "plan.json"
    steps.optimize(folder / "graph.json", for_size, folder / "kernels.json", options.trace)
    storage = options.params, options.section
    steps.schedule(folder / "kernels.json", options.name, options.targets, options.threads, for_size, plan, *storage)
    objects = [folder / "entry.o", folder / "params.o"]
    header, report, file = (folder / f"{options.name}.netbake.{suffix}" for suffix in ("h", "json", "params"))
    products = Products(objects, header, report, file if options.params == "external" else None)
    steps.entry(plan, objects[0], products.header, products.report, options.profile)
    steps.params(plan, folder / "weights.bin", objects[1], file=products.params)
    for symbol, description in json.loads(plan.read_bytes())["kernels"].items():
        source = folder / "kernels" / f"{symbol}{back_end(Target(options.targets[0])).SUFFIX}"
        objects.append(source.with_suffix(".o"))
        steps.lower(symbol, description, source)
        steps.codegen(source, objects[-1])
    return products


def _downloads() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "netbake", "downloads")
