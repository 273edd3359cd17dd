"""A process that answers the build rules' questions and runs their jobs, one line of JSON at a time.

A request is [method, arguments]. A reply has "answer" or "error", and "warnings".
"""

from __future__ import annotations

import contextlib
import dataclasses
import gc
import hashlib
import importlib.metadata
import json
import os
import queue
import sys
import threading
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TextIO, TypeAlias

import netbake
from netbake import frontend
from netbake.driver import jobs
from netbake.driver.options import Options
from netbake.errors import NetbakeError, NetbakeWarning
from netbake.frontend.files import show
from netbake.runtime_files import runtime_folder
from netbake.target.probe import probe, resolve_targets

Json: TypeAlias = Any

_LIBRARIES = ("llvmlite", "ml_dtypes", "numpy", "onnx", "pydantic", "PyYAML", "safetensors")


def identify() -> Json:
    """A fingerprint of this compiler, the same wherever it is installed, and files that change whenever it does."""
    package, runtime = Path(netbake.__file__).resolve().parent, runtime_folder()
    sources = {
        path.relative_to(package).as_posix(): path for path in package.rglob("*") if path.suffix in (".py", ".c")
    }
    sources |= {f"runtime/{path.relative_to(runtime).as_posix()}": path for path in runtime.rglob("*.[ch]")}
    parts = [[name, hashlib.sha256(sources[name].read_bytes()).hexdigest()] for name in sorted(sources)]
    watched = [*sources.values()]
    for name in _LIBRARIES:
        library = importlib.metadata.distribution(name)
        parts.append([name, library.version])
        record = library.read_text("RECORD") or ""
        listed = (line.partition(",")[0] for line in record.splitlines() if ".dist-info/METADATA," in line)
        watched.append(Path(str(library.locate_file(next(listed, "")))))
    return {"version": netbake.__version__, "fingerprint": _digest(parts), "files": [*map(str, watched)]}


def describe(attributes: Mapping[str, Json], src: str) -> Json:
    """Checks a library's attributes, and gives the jobs that are known before there is a plan."""
    options = Options.from_attributes(attributes)
    early = [jobs.import_job(src, options), *jobs.model_jobs(options)]
    return {
        "files": jobs.files_of(options.name)._asdict(),
        "jobs": [*map(dataclasses.asdict, [*early, jobs.archive_job(options, {})])],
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
    return dataclasses.asdict(jobs.runtime_job())


def references(file: Json, role: str, path: str) -> Json:
    """What a file names, each with its role and, if it is a download, the job that fetches it."""
    return [
        [named, its_role, None]
        if isinstance(named, str)
        else [dataclasses.astuple(named), its_role, dataclasses.asdict(jobs.fetch_job(named.url, named.sha256.lower()))]
        for named, its_role in frontend.references(_reference(file), role, lambda _: Path(path))
    ]


def targets(target: Sequence[str] | None, cc: Sequence[str], path: str) -> Json:
    with _searching(path):
        return resolve_targets(target, cc)


def compiler(cc: Sequence[str], path: str) -> Json:
    with _searching(path):
        found = probe(cc)
    return {"is_hosted": found.is_hosted, "identity": _digest([found.machine, sorted(found.macros.items())])}


def run(job: Json, folder: str, located: Sequence[tuple[Json, str]], path: str) -> None:
    """`located` has the real path of each file that the job may reach."""
    paths = {_reference(file): Path(real) for file, real in located}

    def locate(file: frontend.Reference) -> Path:
        if file not in paths:
            raise NetbakeError(f'"{show(file)}" was not among the files that the build found for this step')
        return paths[file]

    with _searching(path):
        jobs.run_job(jobs.Job(**job), Path(folder), locate)


_METHODS = (identify, describe, kernel_jobs, test_job, benchmark_job, runtime_job, references, targets, compiler, run)


def main() -> None:
    gc.set_threshold(500_000)  # the compiler makes many small objects, and few cycles
    # The build decides how many cores to use, and idle BLAS threads spin on the ones that other jobs need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Whatever a plugin or a library prints must stay out of the replies, and it must read no request.
    requests, replies = os.fdopen(os.dup(0), encoding="ascii"), os.fdopen(os.dup(1), "w", encoding="ascii")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    lines: queue.SimpleQueue[str] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, lines), daemon=True).start()
    while True:
        reply = _reply(*json.loads(lines.get()))
        sys.stdout.flush()
        print(json.dumps(reply), file=replies, flush=True)


def _listen(requests: TextIO, lines: queue.SimpleQueue[str]) -> None:
    """Ends the process when the build ends, even within a job: a later build may be writing the same files."""
    for line in requests:
        lines.put(line)
    os._exit(0)


def _reply(method: str, arguments: Mapping[str, Json]) -> Json:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", NetbakeWarning)
        try:
            functions: dict[str, Any] = {function.__name__: function for function in _METHODS}
            reply = {"answer": functions[method](**arguments)}
        except NetbakeError as error:
            reply = {"error": str(error), "has_place": bool(error.place)}
        except OSError as error:
            reply = {"error": f"{error.filename}: {error.strerror}" if error.filename else str(error)}
        except MemoryError:
            reply = {"error": "the compiler ran out of memory"}
        except Exception:
            reply = {"error": f"this is a bug in netbake; please report it with these lines\n{traceback.format_exc()}"}
    return {**reply, "warnings": [*dict.fromkeys(str(w.message) for w in caught if w.category is NetbakeWarning)]}


@contextlib.contextmanager
def _searching(path: str) -> Iterator[None]:
    """Programs are found where the build's own commands find them."""
    before, os.environ["PATH"] = os.environ.get("PATH", os.defpath), path
    try:
        yield
    finally:
        os.environ["PATH"] = before


def _reference(file: Json) -> frontend.Reference:
    return file if isinstance(file, str) else frontend.Download(*file)


def _digest(data: Json) -> str:
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()[:20]
