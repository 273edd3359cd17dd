"""The importer and the operators alone, through the evaluator, on models that others made."""

import numpy as np
import pytest

from netbake.frontend import import_model
from netbake.graph.evaluate import evaluate_graph
from support import needs
from support.onnx_graphs import assert_same

MODELS = {  # with their tolerances
    **dict.fromkeys(["dtln_2", "go1_policy", "godot_flyby_policy", "gtcrn_stream", "iris_mlp", "mnist_cntk"], 1e-4),
    **dict.fromkeys(["ppocr_cls", "silero_vad", "silero_vad_16k", "ultraface_rfb320"], 1e-4),
    "basic_pitch": 0.005,
    "mlperf_kws_qdq": 0.05,
    "shufflenet_v2_int8": 0.05,
    "squeezenet_fp16": 0.02,
}


def check(model, inputs, expected, rtol):
    actual = evaluate_graph(model.graph, model.weights, dict(zip(model.graph.inputs, inputs, strict=True)))
    for result, wanted in zip(actual.values(), expected, strict=True):
        assert_same([result], [wanted], rtol=0, atol=rtol * abs(wanted.astype("float64")).max())


@pytest.mark.parametrize("name", MODELS)
def test_model(name):
    folder = needs.shared("models", name)
    model, data = import_model("spec.yaml", dims={}, locate=folder.joinpath), dict(np.load(folder / "check.npz"))
    inputs, outputs = ([data[name][0] for name in names] for names in (model.graph.inputs, model.graph.outputs))
    check(model, inputs, outputs, MODELS[name])


def test_cases():
    for folder in sorted(needs.shared("cases").iterdir()):
        model, data = import_model("model.onnx", dims={}, locate=folder.joinpath), dict(np.load(folder / "data.npz"))
        inputs, outputs = ([x for key, x in data.items() if key.startswith(prefix)] for prefix in ("in", "out"))
        check(model, inputs, outputs, 1e-4)
