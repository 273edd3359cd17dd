"""Builds and runs the program that ModelTest would, for `netbake compare`."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from netbake.driver.imported import read_scales
from netbake.driver.jobs import calibrate_job, files_of, import_job, runtime_job
from netbake.driver.pipeline import Driver, Options, compile_graph
from netbake.driver.plugins import plugged_in
from netbake.driver.quantization import Request, read_request
from netbake.driver.weights import weights_of
from netbake.errors import NetbakeError, blame
from netbake.files import read_json, write_json, write_text
from netbake.frontend.files import find
from netbake.graph.arrays import C, Column, as_columns, count_cases, map_column
from netbake.graph.builder import Loader
from netbake.graph.ir import Graph
from netbake.graph.scales import Scale, Scales
from netbake.quantize.integer_only.model import IntegerModel
from netbake.target.toolchain import run_program, variable
from netbake.te import Tensor
from netbake.te.dtypes import Array
from netbake.verify.cases import Cases, read_cases, seeded_cases
from netbake.verify.compare import Referee, Verdict, compare
from netbake.verify.programs import Subject, emit_test
from netbake.verify.quantization import Errors, quantization_errors
from netbake.verify.reference import check_with_onnxruntime
from netbake.verify.stream_reference import stream_referee
from netbake.verify.tflite_reference import tflite_referee

_MOST_SAMPLES = 8  # the evaluator runs each several times


@dataclass(frozen=True)
class Tester:
    options: Options
    folder: Path
    runner: Sequence[str]
    rtol: float
    atol: float
    driver: Driver = field(default_factory=Driver)

    def compare(self, src: str, data: str | None, tell: Callable[[str], None], show: Callable[[Errors], None]) -> None:
        """`show` is given the errors of quantisation, if the build quantises the model."""
        folder, files = self.folder, files_of(self.options.name)
        self.driver.run([import_job(src, self.options), calibrate_job(self.options), runtime_job()], folder)
        graph = Graph.from_json(read_json(folder / files.graph))
        scales = read_scales(folder / files.calibrated_scales)
        referee = self._referee(src, graph, scales)
        try:
            with plugged_in(self.options.plugins, self.driver.locate):
                request, path = read_request(folder / files.quantization), data and find(data, self.driver.locate)
                with blame(place=(shown := path.as_posix() if path else "")):
                    given = read_cases(path, graph, scales, needs_answers=request is None) if path else None
                if given:
                    cases, count = given, count_cases(given[0] | given[1])
                else:
                    inputs, count = self._default_inputs(graph, request, scales)
                    cases = inputs, {}
                if request is not None:
                    model = request.model.between_floats() if isinstance(request.model, IntegerModel) else request.model
                    weights = self._weights(model.original) | self._weights(model.graph)
                    show(quantization_errors(model, weights, _as_floats(cases[0], scales)))
                    if not given and not request.model.ranges:
                        tell("The cases are random, and real ones may fare quite differently. Give some with --data.\n")
                weights = self._weights(graph)
                compare(graph, weights, cases, count, shown, self._test, referee, tell, request is not None)
        except NetbakeError as error:
            error.place = error.place or read_json(folder / files.places).get(error.layer, src)
            raise

    def _referee(self, src: str, graph: Graph, scales: Scales) -> Referee:
        """It judges the float model."""
        ask = functools.partial(
            check_with_onnxruntime, src, self.options.dims, self.driver.locate, self.rtol, self.atol
        )
        referee = (
            stream_referee(src, self.options.dims, self.driver.locate, self.rtol, self.atol)
            or tflite_referee(src, graph, self.driver.locate, self.rtol, self.atol)
            or Referee("ONNX Runtime", ask)
        )
        return Referee(referee.name, lambda feeds: referee.ask([_as_floats(feed, scales) for feed in feeds]))

    def _default_inputs(self, graph: Graph, request: Request | None, scales: Scales) -> tuple[dict[str, Column], int]:
        """With the number of cases. Seeded inputs would fall outside calibrated ranges."""
        if request is None or (samples := request.read_samples(self.options.samples, self.driver.locate)) is None:
            return seeded_cases(graph)
        cases = [*itertools.islice(samples, _MOST_SAMPLES)]
        return _rescaled(as_columns(cases), scales, Scale.quantize), len(cases)

    def _weights(self, graph: Graph) -> dict[Tensor, Loader]:
        files = files_of(self.options.name)
        return weights_of(graph, self.folder / files.weights, self.folder / files.calibrated)

    def _test(self, graph: Graph, cases: Cases, slack: Mapping[str, float]) -> Verdict:
        """Any graph will do that has the weights which `import` left in the folder."""
        options, source, program = self.options, self.folder / "test.c", self.folder / "test.out"
        write_json(self.folder / files_of(options.name).graph, graph.to_json())
        products = compile_graph(options, self.folder, self.driver)
        subject = Subject(options.name, options.threads, options.params)
        write_text(source, emit_test(subject, graph, cases, self.rtol, self.atol, slack))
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


def _as_floats(inputs: Mapping[str, C], scales: Scales) -> dict[str, C]:
    return _rescaled(inputs, scales, Scale.dequantize)


def _rescaled(inputs: Mapping[str, C], scales: Scales, convert: Callable[[Scale, Array], Array]) -> dict[str, C]:
    """Inputs that have no scale stay as they are."""
    converters = {name: functools.partial(convert, scale) for name, scale in scales["inputs"].items()}
    return {name: map_column(converters[name], x) if name in converters else x for name, x in inputs.items()}
