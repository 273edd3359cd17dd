"""Finds the layer at which compiled code departs from the evaluator.

It bisects: it cuts the model short, builds the program that ModelTest would, and runs it. Watching every layer at once
would undo fusion, and with it many of the faults. A cut leaves the kernels before it as they are, on any target.
"""

from __future__ import annotations

import bisect
import functools
import json
import re
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from netbake.driver.jobs import files_of, import_job
from netbake.driver.options import Options
from netbake.driver.pipeline import Driver, compile_graph, locate
from netbake.driver.plugins import plugged_in
from netbake.driver.weights import read_weights
from netbake.errors import NetbakeError, blame
from netbake.files import write_json, write_text
from netbake.frontend.files import find
from netbake.graph.evaluate import evaluate_graph
from netbake.graph.ir import Graph
from netbake.graph.truncate import layer_ends, truncate
from netbake.runtime_files import runtime_folder, runtime_sources
from netbake.te import dtypes
from netbake.te.dtypes import Array
from netbake.verify.cases import SEEDED_CASES, read_cases, seeded_inputs
from netbake.verify.programs import Subject, emit_test

Arrays = dict[str, Array]  # each with a leading axis of cases


@dataclass(frozen=True)
class Bench:
    """How a test program is built, run and judged."""

    cc: Sequence[str]
    link_flags: Sequence[str]
    runner: Sequence[str]
    rtol: float
    atol: float


class Verdict(NamedTuple):
    passes: bool
    details: str  # a line for each output
    kernels: list[tuple[str, list[str]]]  # each symbol, with its layers


def compare(
    src: str, options: Options, data: str | None, bench: Bench, folder: Path, tell: Callable[[str], None]
) -> None:
    """Returns if all is well, and else raises an error that says where the fault lies. `tell` hears of progress."""
    Driver(bench.cc).run([import_job(src, options)], folder)
    trials = _Trials(options, bench, folder)
    graph = trials.graph
    with blame(place=data or ""):
        inputs, answers = read_cases(find(data, locate), graph) if data else (seeded_inputs(graph, SEEDED_CASES), {})
    count = len(next(iter(answers.values()))) if answers else SEEDED_CASES

    expected, states = trials.evaluate(graph, inputs, count)
    whole = trials.run(graph, inputs, expected)
    if whole.passes:
        if answers and not (given := trials.run(graph, inputs, answers)).passes:
            hint = f"{given.details}\nLook for the fault in the spec, the weights or the data."
            raise NetbakeError(
                "the compiled model agrees with the evaluator, but not with these answers", place=data or "", hint=hint
            )
        tell(f"The compiled model agrees with the evaluator.\n{whole.details}")
        return

    # One case is enough, unless the error may have come through the state of those before it.
    if failed := re.search(r"\bcase (\d+)[,:]", whole.details):
        count = int(failed[1]) + 1
    cases = slice(count - 1 if failed and not graph.state else 0, count)
    inputs = {name: values[cases] for name, values in (inputs | states).items()}

    @functools.cache
    def verdict_at(end: int) -> Verdict:
        if not (part := truncate(graph, end)).outputs:
            return Verdict(True, "", [])
        verdict = trials.run(part, inputs, trials.evaluate(part, inputs, count - cases.start)[0], cases.start)
        tell(f"up to {graph.nodes[end - 1].layer}: {'agrees' if verdict.passes else 'departs'}")
        return verdict

    ends = layer_ends(graph)
    first = bisect.bisect_left(ends, True, key=lambda end: not verdict_at(end).passes)
    if first == len(ends):
        cause = "builds up in the state" if graph.state else "shows only in the whole model"
        raise NetbakeError(f"no one layer departs from the evaluator: the error {cause}", place=src, hint=whole.details)
    layer, verdict = graph.nodes[ends[first] - 1].layer, verdict_at(ends[first])
    kernels = [
        f"The kernel {symbol} computes {', '.join(layers)}." for symbol, layers in verdict.kernels if layer in layers
    ]
    place = json.loads((folder / trials.files.places).read_bytes()).get(layer, "")
    hint = "\n".join([verdict.details, *kernels])
    raise NetbakeError("this is the first layer that departs from the evaluator", place=place, layer=layer, hint=hint)


