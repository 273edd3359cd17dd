"""Small ONNX models, and the ways to run them: in netbake, and in ONNX Runtime for the expected values."""

import json
import os
from unittest import mock

import numpy as np
import onnx
import onnxruntime

from netbake.frontend.onnx import import_proto
from netbake.graph.evaluate import evaluate_graph
from netbake.graph.ir import Graph
from netbake.run.model import compile_imported

IR_VERSION = 10


def parse(text, opset=21, **constants):
    """A model from ONNX's text format, with initializers by name."""
    model = onnx.parser.parse_model(f'<ir_version: {IR_VERSION}, opset_import: ["": {opset}, "my": 1]>\n{text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    return model


def make_model(nodes, inputs, constants, outputs, opset=21):
    """A model whose inputs have the types and shapes of the arrays `inputs`."""
    infos = [
        onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in inputs.items()
    ]
    stored = [onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()]
    graph = onnx.helper.make_graph(nodes, "test", infos, [onnx.ValueInfoProto(name=name) for name in outputs], stored)
    opsets = {node.domain: 1 for node in nodes} | {"": opset}
    imports = [onnx.helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    return onnx.helper.make_model(graph, ir_version=IR_VERSION, opset_imports=imports)


def one_node(op, *arguments, opset=21, outputs=1, **attributes):
    """A model and its inputs. An array is an input, a list or a number is a constant, and None is absent."""
    names = ["" if x is None else f"x{position}" for position, x in enumerate(arguments)]
    given = {name: x for name, x in zip(names, arguments, strict=True) if name}
    inputs = {name: x for name, x in given.items() if isinstance(x, np.ndarray)}
    constants = {name: x for name, x in given.items() if name not in inputs}
    results = [f"y{position}" for position in range(outputs)]
    domain, _, op = op.rpartition(".")
    node = onnx.helper.make_node(op, names, results, domain=domain, **attributes)
    return make_model([node], inputs, constants, results, opset), inputs


def noise(*shape, dtype="float32", seed=0):
    values = np.random.default_rng([seed, *shape]).standard_normal(shape)
    return np.asarray(values if np.dtype(dtype).kind == "f" else np.rint(values * 5).astype("int64")).astype(dtype)


def imported(model, **options):
    result = import_proto(model, **options)
    return result.builder.finish(result.inputs, result.outputs)


def run_evaluator(model, inputs, **options):
    """The outputs in order, from a graph that has been through JSON as it is in a build."""
    result = imported(model, **options)
    graph = Graph.from_json(json.loads(json.dumps(result.graph.to_json())))
    weights = dict(zip(graph.weights, result.weights.values(), strict=True))
    return list(evaluate_graph(graph, weights, inputs).values())


def run_compiled(model, inputs, **attributes):
    return list(compile_imported(imported(model), **attributes).run(inputs).values())


def run_onnxruntime(model, inputs):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, inputs)


def assert_same(actual, expected, rtol=1e-5, atol=1e-6):
    for result, wanted in zip(actual, map(np.asarray, expected), strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype)
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(result, wanted)
        else:
            np.testing.assert_allclose(result.astype("float64"), wanted.astype("float64"), rtol=rtol, atol=atol)


def assert_gives(model, inputs, expected, **tolerance):
    assert_same(run_evaluator(model, inputs), expected, **tolerance)
    assert_same(run_compiled(model, inputs), expected, **tolerance)
    with mock.patch.dict(os.environ, CFLAGS="-std=c99 -pedantic -Wall -Wextra -Werror -O0"):
        assert_same(run_compiled(model, inputs, target="c -keys=cpu"), expected, **tolerance)


def assert_matches_onnxruntime(model, inputs, **tolerance):
    assert_gives(model, inputs, run_onnxruntime(model, inputs), **tolerance)
