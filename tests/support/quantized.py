"""Quantises small models as a build does, and runs them in the evaluator."""

from pathlib import Path

import numpy as np

from netbake.driver.imported import read_scales
from netbake.driver.jobs import calibrate_job, files_of, import_job
from netbake.driver.pipeline import Driver, Options
from netbake.driver.weights import weights_of
from netbake.files import read_json
from netbake.graph.evaluate import evaluate_graph
from netbake.graph.ir import Graph

FILES = files_of("net")
STATIC = {"activations": "int8", "calibration": "samples.npz"}
INTEGER_ONLY = {"integer_only": True, "calibration": "samples.npz"}


class Calibrated:
    """`src` is in the working directory."""

    def __init__(self, src, **quantize):
        options = Options(name="net", quantize=quantize)
        Driver().run([import_job(src, options), calibrate_job(options)], Path())
        self.text = Path(FILES.graph).read_text()
        self.graph = Graph.from_json(read_json(Path(FILES.graph)))
        self.scales = read_scales(Path(FILES.calibrated_scales))
        loaders = weights_of(self.graph, Path(FILES.weights), Path(FILES.calibrated))
        self.weights = {weight.name: load() for weight, load in loaders.items()}

    def layers_with(self, op):
        return [node.layer for node in self.graph.nodes if node.op == op]

    def run(self, **cases):
        """The first output for each case, with the state carried."""
        weights, state = {weight: self.weights[weight.name].copy for weight in self.graph.weights}, {}
        feeds = (dict(zip(cases, case, strict=True)) for case in zip(*cases.values(), strict=True))
        return np.stack([next(iter(evaluate_graph(self.graph, weights, feed, state).values())) for feed in feeds])


def relative_error(actual, expected):
    actual, expected = np.asarray(actual, "float64"), np.asarray(expected, "float64")
    assert actual.shape == expected.shape
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)
