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
