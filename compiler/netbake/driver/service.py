"""What the build rules ask of their workers: to say what the jobs are, and to run them."""

from __future__ import annotations

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import netbake
from netbake import frontend
from netbake.driver import jobs
from netbake.driver.imports import imported_files
from netbake.driver.options import Options
from netbake.errors import NetbakeError
from netbake.files import normalized
from netbake.frontend.files import from_json, show, to_json
from netbake.target.linkable import check_linkable
from netbake.target.probe import resolve_targets
from netbake.target.toolchain import Toolchain
from netbake.worker import Json


def identify() -> Json:
    from netbake.driver.fingerprint import fingerprint, installed_files  # slow to load, and seldom asked for

    return {"version": netbake.__version__, "fingerprint": fingerprint(), "files": [*map(str, installed_files())]}


def describe(attributes: Mapping[str, Json], src: str) -> Json:
    """Checks a library's attributes, and gives the jobs that are known before there is a plan."""
    options = Options.from_attributes(attributes)
    early = [jobs.import_job(src, options), *jobs.model_jobs(options)]
    return {
        "files": jobs.files_of(options.name)._asdict(),
        "jobs": [*map(dataclasses.asdict, [*early, jobs.report_job(options), jobs.archive_job(options, {})])],
        "target": options.target,
        "threads": options.threads,
    }


def kernel_jobs(attributes: Mapping[str, Json], folder: str) -> Json:
    return [*map(dataclasses.asdict, jobs.kernel_jobs(Options.from_attributes(attributes), Path(folder)))]


def test_job(attributes: Mapping[str, Json], **arguments: Json) -> Json:
    return dataclasses.asdict(jobs.test_job(Options.from_attributes(attributes), **arguments))


def benchmark_job(attributes: Mapping[str, Json], program: str) -> Json:
    return dataclasses.asdict(jobs.benchmark_job(Options.from_attributes(attributes), program))


def runtime_job() -> Json:
    return dataclasses.asdict(jobs.runtime_sources_job())


def runtime_archive_job(archive: str) -> Json:
    return dataclasses.asdict(jobs.runtime_archive_job(archive))


def references(file: Json, role: str, path: str) -> Json:
    """What a file names, each with its role and, if it is a download, the job that fetches it."""
    if role == "request":
        found = jobs.requested_files(Path(path))
    else:
        found = frontend.references(from_json(file), role, lambda _: Path(path))
    return [
        [named, its_role, None]
        if isinstance(named, str)
        else [to_json(named), its_role, dataclasses.asdict(jobs.fetch_job(named.url, named.sha256.lower()))]
        for named, its_role in found
    ]


def modules(plugins: Mapping[str, str]) -> Json:
    """The files that plugins import. Each is given by its name and its real path."""
    return {"files": imported_files([*plugins], lambda name: Path(plugins[str(name)])).files}


def targets(target: Sequence[str] | None, cc: Sequence[str], path: str) -> Json:
    with _searching(path):
        return resolve_targets(target, Toolchain(cc))


def compiler(cc: Sequence[str], path: str) -> Json:
    with _searching(path):
        found = Toolchain(cc)
        return {"needs_pic": found.needs_pic, "has_pthreads": found.has_pthreads, "identity": found.identity}


def linkable(target: Sequence[str], cc: Sequence[str], path: str) -> Json:
    with _searching(path):
        check_linkable(target, Toolchain(cc))
    return True


def run(job: Json, folder: str, located: Sequence[tuple[Json, str]], path: str) -> None:
    """`located` has the real path of each file that the job may reach."""
    paths = {from_json(file): Path(real) for file, real in located}

    def locate(file: frontend.Reference) -> Path:
        # The rules know a file by its normalised path. Workers run in the top folder, where such paths start.
        if (file := normalized(file) if isinstance(file, str) else file) not in paths:
            raise NetbakeError(f'"{show(file)}" was not among the files that the build found for this step')
        return paths[file]

    with _searching(path):
        jobs.run_job(jobs.Job(**job), Path(folder), locate)


@contextlib.contextmanager
def _searching(path: str) -> Iterator[None]:
    """Programs are found where the build's own commands find them."""
    before, os.environ["PATH"] = os.environ.get("PATH", os.defpath), path
    try:
        yield
    finally:
        os.environ["PATH"] = before
