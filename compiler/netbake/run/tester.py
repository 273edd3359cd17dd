"""Builds and runs the program that ModelTest would, for `netbake compare`."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from netbake.driver.jobs import files_of, import_job, runtime_job
from netbake.driver.pipeline import Driver, Options, compile_graph
from netbake.driver.plugins import plugged_in
from netbake.driver.weights import read_weights
from netbake.errors import NetbakeError
from netbake.files import read_json, write_json, write_text
from netbake.frontend.files import find
from netbake.graph.ir import Graph
from netbake.target.toolchain import run_program, variable
from netbake.verify.cases import Cases
from netbake.verify.compare import Verdict, compare
from netbake.verify.programs import Subject, emit_test
from netbake.verify.reference import check_with_onnxruntime


@dataclass(frozen=True)
class Tester:
    options: Options
    folder: Path
    runner: Sequence[str]
    rtol: float
    atol: float
    driver: Driver = field(default_factory=Driver)

    def compare(self, src: str, data: str | None, tell: Callable[[str], None]) -> None:
        folder, files = self.folder, files_of(self.options.name)
        self.driver.run([import_job(src, self.options), runtime_job()], folder)
        graph, loaders = Graph.from_json(read_json(folder / files.graph)), read_weights(folder / files.weights)
        weights = {weight: loaders[weight.name] for weight in graph.weights}
        ask = functools.partial(
            check_with_onnxruntime, src, self.options.dims, self.driver.locate, self.rtol, self.atol
        )
        try:
            with plugged_in(self.options.plugins, self.driver.locate):
                compare(graph, weights, find(data, self.driver.locate) if data else None, self._test, ask, tell)
        except NetbakeError as error:
            error.place = error.place or read_json(folder / files.places).get(error.layer, src)
            raise

    def _test(self, graph: Graph, cases: Cases) -> Verdict:
        """Any graph will do that has the weights which `import` left in the folder."""
        options, source, program = self.options, self.folder / "test.c", self.folder / "test"
        write_json(self.folder / files_of(options.name).graph, graph.to_json())
        products = compile_graph(options, self.folder, self.driver)
        subject = Subject(options.name, options.threads, options.params)
        write_text(source, emit_test(subject, graph, cases, self.rtol, self.atol))
        inputs: list[str | Path] = [source, products.archive, self.folder / "libnetbake.a", *variable("LDFLAGS")]
        self.driver.toolchain.link(program, *inputs, threads=options.threads)
        hint = "Code for another machine needs that machine's compiler in CC, and a --runner."
        done = run_program([*self.runner, program], "the runner" if self.runner else "the program", hint, check=False)
        out, err = (stream.decode(errors="replace") for stream in (done.stdout, done.stderr))
        lines = [line.strip() for line in out.splitlines() if line.startswith("  ")]
        if not re.search(r"^(PASS|FAIL) ", out, re.MULTILINE):
            lines += [f"The program ended with status {done.returncode}.", *err.splitlines()]
        kernels = [(kernel["symbols"][0], kernel["layers"]) for kernel in read_json(products.report)["kernels"]]
        return Verdict(done.returncode == 0, "\n".join(lines), kernels)
