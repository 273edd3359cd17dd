"""When optimising for size, the layers at the arena's peak run a strip of rows at a time."""

import random

import numpy as np
import pytest

from netbake.run.model import compile_imported
from support.onnx_graphs import assert_same, imported, parse, run_onnxruntime


def network(seed, is_quantized):
    """It widens, has a few layers of any kind at full size, shrinks, and then does most of its work."""
    rng, values = random.Random(seed), np.random.default_rng(seed)
    constants = {"s": np.float32(1 / 16), "z": np.uint8(rng.randrange(100, 150)), "ws": np.float32(1 / 256)}
    lines = ["t0 = DequantizeLinear(x, s, z)" if is_quantized else "t0 = Identity(x)"]

    def add(formula):
        n = len(lines)
        rounded = f"r{n} = {formula} q{n} = QuantizeLinear(r{n}, s, z) t{n} = DequantizeLinear(q{n}, s, z)"
        lines.append(rounded if is_quantized else f"t{n} = {formula}")

    def convolve(inputs, outputs, taps, stride=1, groups=1, dilation=1):
        n, weight = len(lines), values.integers(-40, 40, (outputs, inputs // groups, taps, taps), "int8")
        constants[f"w{n}"] = weight
        lines[-1] += f" k{n} = DequantizeLinear(w{n}, ws)"
        window = f"pads={[taps // 2 * dilation] * 4}, strides={[stride] * 2}, dilations={[dilation] * 2}"
        add(f"Conv<{window}, group={groups}>(t{n - 1}, k{n})")

    convolve(3, 16, 3)
    for kind in rng.sample(["pointwise", "depthwise", "dilated", "residual", "pool"], 2):
        if kind == "pool":
            add(f"MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(t{len(lines) - 1})")
        else:
            convolve(
                16, 16, 1 if kind == "pointwise" else 3, 1, 1 if kind == "pointwise" else 16, 1 + (kind == "dilated")
            )
        if kind == "residual":
            add(f"Add(t{len(lines) - 1}, t{len(lines) - 2})")
    convolve(16, 8, rng.choice([3, 5]), stride=4)
    convolve(8, 32, 7)
    for _ in range(3):
        convolve(32, 32, 7)
    shape = [rng.choice([1, 1, 2]), 3, rng.randint(57, 70), rng.randint(17, 24)]
    x = values.integers(0, 256, shape, "uint8") if is_quantized else values.standard_normal(shape, "float32")
    text = f"g ({'uint8' if is_quantized else 'float'}{shape} x) => (t{len(lines) - 1}) {{ {' '.join(lines)} }}"
    return parse(text, **constants), {"x": x}


@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(seed, marks=pytest.mark.thorough) for seed in range(2, 12))])
def test_strips_lower_the_peak_and_change_no_result(seed):
    model, inputs = network(seed, is_quantized=seed % 2)
    target = ["native", "llvm", "c -keys=cpu"][seed % 3]
    small = compile_imported(imported(model), optimize="size", target=target, threads=1 + (seed % 5 == 4))
    assert "strips" in [kernel["algorithm"] for kernel in small.report["kernels"]]
    widest = inputs["x"].nbytes // 3 * 16
    assert small.report["arena_bytes"] < widest
    # With scales that are powers of two, ONNX Runtime's floats are exact.
    tolerance = {"rtol": 0, "atol": 0} if seed % 2 else {"rtol": 1e-4, "atol": 1e-4}
    assert_same(list(small.run(inputs).values()), run_onnxruntime(model, inputs), **tolerance)


def test_a_tensor_that_is_needed_whole_is_not_cut():
    weight = np.ones((8, 8, 3, 3), "float32")
    text = """g (float[1,8,32,32] x) => (y) {
        a = Conv(x, w) m = GlobalAveragePool(a) b = Mul(a, m) y = Conv(b, w)
    }"""
    report = compile_imported(imported(parse(text, w=weight)), optimize="size").report
    assert "strips" not in [kernel["algorithm"] for kernel in report["kernels"]]
