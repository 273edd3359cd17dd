"""ONNX's own tests of single operators, run through `netbake.onnx_backend`.

One case of each operator is compiled, and the evaluator runs the graphs of the rest. Compiling those too
takes minutes, and is left to `pytest -m thorough`.
"""

import functools
import re
import types
import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests

from netbake import NetbakeError, onnx_backend
from netbake.graph.evaluate import evaluate_graph
from netbake.ops.casting import TYPE_CODES
from netbake.te.dtypes import STORABLE
from support.onnx_graphs import assert_same, run_onnxruntime

# Each line has a test, and the operator that its error must name.
REFUSED = dict(line.split() for line in Path(__file__).with_name("refused.txt").read_text().splitlines())

# These ask for more digits than their own arithmetic has: log(1 + 1e-18), or a zero that is someone else's rounding
# error. They are held to the precision of the type, relative to the largest output.
ROUNDED = re.compile(
    r"test_(logsoftmax_small_log_probability_float(32|64)_.*_expanded(_ver18)?|dft_inverse(_opset19)?)"
)

# The stored result counts places beyond the padding in the divisor. ONNX Runtime and PyTorch do not.
MISTAKEN = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"

# The stored results are NumPy's draws, so only types and shapes can agree. test_random.py tests the distributions.
DRAWN = re.compile(r"test_(bernoulli.*|training_dropout(_default)?(_mask)?)")


@functools.cache
def node_tests():
    """Those in ONNX's own domains, on tensors of the types that netbake has."""
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    codes = {TYPE_CODES[dtype] for dtype in STORABLE}
    return {
        case.name: case
        for case in cases
        if all(node.domain in ("", "ai.onnx", "ai.onnx.ml") for node in case.model.graph.node)
        and all(
            info.type.tensor_type.elem_type in codes for info in (*case.model.graph.input, *case.model.graph.output)
        )
    }


def runs():
    kinds = set()
    for name, case in node_tests().items():
        graph = case.model.graph
        kind = graph.node[0].op_type
        if name in REFUSED:
            continue
        if len(graph.node) == 1 and kind not in kinds:
            kinds.add(kind)
            yield name, "compiled"
        else:
            yield name, "evaluated"
            yield pytest.param(name, "compiled", marks=pytest.mark.thorough)


def evaluated(model):
    return types.SimpleNamespace(run=functools.partial(evaluate_graph, model.graph, model.weights))


def arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in values]


@pytest.mark.parametrize(("name", "how"), list(runs()))
def test_passes(name, how, monkeypatch):
    if how == "evaluated":
        monkeypatch.setattr(onnx_backend, "compile_imported", evaluated)
    case = node_tests()[name]
    prepared = onnx_backend.prepare(case.model)
    for inputs, outputs in case.data_sets:
        inputs, outputs = arrays(inputs), arrays(outputs)
        if name == MISTAKEN:
            outputs = run_onnxruntime(case.model, {"x": inputs[0]})
        for actual, expected in zip(prepared.run(inputs), outputs, strict=True):
            if DRAWN.fullmatch(name):
                assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
                continue
            rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol  # as in ONNX's runner
            atol = np.finfo(expected.dtype).eps * abs(expected).max() if ROUNDED.fullmatch(name) else case.atol
            assert_same([actual], [expected], rtol=rtol, atol=atol)


@pytest.mark.parametrize("name", REFUSED)
def test_is_refused_by_name(name):
    case = node_tests()[name]
    with pytest.raises(NetbakeError, match=REFUSED[name]):
        onnx_backend.run_model(case.model, arrays(case.data_sets[0][0]))


def test_the_cases_are_all_there():
    assert len(node_tests()) >= 1987
