"""`netbake.compile`, as docs/python.md describes it."""

import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

import netbake
from support.needs import ROOT
from support.onnx_graphs import parse

TABLE = np.float32([10, 20, 30])


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "2 look-ups.onnx"
    onnx.save(parse("g (int32[2] at, float[2] x) => (y) { g = Gather(table, at)  y = Add(g, x) }", table=TABLE), path)
    return path


@pytest.fixture(scope="module")
def model(source):
    return netbake.compile(source)


def test_the_manuals_example(monkeypatch):
    monkeypatch.chdir(ROOT)
    [example] = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text("utf-8"), re.DOTALL)
    exec(example, names := {})
    assert names["first"]


def test_inputs_are_converted_and_outputs_are_new(model):
    first = model.run({"at": [2, 0], "x": np.arange(4.0)[::2]})["y"]
    model.run({"at": [1, 1], "x": [0, 0]})
    assert first.tolist() == [30, 12]


def test_large_tensors_may_lie_anyhow_and_their_outputs_are_new_too(tmp_path):
    graph = parse("g (float[2] s, float[20000,2] x) => (t, y) { t = Neg(s)  y = Add(x, s) }")
    onnx.save(graph, tmp_path / "large.onnx")
    model, x = netbake.compile(tmp_path / "large.onnx"), np.arange(40000, dtype="float32").reshape(-1, 2)
    misaligned = np.frombuffer(b"." + x.tobytes(), "float32", offset=1).reshape(x.shape)
    forms = [x, np.asfortranarray(x), x.astype("float64", order="F"), x[::-1].copy()[::-1], misaligned, x.tolist()]
    results = [model.run({"s": [n, 0], "x": form}) for n, form in enumerate(forms)]
    for n, result in enumerate(results):
        assert [*result] == ["t", "y"] and result["t"][0] == -n
        np.testing.assert_array_equal(result["y"], x + np.float32([n, 0]))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([[0, 0], [0, 0]], "a dict of arrays"),
        ({"at": [0, 0]}, '"x" is missing'),
        ({"at": [0, 0], "X": [0, 0]}, 'Did you mean "x"'),
        ({"at": [0, 0], "x": [[0, 0]]}, r"shape \[1, 2\], expected \[2\]"),
        ({"at": [0.5, 0], "x": [0, 0]}, "do not fit int32"),
        ({"at": [2**32, 0], "x": [0, 0]}, "do not fit int32"),
        ({"at": [3, 0], "x": [0, 0]}, "lies outside"),
    ],
)
def test_bad_inputs_are_refused(model, inputs, message):
    with pytest.raises(netbake.NetbakeError, match=message):
        model.run(inputs)


@pytest.mark.parametrize(
    ("attributes", "message"), [({"thread": 2}, 'Did you mean "threads"'), ({"target": "s390x"}, "cannot run code")]
)
def test_bad_attributes_are_refused(source, attributes, message):
    with pytest.raises(netbake.NetbakeError, match=message):
        netbake.compile(source, **attributes)


def test_importing_loads_no_heavy_library():
    script = "import sys, netbake; netbake.tool; print(*{'numpy', 'onnx', 'llvmlite'} & sys.modules.keys())"
    assert subprocess.run([sys.executable, "-c", script], check=True, capture_output=True).stdout.strip() == b""


@pytest.mark.parametrize("params", ["linked", "external"])
def test_parameters_are_found_by_name_and_by_id(tmp_path, params):
    w, b = np.arange(7 * 37, dtype="float32").reshape(7, 37), np.arange(37, dtype="float16")
    text = "g (float[3,7] x, float16[37] h) => (y, z) { p = MatMul(x, w)  y = Relu(p)  z = Add(h, b) }"
    onnx.save(parse(text, w=w, b=b), tmp_path / "net.onnx")
    model = netbake.compile(tmp_path / "net.onnx", params=params)
    for name, expected in {"w": w, "b": b}.items():
        found = model.find_param(name)
        assert (found.name, model.param_by_id(found.id).name) == (name, name)
        np.testing.assert_array_equal(found.value, expected, strict=not found.derived)
    with pytest.raises(netbake.NetbakeError, match=r'no parameter "W"\n.*"w"'):
        model.find_param("W")
    for number in (2, -1, "w"):
        with pytest.raises(netbake.NetbakeError, match="has 2 parameters, and none has the id"):
            model.param_by_id(number)
