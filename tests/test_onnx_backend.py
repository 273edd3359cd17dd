import re

import numpy as np
import onnx
import pytest

from netbake import NetbakeError, onnx_backend
from support.needs import ROOT
from support.onnx_graphs import noise, parse

RESHAPE = "g (float[n] x, int64[2] shape) => (float[a, b] y) { y = Reshape(x, shape) }"


def test_it_compiles_again_only_for_new_shapes(monkeypatch):
    compile_imported, graphs = onnx_backend.compile_imported, []
    monkeypatch.setattr(onnx_backend, "compile_imported", lambda m: graphs.append(m.graph) or compile_imported(m))
    prepared = onnx_backend.prepare(parse(RESHAPE))
    for seed, (size, shape) in enumerate([(6, (2, 3)), (6, (3, 2)), (6, (2, 3)), (8, (2, 4))]):
        x = noise(size, seed=seed)
        np.testing.assert_array_equal(prepared.run([x, np.array(shape)])["y"], x.reshape(shape))
    assert [graph.outputs["y"].shape for graph in graphs] == [(2, 3), (3, 2), (2, 4)]
    assert all(list(graph.inputs) == ["x"] for graph in graphs)


def test_an_input_may_replace_its_initializer():
    prepared = onnx_backend.prepare(parse("g (int64[2] x, int64[2] w) => (int64[2] y) { y = Add(x, w) }", w=[10, 20]))
    assert prepared.run(np.array([1, 2]))[0].tolist() == [11, 22]
    assert prepared.run({"x": [1, 2], "w": [5, 5]})[0].tolist() == [6, 7]


def test_run_node():
    [y] = onnx_backend.run_node(onnx.helper.make_node("Neg", ["x"], ["y"]), [noise(3)])
    np.testing.assert_array_equal(y, -noise(3))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([noise(6)], "takes 2 inputs, not 1"),
        ({"x": noise(6)}, '"shape" is missing'),
        ({"x": noise(6), "shape": [2, 3], "z": 1}, 'no input "z"'),
        ([noise(6, dtype="float64"), [2, 3]], "float32, not float64"),
        ([noise(2, 3), [2, 3]], r"has shape \[n\] in the model"),
        ([noise(6), [4, 4]], "cannot reshape"),
    ],
)
def test_wrong_inputs(inputs, message):
    with pytest.raises(NetbakeError, match=message):
        onnx_backend.run_model(parse(RESHAPE), inputs)


def test_only_the_cpu():
    assert onnx_backend.supports_device("CPU")
    with pytest.raises(NetbakeError, match="CUDA"):
        onnx_backend.prepare(parse(RESHAPE), "CUDA")


def test_the_example_in_the_docs(capsys):
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "operators.md").read_text("utf-8"), re.DOTALL)
    exec(example, {})
    assert capsys.readouterr().out == "[0. 2.]\n"
