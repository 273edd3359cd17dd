"""Measures what `netbake tune` gains: python -m benchmarks.tuning [shapes] [naive] [models]"""

from __future__ import annotations

import enum
import functools
import itertools
import math
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import onnx
import typer

import netbake
from benchmarks.suite import LARGE, SMALL, Subject, available
from benchmarks.timing import median_seconds, peak_flops, processor
from netbake.autoschedule.records import read_records
from netbake.driver.pipeline import Options, compile_source

MIN_SPEED_UP, MIN_SHARE_OF_PEAK, MIN_SHARE_OF_DEFAULT = 1.15, 0.85, 0.9
NOISE = 0.02  # between two timings of one model
COPIES = 9
NAIVE_PLUGIN = Path(__file__).with_name("naive_product.py")


class Part(enum.StrEnum):
    SHAPES = "shapes"
    NAIVE = "naive"
    MODELS = "models"


class Layer(NamedTuple):
    """One operator on an input and a constant."""

    op: str
    x: Sequence[int]
    weight: Sequence[int]
    attributes: Mapping[str, Any]

    def write(self, path: Path) -> Subject:
        weight = np.random.default_rng(0).standard_normal(self.weight, np.float32) / math.sqrt(self.weight[0])
        graph = onnx.helper.make_graph(
            [onnx.helper.make_node(self.op, ["x", "w"], ["y"], name="layer", **self.attributes)],
            "layer",
            [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, self.x)],
            [onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
            [onnx.numpy_helper.from_array(weight, "w")],
        )
        onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 21)]), path)
        return Subject(path.stem, path)


def product(rows: int, depth: int, columns: int) -> Layer:
    return Layer("MatMul", (rows, depth), (depth, columns), {})


