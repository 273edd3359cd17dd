"""The steps that make the runtime, and the programs that test and time a model."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from netbake.driver.imported import read_scales
from netbake.driver.weights import weights_of
from netbake.errors import blame
from netbake.files import read_json, replacing, write_text
from netbake.frontend import Locate
from netbake.frontend.files import find
from netbake.graph.ir import Graph
from netbake.package.archive import write_archive
from netbake.runtime_files import functions_of, runtime_folder, runtime_sources
from netbake.target.toolchain import Toolchain
from netbake.verify.cases import evaluated_cases, read_cases
from netbake.verify.programs import Subject, emit_benchmark, emit_test
from netbake.verify.rounding import rounding_slack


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
