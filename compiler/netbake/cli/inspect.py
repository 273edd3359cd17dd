"""netbake inspect"""

from __future__ import annotations

import collections
import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from netbake.cli.flags import Spec, attribute_flags, options_for
from netbake.cli.terminal import print_table
from netbake.files import read_json

if TYPE_CHECKING:
    from netbake.graph.ir import Graph, Node
    from netbake.te import Tensor

Report = Mapping[str, Any]
Rows = Iterator[Sequence[object]]


@attribute_flags(but=["dump"])
def inspect(spec: Spec, **attributes: Any) -> None:
    """Show a model's layers, kernels and costs, or what is unsupported.

    It generates code only for firmware, to measure it. A kernel that lists several layers has fused them. Costs are
    those at the upper ends of any ranges.
    """
    from netbake.driver.jobs import files_of, import_job, kernel_jobs, model_jobs, report_job
    from netbake.driver.pipeline import Driver
    from netbake.graph.ir import Graph

    options = options_for(spec, attributes)
    files = files_of(options.name)
    planning = [job for job in model_jobs(options) if job.step in ("optimize", "schedule")]
    with tempfile.TemporaryDirectory(prefix="netbake-") as folder:
        driver = Driver()
        Path(folder, files.folder).mkdir()
        Path(folder, files.calibrated_scales).touch()  # inspecting needs no samples, so it shows none of their scales
        driver.run([import_job(spec.as_posix(), options), *planning, report_job(options)], Path(folder))
        if _is_firmware(read_json(Path(folder, files.report))):
            entry = [job for job in model_jobs(options) if job.step == "entry"]
            driver.run([*entry, *kernel_jobs(options, Path(folder))[:-1]], Path(folder))
        graph = Graph.from_json(read_json(Path(folder, files.graph)))
        report = read_json(Path(folder, files.report))

    print_table(["Interface", "Name", "Type"], _interface(graph, report))
    if dimensions := [*_dimensions(graph)]:
        print_table(["Dimension", "Range", "Size"], dimensions)
    if conditions := report["requires"]:
        print_table(["Each run requires"], [[condition] for condition in conditions])
    headings = ["Layer", "Operators", "Output", "Weights", "Kernel", "Integer"]
    print_table(headings, _layers(graph, report), numbers=["Weights"])
    numbers = ["Kernel", "FLOPs", "Share", *["Code"] * (report["code_bytes"] is not None)]
    print_table([*numbers, "Algorithm", "Layers"], _kernels(report), numbers=numbers)
    print_table(["Total", ""], _totals(report))


def _is_firmware(report: Report) -> bool:
    from netbake.target import Target

    return (target := Target(report["targets"][0])).kind == "llvm" and not target.machine.is_hosted


def _interface(graph: Graph, report: Report) -> Rows:
    for role, tensors in (("input", graph.inputs), ("output", graph.outputs)):
        for x, tensor in zip(report[f"{role}s"], tensors.values(), strict=True):
            scale = f", scale {x['scale']:.7g}, zero point {x['zero_point']}" if "scale" in x else ""
            yield role, x["name"], f"{_types([tensor])}{scale}"
    yield from (("state", name, _types([before])) for name, (before, _) in graph.state.items())


def _dimensions(graph: Graph) -> Rows:
    sources = dict.fromkeys(graph.dims, "given by each call")
    sources |= {dim: f"kept in the state, and becomes {size}" for dim, size in graph.state_dims.items()}
    sources |= {dim: "decided by the data" for node in graph.nodes for dim in node.decides}
    return ((dim.name, f"{dim.low}..{dim.high}", source) for dim, source in sources.items())


def _layers(graph: Graph, report: Report) -> Rows:
    layers: dict[str, list[Node]] = collections.defaultdict(list)
    for node in graph.nodes:
        layers[node.layer].append(node)
    kernels: dict[str, list[str]] = collections.defaultdict(list)
    for number, kernel in enumerate(report["kernels"], 1):
        for layer in kernel["layers"]:
            kernels[layer].append(str(number))
    in_integers = {layer for kernel in report["kernels"] if kernel["integer"] for layer in kernel["layers"]}
    weights = {id(weight): weight.size for weight in graph.weights}
    for layer, nodes in layers.items():
        count = sum(weights.get(read, 0) for read in {id(x) for node in nodes for x in node.inputs})
        operators = ", ".join(dict.fromkeys(node.op.removeprefix("netbake.") for node in nodes))
        where = ", ".join(kernels[layer]) or "folded"
        integer = "yes" if layer in in_integers else ""
        results = [y for y in nodes[-1].outputs if y not in nodes[-1].counts.values()]
        yield layer, operators, _types(results), f"{count:,}" if count else "", where, integer


def _kernels(report: Report) -> Rows:
    for number, kernel in enumerate(report["kernels"], 1):
        share = kernel["flops"] / (report["flops"] or 1)
        yield (
            number,
            f"{kernel['flops']:,}",
            f"{share:.1%}",
            *([] if kernel["code_bytes"] is None else [f"{kernel['code_bytes']:,}"]),
            ", ".join(kernel["algorithms"] if len(set(kernel["algorithms"])) > 1 else [kernel["algorithm"]]),
            ", ".join(kernel["layers"]) or "(copy)",
        )


def _totals(report: Report) -> Rows:
    distinct = {kernel["symbols"][0] for kernel in report["kernels"]}
    yield "FLOPs", f"{report['flops']:,}"
    if in_integers := sum(kernel["flops"] for kernel in report["kernels"] if kernel["integer"]):
        yield "In integers", f"{in_integers / report['flops']:.1%}"
    yield "Kernels", f"{len(report['kernels']):,} calls of {len(distinct):,}"
    for label, key in (("Arena", "arena_bytes"), ("State", "state_bytes"), ("Parameters", "params_bytes")):
        yield label, f"{report[key]:,} bytes"
    if copied := sum(param["bytes"] for param in report["params"]) - report["params_bytes_read"][0]:
        yield "Second copies", f"{copied:,} of those, for speed on later targets. A lower max_param_bytes drops them"
    if report["code_bytes"] is not None:
        yield "Code", f"{report['code_bytes']:,} bytes"
        yield "Stack", "unknown" if report["stack_bytes"] is None else f"at most {report['stack_bytes']:,} bytes"
    # A target for one CPU lists a hundred features.
    yield from (("Target", re.sub(r" -mattr=\S+", "", target)) for target in report["targets"])


def _types(tensors: Iterable[Tensor]) -> str:
    return ", ".join(f"{tensor.dtype}{list(tensor.shape)}" for tensor in tensors)