def convolution(size: int, depth: int, channels: int, kernel: int, stride: int = 1, groups: int = 1) -> Layer:
    attributes = {"pads": [kernel // 2] * 4, "strides": [stride] * 2, "group": groups}
    return Layer("Conv", (1, depth, size, size), (channels, depth // groups, kernel, kernel), attributes)


SHAPES = {
    "product 127 x 251 x 509": product(127, 251, 509),
    "product 97 x 1009 x 101": product(97, 1009, 101),
    "product 4099 x 67 x 19": product(4099, 67, 19),
    "product 10007 x 13 x 5": product(10007, 13, 5),
    "product 3 x 521 x 257": product(3, 521, 257),
    "product 31 x 8191 x 37": product(31, 8191, 37),
    "3x3, 3 to 17 channels, 113 x 113, stride 2": convolution(113, 3, 17, 3, stride=2),
    "3x3, 5 to 7 channels, 61 x 61": convolution(61, 5, 7, 3),
    "3x3, 23 to 29 channels, 37 x 37": convolution(37, 23, 29, 3),
    "3x3, 67 to 131 channels, 13 x 13": convolution(13, 67, 131, 3),
    "1x1, 101 to 43 channels, 29 x 29": convolution(29, 101, 43, 1),
    "5x5 depthwise, 19 channels, 47 x 47": convolution(47, 19, 19, 5, groups=19),
}


def main(
    parts: Annotated[list[Part] | None, typer.Argument(help="The default is all three.")] = None,
    seconds: Annotated[float | None, typer.Option(help="For each search, or 0 to time what was kept.")] = None,
    only: Annotated[str, typer.Option(help="Just the shapes and models whose names hold this.")] = "",
    keep: Annotated[Path | None, typer.Option(help="Keep the tuning files here, and go on from them.")] = None,
) -> None:
    misses = []
    print(f"{processor()}, one thread")
    with tempfile.TemporaryDirectory() as temporary:
        (folder := keep or Path(temporary)).mkdir(parents=True, exist_ok=True)
        if not parts or Part.SHAPES in parts:
            awkward_shapes(folder, 30 if seconds is None else seconds, only)
        if not parts or Part.NAIVE in parts:
            misses += from_naive(folder, 60 if seconds is None else seconds)
        if not parts or Part.MODELS in parts:
            misses += whole_models(folder, 60 if seconds is None else seconds, only)
    if misses:
        sys.exit("\n".join(misses))


def awkward_shapes(folder: Path, seconds: float, only: str) -> None:
    """A shape that meets neither goal has its limit named in docs/performance.md."""
    results, peak = [], 0.0
    for number, (name, layer) in enumerate(SHAPES.items()):
        if only in name:
            file = tune(model := layer.write(folder / f"shape{number}.onnx"), folder, seconds)
            tuned_build = {"tuned": {"tuning": file}} if record_count(file) else {}  # or else it is the same code
            times, flops = kernel_seconds(model, {"default": {}, **tuned_build})
            results.append((name, times[0], times[-1], flops))
            peak = max(peak, peak_flops(), peak_flops())  # like the times, the best that the machine has shown
    heading("Shape", "Default, µs", "Tuned, µs", "Speed-up", f"Of {peak / 1e9:.0f} GFLOP/s", "Meets a goal")
    for name, default, tuned, flops in results:
        gain, share = default / tuned, flops / tuned / peak
        verdict = "yes" if gain >= MIN_SPEED_UP or share > MIN_SHARE_OF_PEAK else "no"
        row(name, f"{default * 1e6:.1f}", f"{tuned * 1e6:.1f}", f"{gain:.2f}", f"{share:.0%}", verdict)


def from_naive(folder: Path, seconds: float) -> list[str]:
    model, plugins = product(512, 512, 512).write(folder / "cube.onnx"), {"plugins": [NAIVE_PLUGIN]}
    tuning = tune(model, folder, seconds, f"--plugins={NAIVE_PLUGIN}")
    builds: dict[str, dict[str, Any]] = {"naive": plugins, "searched": {**plugins, "tuning": tuning}, "default": {}}
    times, flops = kernel_seconds(model, builds)
    heading("Schedule", "Best, ms", "GFLOP/s", "Of the default's speed")
    for name, taken in zip(builds, times, strict=True):
        row(name, f"{taken * 1e3:.2f}", f"{flops / taken / 1e9:.0f}", f"{times[2] / taken:.0%}")
    return ["the search fell short of the default"] if times[2] / times[1] < MIN_SHARE_OF_DEFAULT else []


def whole_models(folder: Path, seconds: float, only: str) -> list[str]:
    heading("Model", "Default, ms", "Tuned, ms", "Speed-up", "Records")
    misses = []
    for model in available(name for name in LARGE + SMALL if only in name):
        tuning = tune(model, folder, seconds)
        default, tuned = (loaded_copies(model, file) for file in (None, tuning))
        inputs = model.inputs(default[0].report["inputs"])
        outputs = tuned[0].run(inputs)
        for name, expected in default[0].run(inputs).items():
            if not np.abs(outputs[name] - expected).max() <= 1e-4 * np.abs(expected).max():
                misses.append(f"{model.name} gives another {name} when tuned")
        copies = itertools.chain.from_iterable(zip(default, tuned, strict=True))
        runs = {str(number): functools.partial(copy.run, inputs) for number, copy in enumerate(copies)}
        times = list(median_seconds(runs, rounds=4).values())
        before, after = statistics.median(times[::2]), statistics.median(times[1::2])
        records = record_count(tuning)
        row(model.name, f"{before * 1e3:.3g}", f"{after * 1e3:.3g}", f"{before / after:.2f}", records)
        if records and after > before * (1 + NOISE):
            misses.append(f"{model.name} is slower when tuned")
    return misses


def loaded_copies(model: Subject, tuning: Path | None) -> list[netbake.Model]:
    """Where its pages happen to lie moves the time of a model that about fills a cache by 10% and more."""
    options = Options.from_attributes({"name": "model", "target": "native", "dims": model.dims, "tuning": tuning})
    with tempfile.TemporaryDirectory() as folder:
        products = compile_source(model.path, options, Path(folder))
        return [netbake.Model(products) for _ in range(COPIES)]


def tune(model: Subject, folder: Path, seconds: float, *flags: str) -> Path:
    file, dims = folder / f"{model.name}.tuning", [f"--dims={name}={size}" for name, size in model.dims.items()]
    arguments = [str(model.path), f"--output={file}", f"--seconds={seconds}", "--target=native", *dims, *flags]
    if not seconds and file.exists():
        return file
    with file.with_suffix(".log").open("w") as log:
        if subprocess.run([sys.executable, "-m", "netbake", "tune", *arguments], stdout=log, stderr=log).returncode:
            sys.exit(file.with_suffix(".log").read_text())
    return file


def record_count(file: Path) -> int:
    return len(read_records(file, str(file)))


def kernel_seconds(model: Subject, builds: Mapping[str, Mapping[str, Any]]) -> tuple[list[float], int]:
    """The least times, taken in turns, and the FLOPs. The profile leaves out Python's copying of tensors."""
    compiled = [netbake.compile(model.path, profile=True, **attributes) for attributes in builds.values()]
    inputs, samples = model.inputs(compiled[0].report["inputs"]), [list[int]() for _ in compiled]
    for _ in range(25):
        for build, taken in zip(compiled, samples, strict=True):
            end = time.perf_counter() + 0.03
            while time.perf_counter() < end:
                build.run(inputs)
                taken.append(sum(timing.latest_ns for timing in build.profile.timings()))
    return [min(taken) / 1e9 for taken in samples], compiled[0].report["flops"]


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
