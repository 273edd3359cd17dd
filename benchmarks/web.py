"""Compares netbake's WebAssembly with onnxruntime-web, under node on one thread: python -m benchmarks.web"""

from __future__ import annotations

import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer
from rich.console import Console

from benchmarks import suite
from benchmarks.downloads import Unavailable
from benchmarks.quantized import forms_of
from benchmarks.speed import TOLERANCE, relative_error
from benchmarks.suite import Subject
from benchmarks.tables import new_table
from benchmarks.timing import processor
from netbake.driver.jobs import runtime_job
from netbake.driver.pipeline import Driver, Options, compile_source
from netbake.files import read_json
from netbake.runtime_files import runtime_folder
from netbake.target.toolchain import Toolchain
from netbake.te import dtypes
from netbake.te.dtypes import Array

MODELS = ("ultraface_rfb320", "mobilenet_v2", "mnist")
INT8_MODELS = ("mobilenet_v2",)
PEER = "onnxruntime-web"
SOURCES = Path(__file__).with_name("node")
CC = ("clang", "--target=wasm32-wasi", "-msimd128")
INT8_TOLERANCE = 0.05  # one rounding that falls the other way spreads through the later layers

console = Console(width=140, highlight=False)


@dataclass(frozen=True)
class Result:
    name: str
    milliseconds: Mapping[str, Sequence[float]]
    error: float
    tolerance: float


def main(
    models: Annotated[list[str] | None, typer.Argument(help="Names of benchmark models, or ONNX files.")] = None,
    rounds: Annotated[int, typer.Option(help="Turns that each contender gets.")] = 30,
    int8: Annotated[bool, typer.Option(help="Time the models' int8 forms, as benchmarks/int8.py has them.")] = False,
) -> None:
    names = models or (INT8_MODELS if int8 else MODELS)
    try:
        subjects = [forms_of(name).int8 if int8 else suite.subject(name) for name in names]
    except Unavailable as error:
        sys.exit(str(error))
    packages = install_peer()
    version = read_json(packages / "node_modules" / PEER / "package.json")["version"]
    console.print(f"{processor()}, node {execute('node', '--version').strip()}, {PEER} {version}")
    results = [race(model, packages, rounds) for model in subjects]
    summarize(results)
    if wrong := [result.name for result in results if not result.error <= result.tolerance]:
        sys.exit(f"outputs differ from {PEER}'s: {', '.join(wrong)}")


def execute(*command: str | Path, folder: Path | None = None) -> str:
    if shutil.which(command[0]) is None:
        sys.exit(f"this benchmark needs the program {command[0]}")
    if (done := subprocess.run(command, cwd=folder, capture_output=True, text=True)).returncode:
        sys.exit(f"{shlex.join(map(str, command))} failed:\n{done.stderr}")
    return done.stdout


def install_peer() -> Path:
    (folder := suite.WORK / "node").mkdir(parents=True, exist_ok=True)
    shutil.copy(SOURCES / "package.json", folder)
    execute("npm", "install", "--ignore-scripts", "--no-audit", "--prefer-offline", folder=folder)
    return folder


def build(model: Subject, folder: Path) -> dict[str, Any]:
    """Writes net.wasm, and returns the report."""
    options = Options.from_attributes({"name": "net", "dims": model.dims})
    driver, runtime = Driver(Toolchain([*CC, "-O2"])), runtime_job()
    products = compile_source(model.path, options, folder, driver)
    driver.run([runtime], folder)
    inputs = [SOURCES / "module.c", products.archive, folder / runtime.writes["library"]]
    includes = [f"-I{runtime_folder() / 'include'}", f"-I{folder}"]
    # With -O2, clang would also run wasm-opt, but only on the machines that have it.
    execute(*CC, "-mexec-model=reactor", *includes, *inputs, "-o", folder / "net.wasm")
    report: dict[str, Any] = read_json(products.report)
    return report


def race(model: Subject, packages: Path, rounds: int) -> Result:
    with tempfile.TemporaryDirectory() as work:
        report = build(model, folder := Path(work))
        for number, array in enumerate(model.inputs(report["inputs"]).values()):
            array.tofile(folder / f"input{number}")
        execute("node", SOURCES / "race.mjs", model.path.resolve(), str(rounds), packages, folder=folder)
        milliseconds = read_json(folder / "times.json")
        error = relative_error(*(read_outputs(folder / name, report["outputs"]) for name in ("netbake", PEER)))
    has_integers = any(kernel["algorithm"].startswith("integer") for kernel in report["kernels"])
    name = model.path.parent.name if model.name == "model" else model.name
    return Result(name, milliseconds, error, INT8_TOLERANCE if has_integers else TOLERANCE)


def read_outputs(stem: Path, tensors: Sequence[Mapping[str, Any]]) -> dict[str, Array]:
    return {
        tensor["name"]: np.fromfile(f"{stem}{number}", dtypes.to_numpy(tensor["dtype"])).reshape(tensor["shape"])
        for number, tensor in enumerate(tensors)
    }


def summarize(results: Sequence[Result]) -> None:
    """Times are medians. The best calls say more on a busy machine."""
    table = new_table("Model", "netbake, ms", f"{PEER}, ms", "Speed-up", "Of the best calls", "Error")
    for result in results:
        own, peer = result.milliseconds["netbake"], result.milliseconds[PEER]
        times = (f"{statistics.median(calls):.3g}" for calls in (own, peer))
        speed_ups = (f"{pick(peer) / pick(own):.2f}" for pick in (statistics.median, min))
        table.add_row(result.name, *times, *speed_ups, f"{result.error:.0e}")
    console.print(table)


if __name__ == "__main__":
    typer.run(main)
