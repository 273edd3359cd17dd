"""The layers at the arena's peak, for size, or around a large tensor, for speed, run a strip of rows at a time."""

import random
from pathlib import Path

import numpy as np
import pytest

from netbake import NetbakeWarning
from netbake.run.model import compile_imported
from support.onnx_graphs import assert_same, imported, noise, parse, run_onnxruntime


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


def window(taps, stride=1, dilation=1):
    return f"pads={[taps // 2 * dilation] * 4}, strides={[stride] * 2}, dilations={[dilation] * 2}"


# What follows `a`, which has 37 channels. `d3` and `d5` are depthwise, and `p` and `q` have 37 and 11 channels.
CHAINS = {
    "bottleneck": f"b = Conv<{window(3)}, group=37>(a, d3) c = Relu(b) y = Conv(c, q)",
    "strided": f"y = Conv<{window(5, stride=2)}, group=37>(a, d5)",
    "two_windows": f"b = Conv<{window(3, dilation=2)}, group=37>(a, d3) y = Conv<{window(3)}, group=37>(b, d3)",
    "residual": f"b = Conv<{window(3)}, group=37>(a, d3) c = Conv(b, p) y = Add(c, a)",
    "pool": f"y = MaxPool<kernel_shape=[3,3], {window(3, stride=2)}, ceil_mode=1>(a)",
    "average": "y = AveragePool<kernel_shape=[2,2], strides=[2,2]>(a)",
    "wide_padding": f"b = Conv<{window(5, dilation=2)}, group=37>(a, d5) y = Conv(b, q)",
    "transposed": "y = ConvTranspose<strides=[2,2]>(a, t)",
}


def chain(name, shape=(1, 5, 131, 59)):
    shapes = {"e": (37, 5, 1, 1), "d3": (37, 1, 3, 3), "d5": (37, 1, 5, 5), "p": (37, 37, 1, 1), "q": (11, 37, 1, 1)}
    weights = {key: noise(*sizes) / 4 for key, sizes in (shapes | {"t": (37, 3, 2, 2)}).items()}
    text = f"g (float{list(shape)} x) => (y) {{ [first] s = Conv(x, e) a = Relu(s) {CHAINS[name]} }}"
    return parse(text, **weights), {"x": noise(*shape)}


def run_chain(name, shape, **options):
    model, inputs = chain(name, shape)
    built = compile_imported(imported(model), **options)
    assert_same(list(built.run(inputs).values()), run_onnxruntime(model, inputs), rtol=1e-4, atol=1e-4)
    return built.report


@pytest.mark.thorough
def test_a_chain_never_stores_its_large_tensors():
    report = run_chain("bottleneck", (1, 5, 131, 59))
    [kernel] = report["kernels"]
    assert (kernel["algorithm"], kernel["layers"]) == ("strips", ["first", "a", "b", "c", "y"])
    assert report["arena_bytes"] < 5 * 59 * 37 * 4


@pytest.mark.thorough
@pytest.mark.parametrize(
    "name, shape, options",
    [
        *((name, (1, 5, 131, 59), {"threads": 1 + n % 2}) for n, name in enumerate(CHAINS) if n),
        ("bottleneck", (2, 5, 67, 61), {"threads": 2}),
        ("average", (1, 5, 1103, 7), {"target": None}),
        ("pool", (1, 5, 131, 59), {"target": "c", "threads": 3}),
    ],
)
def test_chains_change_no_result(name, shape, options):
    assert run_chain(name, shape, **options)["kernels"][0]["algorithm"] == "strips"


def test_tensors_that_stay_in_cache_anyway_are_not_cut():
    report = run_chain("average", (1, 5, 20, 30))
    assert [kernel["algorithm"] for kernel in report["kernels"]] == ["direct", "direct"]


def test_an_old_record_that_may_be_for_a_layer_of_a_chain_gives_a_warning():
    tuning = Path(__file__).parents[1] / "release/max_pool.tuning"
    with pytest.warns(NetbakeWarning, match="max_pool.tuning:3: the record for maxpool fits no kernel"):
        compile_imported(imported(chain("pool")[0]), target="x86-64-v3", tuning=str(tuning))
