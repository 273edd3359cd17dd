"""Updates share memory with their bases, which must never cost a reader its old values."""

import numpy as np
import pytest

from netbake.passes.optimize import optimize
from support.onnx_graphs import assert_same, imported, noise, parse, run_compiled, run_onnxruntime

INPUTS = {"x": noise(6, 8), "at": np.array([[4], [1], [4]]), "u": noise(3, 8)}
CONSTANTS = {"w": noise(8, 8), "table": noise(6, 8, seed=1), "rows": [[5], [0], [2]], "new": noise(3, 8, seed=1)}
# Nodes, and the number of kernels.
GRAPHS = {
    "an input is copied": ("y = ScatterND(x, at, u)", 2),
    "a weight is copied": ("y = ScatterND(table, at, u)", 2),
    "a product is not": ("m = MatMul(x, w)  y = ScatterND(m, at, u)", 2),
    "nor is another update": ('s = ScatterND(x, at, u)  y = ScatterND<reduction="add">(s, rows, u)', 3),
    "nor a concatenation": ("a = Exp(u)  b = MatMul(u, w)  c = Concat<axis=0>(a, b)  y = ScatterND(c, at, u)", 3),
    "nor a base that was read earlier": (
        "m = MatMul(x, w)  r = ReduceMax(m)  s = ScatterND(m, at, u)  y = Sub(s, r)",
        4,
    ),
    "an earlier reader stays earlier": (
        "m = MatMul(x, w)  p = Softmax(m)  s = ScatterND(m, at, u)  t = Add(p, s)  y = Softmax(t)",
        5,
    ),
    "a later reader needs a copy": ("m = MatMul(x, w)  s = ScatterND(m, at, u)  y = Sub(s, m)", 4),
    "so does one that fusion makes later": ("m = MatMul(x, w)  e = Exp(m)  s = ScatterND(m, at, u)  y = Sub(s, e)", 4),
    "or one of a part": (
        "b = MatMul(u, w)  c = Concat<axis=0>(u, b)  s = ScatterND(c, at, u)  r = ReduceMax(s)  y = Add(b, r)",
        6,
    ),
    "or the update itself": ("m = MatMul(x, w)  g = GatherND(m, rows)  y = ScatterND(m, at, g)", 3),
    "two updates of one base": (
        "m = MatMul(x, w)  a = ScatterND(m, at, u)  b = ScatterND(m, rows, u)  y = Concat<axis=1>(a, b)",
        4,
    ),
    "constants are folded": ("s = ScatterND(table, rows, new)  y = Add(x, s)", 1),
    "even into an output": ("y = ScatterND(table, rows, new)", 1),
}


def check(model, inputs, **attributes):
    assert_same(run_compiled(model, inputs, **attributes), run_onnxruntime(model, inputs), rtol=1e-4, atol=1e-4)
    return optimize(imported(model).graph).kernels


@pytest.mark.parametrize("name", GRAPHS)
def test_a_base_is_copied_only_if_it_must_be(name):
    nodes, count = GRAPHS[name]
    model = parse(f"g (float[6,8] x, int64[3,1] at, float[3,8] u) => (y) {{ {nodes} }}", **CONSTANTS)
    assert len(check(model, INPUTS)) == count


def test_a_large_constant_with_few_updates_is_not_stored():
    text = "g (float[1] x) => (y) { z = ConstantOfShape(shape)  s = ScatterND(z, rows, new)  y = Add(x, s) }"
    kernels = check(parse(text, shape=[200_000, 8], **CONSTANTS), {"x": noise(1)})
    assert [constant.shape for kernel in kernels for constant in kernel.function.constants] == [(3, 8)]


def test_an_update_follows_its_base_into_another_layout():
    text = """g (float[2,8,40,50] x, int64[2,16,40,50] at, float[2,16,40,50] u) => (y) {
        c = Conv(x, w)  s = ScatterElements<axis=2, reduction="add">(c, at, u)  y = Conv(s, v) }"""
    places = np.random.default_rng(0).integers(0, 40, (2, 16, 40, 50))
    inputs = {"x": noise(2, 8, 40, 50), "at": places, "u": noise(*places.shape)}
    _, update, _ = check(parse(text, w=noise(16, 8, 1, 1), v=noise(8, 16, 1, 1)), inputs, threads=2)
    assert update.function.outputs[0].shape == (2, 40, 50, 16)


def test_updates_in_a_scan():
    text = """g (float[6,8] x, int64[4,3,1] at, float[3,8] u) => (y, z) {
        y, z = Scan<num_scan_inputs=1, body = b (old, places) => (next, fresh) {
            fresh = ScatterND(table, places, u)  m = MatMul(old, w)  next = ScatterND<reduction="max">(m, places, u)
        }>(x, at) }"""
    check(parse(text, **CONSTANTS), INPUTS | {"at": np.random.default_rng(0).integers(0, 6, (4, 3, 1))})
