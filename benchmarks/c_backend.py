"""Measures the C back end against LLVM's, in speed and in build time: python -m benchmarks.c_backend"""

from __future__ import annotations

import os
import sys
import tempfile
import time
from typing import Annotated, NamedTuple
from unittest import mock

import typer
from rich.console import Console

import netbake
from benchmarks import contenders
from benchmarks.speed import relative_error
from benchmarks.suite import SMALL, Subject, available
from benchmarks.tables import new_table
from benchmarks.timing import median_seconds, processor

MODELS = ("resnet18", "mobilenet_v2", "minilm", "minilm_int8", *SMALL[:3])
MAX_ERROR = 1e-4  # of float models; in a quantised one, a last bit can move a value by a whole step

console = Console(width=160, highlight=False, markup=False)


class Build(NamedTuple):
    model: netbake.Model
    seconds: float
    cpu_seconds: float


def main(
    models: Annotated[list[str] | None, typer.Argument(help="Names of the suite, or ONNX files.")] = None,
    cc: Annotated[str, typer.Option(help="The C compiler.")] = "gcc",
    flags: Annotated[list[str] | None, typer.Option(help="CFLAGS for both back ends. Repeat it for several.")] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Turns that each back end gets.")] = 15,
) -> None:
    console.print(f"{processor()}, 1 thread, {cc}, load {os.getloadavg()[0]:.1f}")
    table = new_table("Model", "CFLAGS", "C", "LLVM", "Speed", "Build", "Its CPU time", "Against LLVM's", "Error")
    wrong = []
    for model in available(models or MODELS):
        for cflags in flags or ["-O2", "-O2 -march=native"]:
            console.print(f"{model.name}, {cflags}")
            cells, error = compare(model, {"CC": cc, "CFLAGS": cflags}, rounds)
            table.add_row(model.name, cflags, *cells, f"{error:.0e}")
            if not error <= MAX_ERROR and "int8" not in model.name:
                wrong.append(f"{model.name} with {cflags}")
    console.print(table)
    console.print("Speed is LLVM's time over C's. A build is cold, runs one step at a time, and includes the runtime.")
    console.print(
        "An error is the largest difference from ONNX Runtime with optimisations off, over its largest output."
    )
    if wrong:
        sys.exit(f"wrong results: {'; '.join(wrong)}")


def compare(model: Subject, variables: dict[str, str], rounds: int) -> tuple[list[str], float]:
    """LLVM's target is the default for the same compiler and flags."""
    llvm, c = (build(model, target, variables) for target in (None, "c"))
    inputs = model.inputs(c.model.report["inputs"])
    reference = contenders.onnx_runtime(model, inputs, 1, optimize=False)
    reference.run()
    field = {"c": contenders.in_place(c.model, inputs), "llvm": contenders.in_place(llvm.model, inputs)}
    seconds = median_seconds({name: one.run for name, one in field.items()}, rounds)
    speeds = [*(f"{1e3 * time:.3g} ms" for time in seconds.values()), f"{seconds['llvm'] / seconds['c']:.2f}"]
    builds = [f"{c.seconds:.1f} s", f"{c.cpu_seconds:.1f} s", f"{c.cpu_seconds / llvm.cpu_seconds:.1f}"]
    return speeds + builds, relative_error(field["c"].outputs(), reference.outputs())


def build(model: Subject, target: str | None, variables: dict[str, str]) -> Build:
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, variables, NETBAKE_CACHE=cache):
        start, cpu_start = time.perf_counter(), sum(os.times()[:4])
        compiled = netbake.compile(model.path, dims=model.dims, target=target)
        return Build(compiled, time.perf_counter() - start, sum(os.times()[:4]) - cpu_start)


if __name__ == "__main__":
    typer.run(main)
