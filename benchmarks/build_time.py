"""Measures builds against peers that run in the same turns: python -m benchmarks.build_time"""

from __future__ import annotations

import contextlib
import enum
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import venv
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, NamedTuple

import onnx
import typer
from onnx import numpy_helper
from rich import box
from rich.console import Console
from rich.table import Table

from benchmarks import synthetic
from benchmarks.processes import Cost, measure
from benchmarks.suite import ROOT, subject
from benchmarks.timing import processor

SCONS = (sys.executable, "-m", "SCons", "-Q", "-j1")
IREE = ROOT / "build" / "iree"
IREE_FLAGS = (
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
)
GOALS = {"resnet18": (0.3, 0.12), "mobilenet_v2": (0.18, None)}  # of IREE's time, cold and retrained
SCONSTRUCT = """\
import netbake

env = Environment(tools=["default", netbake.tool])
env.ModelLibrary(name="model", src="{src}", target={target!r})
"""

console = Console(width=160, highlight=False, markup=False)


class Part(enum.StrEnum):
    COLD = "cold"
    NO_OP = "no-op"
    MEMORY = "memory"
    DEPTH = "depth"


class Row(NamedTuple):
    """`limit` is the most that `ours / theirs` may be, if there is a goal."""

    what: str
    ours: float
    peer: str
    theirs: float
    unit: str
    limit: float | None = None


@dataclass
class Bench:
    """Processes run as a user's do, with their bytecode cached."""

    folder: Path
    rounds: int
    environment: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        self.environment = {**os.environ, "PYTHONPYCACHEPREFIX": str(self.folder / "bytecode")}
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)

    @contextlib.contextmanager
    def sources(self, write: Callable[[Path], str], target: str | None = "native") -> Iterator[Path]:
        """A project for the model that `write` puts in its folder."""
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            Path(folder, "SConstruct").write_text(SCONSTRUCT.format(src=write(Path(folder)), target=target))
            yield Path(folder)

    def run(self, command: Sequence[str | Path], folder: Path) -> Cost:
        return measure(command, folder, self.environment)

    def cold(self, sources: Path, *commands: Sequence[str | Path]) -> Cost:
        """Runs the commands, or else SCons, in a fresh copy of the sources."""
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            shutil.copytree(sources, folder, dirs_exist_ok=True)
            seconds, cpu_seconds, peaks = zip(*(self.run(c, Path(folder)) for c in commands or [SCONS]), strict=True)
        return Cost(sum(seconds), sum(cpu_seconds), max(peaks))

    def warm_up(self, *commands: Sequence[str | Path]) -> None:
        """Fills the bytecode cache, with the modules that read either kind of source."""
        for write in [synthetic.residual, *([] if commands else [synthetic.repeated])]:
            with self.sources(partial(write, layers=4)) as sources:
                self.cold(sources, *commands)


def in_turns(rounds: int, *contenders: Callable[[], Cost]) -> list[Cost]:
    """The medians of each."""
    turns = [[run() for run in contenders] for _ in range(rounds)]
    return [Cost(*map(statistics.median, zip(*costs, strict=True))) for costs in zip(*turns, strict=True)]


def cold_builds(bench: Bench, models: Sequence[str]) -> Iterator[Row]:
    """IREE may use every core. Neither side builds its runtime."""
    programs = install_iree()
    iree: Sequence[Sequence[str | Path]] = (
        [programs / "iree-import-onnx", "model.onnx", "-o", "model.mlir"],
        [programs / "iree-compile", "model.mlir", *IREE_FLAGS, "-o", "model.vmfb"],
    )

    def retrain(folder: Path, models: Iterator[bytes]) -> Cost:
        (folder / "model.onnx").write_bytes(next(models))
        return bench.run(SCONS, folder)

    bench.warm_up(*iree)
    for model in map(subject, models):
        with bench.sources(partial(copy_model, model.path)) as sources:
            built = Path(shutil.copytree(sources, bench.folder / model.name))
            bench.run(SCONS, built)
            cold, peer = partial(bench.cold, sources), partial(bench.cold, sources, *iree)
            ours, again, theirs = in_turns(bench.rounds, cold, partial(retrain, built, retrainings(model.path)), peer)
        cold_goal, retrained_goal = GOALS.get(model.name, (None, None))
        yield from times(f"{model.name}, cold", ours, "IREE", theirs, cold_goal)
        yield from times(f"{model.name}, retrained", again, "IREE", theirs, retrained_goal)


def no_op_builds(bench: Bench, models: Sequence[str]) -> Iterator[Row]:
    (plain := bench.folder / "plain").mkdir()
    (plain / "SConstruct").write_text('Environment().Program("main.c")\n')
    (plain / "main.c").write_text("int main(void) { return 0; }\n")
    for model in map(subject, models):
        with bench.sources(partial(copy_model, model.path)) as sources:
            builds = [partial(bench.run, SCONS, folder) for folder in (sources, plain)]
            in_turns(1, *builds)
            ours, theirs = in_turns(5 * bench.rounds, *builds)
        yield from times(f"{model.name}, no-op", ours, "one C file", theirs, limit=2)


