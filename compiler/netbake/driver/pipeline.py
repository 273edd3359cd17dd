"""Runs jobs in turn, through the step cache, for callers that have no build system."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from netbake import scopes
from netbake.driver.cache import Result, StepCache, digest
from netbake.driver.fingerprint import fingerprint
from netbake.driver.imports import imported_files
from netbake.driver.jobs import STEPS, Job, fetch_job, files_of, import_job, kernel_jobs, model_jobs, run_job
from netbake.driver.options import Options
from netbake.errors import noting_warnings, warn
from netbake.frontend import Reference
from netbake.store import Blob, touched
from netbake.target.probe import resolve_targets
from netbake.target.toolchain import Toolchain

__all__ = ["Driver", "Options", "Products", "compile_graph", "compile_source"]


class Driver:
    """Serves one build, during which the user's files are taken not to change. `announce` sees each step that runs."""

    def __init__(self, toolchain: Toolchain | None = None, announce: Callable[[Job], None] = lambda job: None) -> None:
        self.toolchain, self.cache, self._announce = toolchain or Toolchain(), StepCache(), announce
        self.read: dict[str, None] = {}  # the user's files, in order
        self.imports = functools.cache(lambda plugins: imported_files(plugins, self.locate))
        self.targets = functools.cache(lambda target: resolve_targets(target, self.toolchain))
        self._content, self._is_extended = functools.cache(_content), scopes.is_extended()

    def run(self, jobs: Iterable[Job], folder: Path) -> None:
        try:
            for job in jobs:
                self.read.update(dict.fromkeys(self._run(self._resolved(job), folder)))
        finally:
            self.cache.keep_within_limit()

    def locate(self, file: Reference) -> Path:
        """Paths are relative to the working directory, and downloads are kept in the cache."""
        if isinstance(file, str):
            return Path(file)
        job, folder = fetch_job(file.url, file.sha256.lower()), self.cache.folder / "downloads"
        if _content(path := touched(folder / job.writes["file"])) != file.sha256.lower():
            self._announce(job)
            run_job(job, folder, self.locate)
            self.cache.note_written(path.stat().st_size)
        return path

    def _resolved(self, job: Job) -> Job:
        settings, target = dict(job.settings), tuple(job.target or ())
        if "target" in settings:
            settings["target"] = self.targets(target)
        if "cc" in settings:
            settings["cc"] = self.toolchain.cc if self.targets(target)[0].split()[0] == "c" else []
        return dataclasses.replace(job, settings=settings)

    def _run(self, job: Job, folder: Path) -> list[str]:
        """Gives the user's files on which the job's results depend."""
        if job.is_idle(folder) or job.step in STEPS["copying"]:
            run_job(job, folder, self.locate)
            return []
        outputs, read = {name: folder / path for name, path in job.writes.items()}, job.named_files()
        # Steps that take plugins would also see what this process has registered or imported, which no key can show.
        is_cached = "plugins" not in job.settings or not self._is_extended
        if plugins := job.settings.get("plugins"):
            imports = self.imports(tuple(plugins))
            read += [file for file in imports.files if self._content(file)]
            is_cached &= not imports.were_loaded
        key = self._key(job, folder, read)
        if is_cached and (result := self.cache.get(key, outputs, self._content)):
            for warning in result.warnings:
                warn(warning)
            return [*result.read]

        def locate(file: Reference) -> Path:
            if isinstance(file, str) and file not in read:  # a download cannot change unless the spec does
                self._content(file)
                read.append(file)
            return self.locate(file)

        self._announce(job)
        with noting_warnings() as warnings:
            run_job(job, folder, locate)
        # Results for a file that changed meanwhile would be kept under the wrong content.
        if is_cached and all(_content(file) == self._content(file) for file in read):
            self.cache.put(key, outputs, self._content, Result(read, warnings))
        return read

    def _key(self, job: Job, folder: Path, named: Iterable[str]) -> str:
        inputs = {path: self.cache.known_content(folder / path) or _content(folder / path) for path in job.inputs()}
        compiler = self._compiler if job.settings.get("cc") else None
        files = {file: self._content(file) for file in named}
        return digest([fingerprint(), job.step, job.settings, job.writes, inputs, files, compiler])

    @functools.cached_property
    def _compiler(self) -> object:
        stamps = [((status := file.stat()).st_size, status.st_mtime_ns) for file in self.toolchain.files()]
        return self.toolchain.identity, stamps


def _content(file: str | Path) -> str | None:
    with contextlib.suppress(OSError, ValueError):
        return Blob.of(Path(file)).sha256 if Path(file).is_file() else None
    return None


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
    driver = driver or Driver()
    driver.run([import_job(Path(src).as_posix(), options)], folder)
    return compile_graph(options, folder, driver)


def compile_graph(options: Options, folder: Path, driver: Driver | None = None) -> Products:
    """The steps after `import`, on the files that it left in `folder`."""
    driver, files = driver or Driver(), files_of(options.name)
    driver.run(model_jobs(options), folder)
    driver.run(jobs := kernel_jobs(options, folder), folder)
    objects = [folder / member for member in jobs[-1].reads["members"]]
    params = folder / files.params if options.params == "external" else None
    return Products(objects, folder / files.archive, folder / files.header, folder / files.report, params)