class _Trials:
    """Evaluates, and builds and runs, graphs that share the weights that `import` left in `folder`."""

    def __init__(self, options: Options, bench: Bench, folder: Path) -> None:
        self.options, self.bench, self.folder, self.files = options, bench, folder, files_of(options.name)
        self.graph = Graph.from_json(json.loads((folder / self.files.graph).read_bytes()))
        loaders = read_weights(folder / self.files.weights)
        self.weights = {weight: loaders[weight.name] for weight in self.graph.weights}

    def evaluate(self, graph: Graph, inputs: Arrays, count: int) -> tuple[Arrays, Arrays]:
        """The outputs of each case, and the state before it."""
        state = {name: np.zeros(x.shape, dtypes.to_numpy(x.dtype)) for name, (x, _) in graph.state.items()}
        results, states = [], []
        with plugged_in(self.options.plugins, locate):
            for case in range(count):
                states.append(dict(state))
                given = {name: values[case, ...] for name, values in inputs.items()}
                results.append(evaluate_graph(graph, self.weights, given, state))
        return _stacked(results), _stacked(states)

    def run(self, graph: Graph, inputs: Arrays, answers: Arrays, first_case: int = 0) -> Verdict:
        options, bench, source, program = self.options, self.bench, self.folder / "test.c", self.folder / "test"
        write_json(self.folder / self.files.graph, graph.to_json())
        products = compile_graph(options, self.folder, Driver(bench.cc))
        subject = Subject(options.name, options.threads, options.params)
        write_text(source, emit_test(subject, graph, (inputs, answers), bench.rtol, bench.atol))
        libraries = ["-lm", *["-pthread"] * (options.threads > 1), *bench.link_flags]
        self._cc("-o", program, source, products.archive, *self._runtime, *libraries)
        done = _execute([*bench.runner, str(program)])
        lines = [line.strip() for line in done.stdout.splitlines() if line.startswith("  ")]
        if not re.search(r"^(PASS|FAIL) ", done.stdout, re.MULTILINE):
            lines += [f"The program ended with status {done.returncode}.", *done.stderr.splitlines()]
        details = re.sub(r"\bcase (\d+)", lambda match: f"case {int(match[1]) + first_case}", "\n".join(lines))
        kernels = json.loads(products.report.read_bytes())["kernels"]
        return Verdict(done.returncode == 0, details, [(kernel["symbols"][0], kernel["layers"]) for kernel in kernels])

    @functools.cached_property
    def _runtime(self) -> list[Path]:
        """The pool needs a threads library, so it is left out unless the model uses it."""
        sources = [path for path in runtime_sources() if path.stem != "pool" or self.options.threads > 1]
        objects = [self.folder / f"{source.stem}.o" for source in sources]
        for source, path in zip(sources, objects, strict=True):
            self._cc("-c", "-o", path, source)
        return objects

    def _cc(self, *arguments: str | Path) -> None:
        done = _execute([*self.bench.cc, f"-I{runtime_folder() / 'include'}", *map(str, arguments)])
        if done.returncode:
            raise NetbakeError(f'"{self.bench.cc[0]}" failed to build the test program', hint=done.stderr)


def _stacked(cases: Sequence[Arrays]) -> Arrays:
    return {name: np.stack([case[name] for case in cases]) for name in cases[0]}


def _execute(command: Sequence[str]) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    except OSError as error:
        hint = "Code for another machine needs that machine's compiler in CC, and a --runner."
        raise NetbakeError(f'cannot run "{command[0]}": {error.strerror}', hint=hint) from None
