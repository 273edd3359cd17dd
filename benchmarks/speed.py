"""Compares netbake's default build with ONNX Runtime, OpenVINO, XNNPACK and ncnn: python -m benchmarks.speed"""

from __future__ import annotations

import importlib.metadata
import statistics
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from rich.console import Console

import netbake
from benchmarks import contenders, conversions, losses, ncnn_peer
from benchmarks.bounds import measure_machine
from benchmarks.contenders import Contender
from benchmarks.downloads import Unavailable
from benchmarks.suite import LARGE, SECOND, SMALL, Subject, available
from benchmarks.tables import new_table
from benchmarks.timing import median_seconds, peak_flops, processor
from netbake.errors import NetbakeError
from netbake.te.dtypes import Array

PEERS = {"ONNX Runtime": "onnxruntime", "OpenVINO": "openvino", "XNNPACK": "ai-edge-litert", "ncnn": "ncnn"}
SETS = {"large": LARGE, "small": SMALL, "second": SECOND}
TOLERANCE = 1e-4
PEER_TOLERANCE = 1e-2  # enough to show that a peer has not skipped its work
LEVEL = "x86-64-v3"

console = Console(width=160, highlight=False, markup=False)


@dataclass(frozen=True)
class Result:
    """`seconds`, and `errors` against ONNX Runtime, are by contender. `absent` has the reason for each other peer."""

    name: str
    seconds: Mapping[str, float]
    errors: Mapping[str, float]
    absent: Mapping[str, str]
    params_bytes: Mapping[str, int]  # of each build

    @property
    def speed_up(self) -> float:
        return min(time for name, time in self.seconds.items() if name in PEERS) / self.seconds["netbake"]

    def error(self, *, of_peers: bool = False) -> float:
        return float(np.max([error for name, error in self.errors.items() if (name in PEERS) == of_peers]))


def main(
    models: Annotated[
        list[str] | None, typer.Argument(help="Sets (large, small, second), names of their models, or ONNX files.")
    ] = None,
    target: Annotated[list[str] | None, typer.Option(help="In place of the default. One builds sooner.")] = None,
    threads: Annotated[int, typer.Option(min=1)] = 1,
    rounds: Annotated[int, typer.Option(min=1, help="Turns that each contender gets.")] = 15,
    kernels: Annotated[bool, typer.Option(help="Run no peers, but list each kernel's time beside its bound.")] = False,
    levels: Annotated[bool, typer.Option(help=f"Also time a build for {LEVEL} alone.")] = False,
    chart: Annotated[Path | None, typer.Option(help="Draw the large and the small set into this SVG file.")] = None,
) -> None:
    names = [name for word in models or SETS for name in SETS.get(word, [word])]
    peak = peak_flops()
    console.print(f"{processor()}, {threads} thread{'s' * (threads > 1)}; one core peaks at {peak / 1e9:.0f} GFLOP/s")
    if kernels:
        machine = measure_machine(peak, threads)
        console.print("Reading, in GB/s: " + ", ".join(f"{x.name} {x.bandwidth / 1e9:.0f}" for x in machine.levels))
    subjects, results, failures = list(available(names)), [], []
    for model in subjects:
        try:
            if kernels:
                losses.list_losses(console, model.name, losses.measure(model, target or None, threads, rounds, machine))
            else:
                targets = {"netbake": target or None, **({LEVEL: [LEVEL]} if levels else {})}
                results.append(race(model, targets, threads, rounds))
        except NetbakeError as error:
            failures.append(str(error))
    if results:
        summarize(results)
    if chart and (shown := {result.name: result.seconds for result in results if result.name not in SECOND}):
        from benchmarks.chart import draw

        draw(chart, shown, list(PEERS))
    if wrong := [result.name for result in results if not result.error() <= TOLERANCE]:
        failures.append(f"outputs differ from ONNX Runtime's by more than {TOLERANCE}: {', '.join(wrong)}")
    if failures or not subjects:
        sys.exit("\n".join(failures) or "no model could be downloaded")


