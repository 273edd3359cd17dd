"""WebAssembly's SIMD under node, and 32-bit NEON under QEMU. Each target is what the C compiler's flags imply."""

import json

import numpy as np
import pytest

from netbake import Target
from support import systems
from support.integer_models import assert_exact, integer_model
from support.onnx_graphs import assert_same, noise, parse, run_onnxruntime
from support.programs import EMULATED, Machine, bake, link_runner, outputs_of, sized_outputs_of
from support.random_graphs import random_graph
from support.ranged_graphs import ranged_graph, sizes_in
from support.tflite_cases import make_file
from support.tflite_oracles import assert_matches, run_micro

pytestmark = pytest.mark.thorough

NEON = {
    "neon32": ("cortex-a15", "-march=armv7-a", "-mfpu=neon"),
    "neon32-sdot": ("max", "-march=armv8.2-a+dotprod", "-mfpu=neon-fp-armv8"),
}


def machine_for(key, *wasm_flags):
    if key in NEON:
        (cpu, *flags), armhf = NEON[key], EMULATED["armhf"]
        return armhf._replace(preset=None, flags=(*armhf.flags, *flags), emulator=(*armhf.emulator, "-cpu", cpu))
    flags = ("--target=wasm32-wasi", "-msimd128", *wasm_flags)
    return Machine(None, flags=flags, emulator=systems.wasi(), compiler="clang", archiver="llvm-ar")


def outputs(graph, inputs, machine, key, folder):
    model = bake(graph, folder, machine=machine)
    report = json.loads(model.report.read_bytes())
    assert [Target(target).keys[0] for target in report["targets"]] == [key]
    return outputs_of(link_runner(model, machine), [inputs[tensor["name"]] for tensor in report["inputs"]], machine)


def assert_close(actual, expected):
    for array, wanted in zip(actual, expected, strict=True):
        assert_same([array], [wanted], rtol=0, atol=1e-6 + 1e-4 * abs(wanted).max())


# Borders, strides, a depthwise layer, Winograd's algorithm, and channels that fill no whole vector.
LAYERS = parse(
    """g (float[1,3,29,27] x) => (float[1,7] y) {
        a = Conv<pads=[1,1,1,1], strides=[2,2]>(x, first)
        b = Relu(a)
        c = Conv<pads=[1,1,1,1], group=22>(b, depthwise)
        d = Conv<pads=[1,1,1,1]>(c, window)
        e = MaxPool<kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,1]>(d)
        f = Flatten(e)
        y = MatMul(f, head)
    }""",
    first=noise(22, 3, 3, 3),
    depthwise=noise(22, 1, 3, 3),
    window=noise(32, 22, 3, 3),
    head=noise(32 * 8 * 7, 7),
)
IMAGE = {"x": noise(1, 3, 29, 27)}


@pytest.mark.parametrize("seed", [None, 4, 5])
@pytest.mark.parametrize("key", ["simd128", "neon32"])
def test_floats_agree_with_onnxruntime(tmp_path, key, seed):
    graph, inputs = (LAYERS, IMAGE) if seed is None else random_graph(seed)
    assert_close(outputs(graph, inputs, machine_for(key), key, tmp_path), run_onnxruntime(graph, inputs))


@pytest.mark.parametrize(("key", "seed"), [("simd128", 210), ("neon32", 211)])
def test_ranged_sizes_agree_with_onnxruntime(tmp_path, key, seed):
    graph, machine = ranged_graph(seed), machine_for(key)
    runner = link_runner(bake(graph.model, tmp_path, machine=machine, dims=graph.dims), machine)
    for inputs in graph.cases:
        expected = run_onnxruntime(graph.model, inputs)
        actual = sized_outputs_of(runner, sizes_in(graph, inputs), inputs.values(), expected, machine)
        assert_same(actual, expected, rtol=1e-4, atol=1e-4)


def test_relaxed_simd_fuses_multiplications_and_additions(tmp_path):
    machine = machine_for("simd128", "-mrelaxed-simd")
    node, *arguments = machine.emulator
    machine = machine._replace(emulator=(node, "--experimental-wasm-relaxed-simd", *arguments))
    assert_close(outputs(LAYERS, IMAGE, machine, "simd128", tmp_path), run_onnxruntime(LAYERS, IMAGE))
    assert b"\xfd\x85\x02" in b"".join(path.read_bytes() for path in tmp_path.glob("**/kernels/*.o"))  # relaxed_madd


@pytest.mark.parametrize(("key", "seed"), [("simd128", 30), ("neon32", 31), ("neon32-sdot", 32)])
def test_integer_layers_are_exact(tmp_path, key, seed):
    net = integer_model(seed)
    assert_exact(net, outputs(net.model(), net.inputs, machine_for(key), key, tmp_path))


@pytest.mark.parametrize("key", ["simd128", "neon32"])
def test_fixed_point_arithmetic_gives_tflite_micros_outputs(tmp_path, key):
    file = make_file([(name, "int8", "micro") for name in ("add", "factors_above_one", "mean")])
    (path := tmp_path / "net.tflite").write_bytes(file.data())
    machine, cases = machine_for(key), file.cases(2)
    runner = link_runner(bake(path, tmp_path, machine=machine), machine)
    assert_matches([outputs_of(runner, case, machine) for case in cases], run_micro(file.data(), cases))


def test_neon_keeps_subnormal_numbers_where_other_machines_do(tmp_path):
    graph = parse(
        """g (float[8,16] x) => (float[8,16] doubled, float[8,16] logarithm) {
            doubled = Add(x, x)
            product = MatMul(x, w)
            logarithm = Log(product)
        }""",
        w=np.eye(16, dtype="float32"),
    )
    x = np.linspace(1e-40, 1e-39, 128, dtype="float32").reshape(8, 16)
    doubled, logarithm = outputs(graph, {"x": x}, machine_for("neon32"), "neon32", tmp_path)
    np.testing.assert_array_equal(doubled, x + x)
    np.testing.assert_allclose(logarithm, np.log(x.astype(float)), rtol=1e-6)
