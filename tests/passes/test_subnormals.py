import numpy as np
import pytest

import netbake
from netbake.passes.optimize import optimize
from support.onnx_graphs import assert_same, imported, noise, parse, run_compiled, run_onnxruntime

ROW = np.float32([0, 1e-45, 3e-42, 1e-38, 2e-38, 1e-30, 0.5, 0])
CONSTANTS = {"tiny": np.float32(1e-38), "huge": np.float32(1e38), "zero": np.float32(0), "w": np.eye(8, dtype="f")}


def model_of(nodes, rows=1):
    return parse(f"g (float[{rows}, 8] x) => (y) {{ {nodes} }}", **CONSTANTS)


@pytest.mark.parametrize(
    "nodes",
    [
        "a = Add(x, tiny)  y = Log(a)",
        "a = Max(x, tiny)  y = Div(x, a)",
        "a = Mul(x, huge)  b = Sqrt(x)  c = Sign(x)  d = Sin(x)  e = Atan(x)  y = Concat<axis = 0>(a, b, c, d, e)",
        "y = Greater(x, zero)",
        "p = MatMul(x, w)  a = Add(p, tiny)  y = Log(a)",
        "p = MatMul(x, w)  a = Max(p, tiny)  c = Concat<axis = 0>(a, a)  y = Reciprocal(c)",
        "s = Softmax(x)  p = MatMul(s, w)  m = Mul(p, zero)  a = Add(m, tiny)  y = Log(a)",
        "a = Add(x, tiny)  b = Log(a)  p = MatMul(b, w)  y = Add(p, b)",
    ],
)
def test_subnormal_inputs_and_constants_count(nodes):
    model, inputs = model_of(nodes), {"x": ROW[None]}
    expected = run_onnxruntime(model, inputs)
    for target in ("native", "c"):
        assert_same(run_compiled(model, inputs, target=target), expected, atol=3e-45)


def test_every_thread_takes_the_kernels_mode():
    model, x = model_of("a = Add(x, tiny)  y = Log(a)", rows=100_000), np.tile(ROW, (100_000, 1))
    assert_same(run_compiled(model, {"x": x}, threads=2), [np.log(x + CONSTANTS["tiny"])])


@pytest.mark.parametrize(
    "nodes",
    [
        "p = MatMul(x, w)  a = Div(p, huge)  y = Max(a, zero)",
        "p = MatMul(x, w)  s = Sigmoid(p)  y = Mul(p, s)",
        "y = Softmax(x)",
        "s = Constant<value_ints = [1, 1, 4, 8]>()  q = Reshape(x, s)  y = Attention(q, q, q)",
    ],
)
def test_kernels_that_breed_subnormals_flush_them(nodes):
    model = model_of(nodes, rows=4)
    model.opset_import[0].version = 23
    assert {kernel.flushes for kernel in optimize(imported(model).graph).kernels} == {True}


def test_a_recurrent_layer_flushes():
    model = parse("g (float[5, 1, 4] x) => (y) { y = GRU<hidden_size = 4>(x, w, w) }", w=noise(1, 12, 4))
    assert all(k.flushes for k in optimize(imported(model).graph).kernels if k.function.blocks[0].step is not None)


def test_state_that_decays_reaches_zero(project):
    """Left to itself, nine tenths of the least subnormals rounds back to them for ever."""
    spec = """
    inputs: {x: {shape: [1]}, level: {shape: [1]}, rate: {value: 0.9}}
    layers: [{name: kept, op: mul, inputs: [level, rate]}, {name: y, op: add, inputs: [kept, x]}]
    state: {level: y}
    """
    model = netbake.compile(project.write("decay.yaml", spec))
    levels = [model.run({"x": [1e-30 * (call == 0)]})["y"][0] for call in range(400)]
    assert levels[100] == pytest.approx(1e-30 * 0.9**100, rel=1e-4, abs=0) and levels[-1] == 0
