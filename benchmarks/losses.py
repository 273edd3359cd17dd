"""Lists each kernel's time beside its bound, the largest loss first: python -m benchmarks.speed --kernels MODEL"""

from __future__ import annotations

import collections
import json
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from rich.console import Console
from rich.table import Table

import netbake
from benchmarks.bounds import Bound, Machine, flops
from benchmarks.suite import Subject
from benchmarks.tables import new_table
from benchmarks.timing import median_seconds
from netbake.driver.jobs import files_of
from netbake.driver.pipeline import Options, compile_source
from netbake.files import read_json
from netbake.te import Function, Tensor
from netbake.te.analysis import block_flops, contraction_of
from netbake.te.expr import Affine
from netbake.te.serialize import function_from_json


class Kernel(NamedTuple):
    """One compiled function. `seconds` is the mean over its `calls` in a run, each at its best."""

    function: Function
    algorithm: str
    layer: str  # the first that it serves
    calls: int
    seconds: float
    bound: Bound

    @property
    def loss(self) -> float:
        return max(self.seconds - self.bound.seconds, 0) * self.calls


def list_losses(console: Console, name: str, kernels: Iterable[Kernel]) -> None:
    ordered = sorted(kernels, key=lambda kernel: -kernel.loss)
    console.print(_by_kernel(name, ordered))
    console.print(_by_kind(name, ordered))


def measure(model: Subject, target: Sequence[str] | None, threads: int, rounds: int, machine: Machine) -> list[Kernel]:
    """The kernels of the variant that this machine runs."""
    attributes = {"name": "model", "dims": model.dims, "target": target, "threads": threads, "profile": True}
    options = Options.from_attributes(attributes)
    with tempfile.TemporaryDirectory() as folder:
        build = netbake.Model(compile_source(model.path, options, Path(folder)))
        descriptions = read_json(Path(folder, files_of(options.name).plan))["kernels"]
    report, native = build.report, netbake.Target("native")
    variant = next(n for n, text in enumerate(report["targets"]) if netbake.Target(text).runs_on(native))
    inputs = model.inputs(report["inputs"])
    median_seconds({"netbake": lambda: build.run(inputs)}, rounds)
    calls = collections.defaultdict(list)
    for call, timing in zip(report["kernels"], build.profile.timings(), strict=True):
        calls[call["symbols"][variant]].append((call, timing.least_ns / 1e9))
    kernels = []
    for symbol, timed in calls.items():
        function, (first, _) = function_from_json(json.loads(descriptions[symbol])["function"]), timed[0]
        seconds = sum(time for _, time in timed) / len(timed)
        bound = machine.bound(function, report["params_bytes_read"][variant])
        algorithm, layer = first["algorithms"][variant], "".join(first["layers"][:1])
        kernels.append(Kernel(function, algorithm, layer, len(timed), seconds, bound))
    return kernels


def kind_of(kernel: Kernel) -> str:
    """By the structure of its largest reduction, or else of its largest block."""
    if kernel.algorithm != "direct":
        return kernel.algorithm
    block = max(kernel.function.blocks, key=lambda block: (block.reduction is not None, block_flops(block)))
    if block.step is not None:
        return "recurrence"
    if block.reduction is None:
        return "elementwise" if block_flops(block) else "copy"
    if (product := contraction_of(block, kernel.function.constants)) is None:
        return "pool, norm or softmax"
    if not product.is_weighted:
        return "product of activations"
    sums = (at for load in product.left.loads for at in load.indices if isinstance(at, Affine))
    if not any(at.variables & {*product.depth} and at.variables & {*block.axes} for at in sums):
        return "matrix product or 1 x 1"
    return "convolution" if product.columns else "depthwise convolution"


def _by_kernel(name: str, kernels: Sequence[Kernel]) -> Table:
    figures = "Calls", "µs", "Bound", "Set by", "Loss", "GFLOP/s"
    table = new_table(f"{name}: first layer", "Kind", "Inputs * weights > outputs", *figures)
    for kernel in kernels:
        table.add_row(
            kernel.layer[-28:],
            kind_of(kernel),
            _shapes(kernel.function),
            str(kernel.calls),
            *(f"{seconds * 1e6:.1f}" for seconds in (kernel.seconds, kernel.bound.seconds)),
            kernel.bound.cause,
            f"{kernel.loss * 1e6:.1f}",
            f"{flops(kernel.function) / max(kernel.seconds, 1e-9) / 1e9:.0f}",
        )
    return table


def _by_kind(name: str, kernels: Sequence[Kernel]) -> Table:
    groups = collections.defaultdict(list)
    for kernel in kernels:
        groups[kind_of(kernel)].append(kernel)
    ordered = sorted(groups.items(), key=lambda item: -sum(kernel.loss for kernel in item[1]))
    table = new_table(f"{name}: kind", "Calls", "µs", "Loss, µs", "Loss, of the model's time")
    whole = sum(kernel.seconds * kernel.calls for kernel in kernels) or 1
    for kind, group in [*ordered, ("all", kernels)]:
        seconds, loss = sum(x.seconds * x.calls for x in group), sum(x.loss for x in group)
        figures = f"{seconds * 1e6:.1f}", f"{loss * 1e6:.1f}", f"{loss / whole:.0%}"
        table.add_row(kind, str(sum(x.calls for x in group)), *figures)
    return table


def _shapes(function: Function) -> str:
    """Without axes of 1, and without small weights such as biases."""

    def listed(tensors: Iterable[Tensor]) -> str:
        shapes = ("x".join(str(size) for size in tensor.extents if size > 1) or "1" for tensor in tensors)
        return " ".join(list(dict.fromkeys(shapes))[:3])

    inputs = [x for x in function.tensors if x not in function.constants and x not in function.outputs]
    weights = sorted((x for x in function.tensors if x in function.constants), key=lambda x: -x.size)
    large = [x for x in weights if 8 * x.size > weights[0].size]
    return f"{listed(inputs)}{' * ' * bool(large)}{listed(large)} > {listed(function.outputs)}"
