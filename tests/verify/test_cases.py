import re

import numpy as np
import pytest

from netbake import NetbakeError
from netbake.verify.cases import read_cases, seeded_inputs
from support.specs import Project

SPEC = """
inputs: {x: {shape: [2], dtype: int8}, n: {shape: [2], dtype: int64}}
layers: [{name: y, op: add, inputs: [x, x]}, {name: m, op: add, inputs: [n, n]}]
outputs: [y, m]
"""
ONE = np.ones((1, 2), "int8")


@pytest.fixture
def graph(tmp_path):
    return Project(tmp_path).load(SPEC).graph


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x": ONE, "n": ONE, "z": ONE}, 'no input or output "z"'),
        ({"x": ONE, "y": ONE}, 'the input "n" is missing'),
        ({"x": ONE, "n": ONE}, "no answer to compare with"),
        ({"x": ONE[0], "n": ONE, "y": ONE}, '"x" has shape [2], expected [cases, 2]\n  The leading axis'),
        ({"x": ONE, "n": ONE, "y": np.ones((2, 2))}, "the same number of cases"),
        ({"x": ONE[:0], "n": ONE[:0], "y": ONE[:0]}, "at least one"),
        ({"x": ONE * 0.5, "n": ONE, "y": ONE}, "float64 values that do not fit int8"),
        ({"x": np.full((1, 2), 128), "n": ONE, "y": ONE}, "int64 values that do not fit int8"),
        ({"x": ONE.astype(object), "n": ONE, "y": ONE}, "cannot read it as an .npz file"),
        (b"not an archive", "cannot read it as an .npz file"),
    ],
)
def test_faulty_data_is_refused(tmp_path, graph, arrays, cause):
    with pytest.raises(NetbakeError, match=re.escape(cause)):
        read_cases(Project(tmp_path).write("data.npz", arrays), graph)


def test_data_takes_the_model_s_types_and_may_leave_outputs_out(tmp_path, graph):
    arrays = {"x": ONE.astype(">f8"), "n": ONE, "m": ONE * 2}
    inputs, answers = read_cases(Project(tmp_path).write("data.npz", arrays), graph)
    assert {name: x.dtype for name, x in (inputs | answers).items()} == {"x": "int8", "n": "int64", "m": "int64"}
    assert inputs["x"].tolist() == [[1, 1]]


def test_seeded_integers_are_safe_as_indices(graph):
    inputs = seeded_inputs(graph, 500)
    assert set(inputs["n"].flat) == {0, 1}
    assert inputs["x"].min() < -100 and inputs["x"].max() > 100
