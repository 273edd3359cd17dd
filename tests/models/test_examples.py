"""The example models' specs, against answers from elsewhere."""

import runpy

import numpy as np
import onnx
import pytest

from netbake.frontend import Download, fetch, import_model, references
from netbake.graph.evaluate import evaluate_graph
from support import needs
from support.onnx_graphs import run_onnxruntime
from support.specs import assert_close, noise

pytestmark = pytest.mark.filterwarnings("error::netbake.errors.NetbakeWarning")


def load(spec, downloads=None):
    def locate(file):
        return downloads / file.sha256 if isinstance(file, Download) else needs.ROOT / "models" / file

    for file, _ in references(spec, "source", locate):
        if isinstance(file, Download):
            needs.model_hub()
            fetch(file, locate(file))
    return import_model(spec, dims={}, locate=locate)


@pytest.mark.parametrize("name", ["digits", "stream"])
def test_the_spec_agrees_with_the_script_that_made_its_weights(name):
    model, data, state = load(f"{name}/{name}.yaml"), np.load(needs.ROOT / "models" / name / "check.npz"), {}
    [source], [result] = model.graph.inputs, model.graph.outputs
    results = [evaluate_graph(model.graph, model.weights, {source: case}, state)[result] for case in data[source]]
    assert_close(np.stack(results), data[result])


def test_resnet18_agrees_with_onnxruntime(tmp_path):
    networks = runpy.run_path(str(needs.shared("networks.py")))
    model, image = load("resnet18/resnet18.yaml", tmp_path), noise(1, 3, 224, 224)
    [expected] = run_onnxruntime(networks["NETWORKS"]["resnet18"](), {"x": image})
    logits = evaluate_graph(model.graph, model.weights, {"image": image})["logits"]
    assert np.abs(logits - expected).max() <= 1e-4 * np.abs(expected).max()


def test_minilm_agrees_with_onnxruntime(tmp_path):
    model = load("embed/minilm.yaml", tmp_path)
    tokens = np.zeros((1, 128), "int64")
    tokens[0, :7] = 101, 2023, 2003, 2019, 2742, 6251, 102
    mask = np.sign(tokens)
    [download] = tmp_path.iterdir()
    inputs = {"input_ids": tokens, "attention_mask": mask, "token_type_ids": 0 * mask}
    [expected] = run_onnxruntime(onnx.load(download), inputs)
    vectors = evaluate_graph(model.graph, model.weights, {"tokens": tokens, "mask": mask})["vectors"]
    assert np.abs(vectors - expected).max() <= 1e-4 * np.abs(expected).max()
