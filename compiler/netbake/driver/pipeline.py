"""Runs every job in turn, for callers that have no build system."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from netbake import frontend
from netbake.driver.jobs import Job, files_of, import_job, kernel_jobs, model_jobs, run_job
from netbake.driver.options import Options
from netbake.target.probe import resolve_targets

__all__ = ["Driver", "Options", "Products", "compile_graph", "compile_source", "locate"]


def locate(reference: frontend.Reference) -> Path:
    """Paths are relative to the working directory, and downloads are kept in the user's cache."""
    if not isinstance(reference, frontend.Download):
        return Path(reference)
    path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "netbake", "downloads", reference.sha256)
    if not path.exists():
        frontend.fetch(reference, path)
    return path


@dataclass(frozen=True)
class Driver:
    """`cc` is the user's C compiler with its flags; empty means $CC and $CFLAGS. `announce` sees each job start."""

    cc: Sequence[str] = ()
    locate: frontend.Locate = locate
    announce: Callable[[Job], None] = lambda job: None

    def run(self, jobs: Iterable[Job], folder: Path) -> None:
        for job in jobs:
            settings = dict(job.settings)
            if "target" in settings:
                settings["target"] = resolve_targets(settings["target"], self.cc)
            if "cc" in settings:
                settings["cc"] = self.cc
            self.announce(job)
            run_job(dataclasses.replace(job, settings=settings), folder, self.locate)


@dataclass(frozen=True)
class Products:
    objects: list[Path]
    archive: Path
    header: Path
    report: Path
    params: Path | None  # the file of external parameters


def compile_source(
    src: str | os.PathLike[str], options: Options, folder: Path, driver: Driver | None = None
) -> Products:
    """Leaves in `folder` the same files as ModelLibrary does."""
    (driver or Driver()).run([import_job(Path(src).as_posix(), options)], folder)
    return compile_graph(options, folder, driver)


def compile_graph(options: Options, folder: Path, driver: Driver | None = None) -> Products:
    """The steps after `import`, on the files that it left in `folder`."""
    driver, files = driver or Driver(), files_of(options.name)
    driver.run(model_jobs(options), folder)
    driver.run(jobs := kernel_jobs(options, folder), folder)
    objects = [folder / member for member in jobs[-1].reads["members"]]
    params = folder / files.params if options.params == "external" else None
    return Products(objects, folder / files.archive, folder / files.header, folder / files.report, params)