def race(model: Subject, targets: Mapping[str, Sequence[str] | None], threads: int, rounds: int) -> Result:
    """`targets` are those of netbake's builds, by name."""
    builds = {
        name: netbake.compile(model.path, dims=model.dims, target=target, threads=threads)
        for name, target in targets.items()
    }
    inputs = model.inputs(builds["netbake"].report["inputs"])
    field = {name: contenders.compiled(build, inputs) for name, build in builds.items()}
    field["ONNX Runtime"] = contenders.onnx_runtime(model, inputs, threads)
    expected = {name: value.copy() for name, value in _outputs(field["ONNX Runtime"]).items()}
    absent = {}
    for name, start in _other_peers(model, inputs, expected, threads).items():
        try:
            field[name] = _checked(start(), expected)
        except Unavailable as reason:
            absent[name] = str(reason)
    seconds = median_seconds({name: one.run for name, one in field.items()}, rounds, rest=0.15 * (threads > 1))
    errors = {name: relative_error(one.outputs(), expected) for name, one in field.items()}
    return Result(model.name, seconds, errors, absent, {name: x.report["params_bytes"] for name, x in builds.items()})


def _other_peers(
    model: Subject, inputs: Mapping[str, Array], expected: Mapping[str, Array], threads: int
) -> dict[str, Callable[[], Contender]]:
    """The second set is timed only against the engines that read its files as they are."""
    converting: dict[str, Callable[[], Contender]] = {
        "XNNPACK": lambda: contenders.xnnpack(conversions.as_tflite(model, inputs), inputs["x"], "y", threads),
        "ncnn": lambda: ncnn_peer.ncnn(model, inputs, expected, threads),
    }
    return {"OpenVINO": lambda: contenders.open_vino(model, inputs, threads)} | (
        {} if model.name in SECOND else converting
    )


def _outputs(contender: Contender) -> Mapping[str, Array]:
    contender.run()
    return contender.outputs()


def _checked(peer: Contender, expected: Mapping[str, Array]) -> Contender:
    if not (error := relative_error(_outputs(peer), expected)) <= PEER_TOLERANCE:
        raise Unavailable(f"its outputs differ from ONNX Runtime's by {error:.0e}")
    return peer


def relative_error(actual: Mapping[str, Array], expected: Mapping[str, Array]) -> float:
    """The largest difference in any output, over the largest value of that output."""
    pairs = [(actual[name].astype(float), wanted.astype(float)) for name, wanted in expected.items()]
    return float(np.max([np.abs(a - b).max() / (np.abs(b).max() or 1) for a, b in pairs]))


def summarize(results: Sequence[Result]) -> None:
    names = [name for name in ("netbake", LEVEL, *PEERS) if any(name in result.seconds for result in results)]
    console.print(", ".join(f"{PEERS[x]} {importlib.metadata.version(PEERS[x])}" for x in names if x in PEERS))
    table = new_table("Model", *(f"{name}, ms" for name in names), "Speed-up", "Error", "Peers' error")
    for result in results:
        times = (f"{result.seconds[name] * 1e3:.3g}" if name in result.seconds else "-" for name in names)
        errors = (f"{result.error(of_peers=of_peers):.0e}" for of_peers in (False, True))
        table.add_row(result.name, *times, f"{result.speed_up:.2f}", *errors)
    console.print(table)
    for result in results:
        for peer, reason in result.absent.items():
            console.print(f"{result.name} has no time for {peer}: {reason}", soft_wrap=True)
    for label, group in SETS.items():
        if speed_ups := {result.name: result.speed_up for result in results if result.name in group}:
            mean, least = statistics.geometric_mean(speed_ups.values()), min(speed_ups, key=speed_ups.__getitem__)
            console.print(
                f"The {label} set, {len(speed_ups)} of {len(group)} models: "
                f"geometric mean {mean:.2f}, least {speed_ups[least]:.2f} ({least})"
            )
    if LEVEL in names:
        _compare_levels(results)


def _compare_levels(results: Sequence[Result]) -> None:
    table = new_table(f"netbake over {LEVEL} alone", "Time", "Bytes of parameters")
    ratios = [result.seconds["netbake"] / result.seconds[LEVEL] for result in results]
    for result, ratio in zip(results, ratios, strict=True):
        size = result.params_bytes["netbake"] / (result.params_bytes[LEVEL] or 1)
        table.add_row(result.name, f"{ratio:.2f}", f"{size:.2f}")
    table.add_row("Geometric mean", f"{statistics.geometric_mean(ratios):.2f}", "")
    console.print(table)


if __name__ == "__main__":
    typer.run(main)