def large_builds(bench: Bench, megabytes: int, models: Sequence[str]) -> Iterator[Row]:
    for kind, write in {".onnx": synthetic.large_onnx, ".safetensors": synthetic.large_safetensors}.items():
        with bench.sources(partial(write, megabytes=megabytes, tensors=3)) as sources:
            size, cost = (sources / f"model{kind}").stat().st_size, bench.run(SCONS, sources)
        yield Row(f"three tensors in {kind}, memory", cost.peak_bytes / 1e6, "the file", size / 1e6, "MB", limit=3)
    # A narrow layer's build stands for the interpreter and its libraries.
    with bench.sources(partial(synthetic.wide_convolution, channels=32), target=None) as sources:
        least = bench.run(SCONS, sources).peak_bytes
    writers = {"one Winograd layer": partial(synthetic.wide_convolution, channels=1536)}
    writers |= {model.name: partial(copy_model, model.path) for model in map(subject, models)}
    for name, write_model in writers.items():
        with bench.sources(write_model, target=None) as sources:
            size, extra = (sources / "model.onnx").stat().st_size, bench.run(SCONS, sources).peak_bytes - least
        yield Row(f"{name}, all levels, extra memory", extra / 1e6, "the file", size / 1e6, "MB", limit=3)


def deep_builds(bench: Bench, layers: int) -> Iterator[Row]:
    """Linear growth keeps the ratio at 10 or less. The start-up that both builds pay takes it lower."""
    for write in (synthetic.repeated, synthetic.residual, synthetic.distinct):
        with (
            bench.sources(partial(write, layers=layers)) as deep,
            bench.sources(partial(write, layers=layers // 10)) as shallow,
        ):
            ours, theirs = in_turns(1, partial(bench.cold, deep), partial(bench.cold, shallow))
        what, peer = f"{layers:,} layers, {write.__name__}", f"{layers // 10:,} layers"
        yield from times(what, ours, peer, theirs, limit=10)
        yield Row(f"{what}, memory", ours.peak_bytes / 1e6, peer, theirs.peak_bytes / 1e6, "MB", limit=10)


def times(what: str, ours: Cost, peer: str, theirs: Cost, limit: float | None) -> Iterator[Row]:
    yield Row(f"{what}, time", ours.seconds, peer, theirs.seconds, "s", limit)
    yield Row(f"{what}, CPU time", ours.cpu_seconds, peer, theirs.cpu_seconds, "s")


def retrainings(path: Path) -> Iterator[bytes]:
    """The model, with other values in all its float weights each time. Scalars may be structure, so they stay."""
    model = onnx.load(path)
    while True:
        for tensor in model.graph.initializer:
            if tensor.data_type == onnx.TensorProto.FLOAT and tensor.dims:
                tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor) * 0.99, tensor.name))
        yield model.SerializeToString()


def copy_model(path: Path, folder: Path) -> str:
    return shutil.copyfile(path, folder / "model.onnx").name


def install_iree() -> Path:
    """The folder of its programs. It has an environment of its own, so that it cannot change ours."""
    pins, installed = Path(__file__).with_name("iree-requirements.txt"), IREE / "requirements.txt"
    if not installed.exists() or installed.read_bytes() != pins.read_bytes():
        venv.create(IREE, clear=True, symlinks=True, with_pip=True)
        subprocess.run([IREE / "bin" / "python", "-m", "pip", "install", "--quiet", "-r", pins], check=True)
        shutil.copyfile(pins, installed)
    return IREE / "bin"


def main(
    parts: Annotated[list[Part] | None, typer.Argument(help="What to measure. The default is all of it.")] = None,
    model: Annotated[list[str] | None, typer.Option(help="A name or an ONNX file, for all but depth.")] = None,
    rounds: Annotated[int, typer.Option(help="Turns for each cold build. No-ops get five times as many.")] = 3,
    megabytes: Annotated[int, typer.Option(help="The size of the large models.")] = 500,
    layers: Annotated[int, typer.Option(help="The depth of the deep models.")] = 2000,
) -> None:
    models = model or ["resnet18", "mobilenet_v2"]
    console.print(f"{processor()}, {os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}")
    with tempfile.TemporaryDirectory(prefix="netbake-") as folder:
        bench = Bench(Path(folder), rounds)
        bench.warm_up()
        measurements = {
            Part.COLD: cold_builds(bench, models),
            Part.NO_OP: no_op_builds(bench, models),
            Part.MEMORY: large_builds(bench, megabytes, models),
            Part.DEPTH: deep_builds(bench, layers),
        }
        rows = [row for part in dict.fromkeys(parts or Part) for row in measurements[part]]
    summarize(rows)
    if missed := [row.what for row in rows if row.limit is not None and row.ours > row.limit * row.theirs]:
        sys.exit(f"past the goal: {'; '.join(missed)}")


def summarize(rows: Sequence[Row]) -> None:
    table = Table(box=box.MARKDOWN)
    for heading in ("Build", "netbake", "Against", "Its figure", "Ratio", "Goal"):
        table.add_column(heading, justify="left" if heading in ("Build", "Against") else "right")
    for what, ours, peer, theirs, unit, limit in rows:
        figures = [f"{figure:,.{2 if unit == 's' else 0}f} {unit}" for figure in (ours, theirs)]
        table.add_row(what, figures[0], peer, figures[1], f"{ours / theirs:.2f}", f"≤ {limit}" if limit else "")
    console.print(table)


if __name__ == "__main__":
    typer.run(main)
