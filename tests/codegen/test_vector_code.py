"""Guards speed without a clock: the inner loops of hot kernels multiply and add whole vectors, in registers."""

import dataclasses
import functools
import re
from typing import NamedTuple

import pytest
from onnx import helper

import netbake
from netbake import Target
from netbake.autoschedule import Goal
from netbake.codegen.llvm.objects import optimized_module
from netbake.driver.steps import lower
from netbake.passes.optimize import optimize
from netbake.plan.scheduling import Problem, solve
from netbake.target import llvm
from support.onnx_graphs import imported, make_model, noise


class Syntax(NamedTuple):
    """Patterns for a multiplication of whole vectors, for any at all, and for a vector to or from the stack."""

    whole: str
    any: str = r"\b(v?mul[sp]s|vfn?m(add|sub)\d+[sp]s|fmla|fmls|fmul|fn?m(add|sub))\s"
    spill: str = r"(16|32|64)-byte (Folded )?(Spill|Reload)"


HELIUM = "llvm -mtriple=thumbv8.1m.main-none-eabihf -mcpu=cortex-m55"
TARGETS = {
    "x86-64-v4": Syntax(r"vfn?m(add|sub)\d+ps\s.*%zmm"),
    "x86-64-v3": Syntax(r"vfn?m(add|sub)\d+ps\s.*%ymm"),
    "x86-64 -mcpu=sandybridge": Syntax(r"vmulps\s.*%ymm"),
    "x86-64": Syntax(r"mulps\s.*%xmm"),
    "aarch64": Syntax(r"fml[as]\s+v\d+\.4s"),
    HELIUM: Syntax(r"v(fma|mul)\.f32\s+q", r"v(fma|mul|mla)\.f32"),
    "armhf -mattr=+neon": Syntax(r"v(mla|mul)\.f32\s+q", r"v(mul|mla)\.f32"),
    "llvm -mtriple=wasm32-wasi -mattr=+simd128": Syntax(r"f32x4\.mul", r"f32(x4)?\.mul"),
}


def convolution(depth, channels, size, kernel, **attributes):
    """Between two others, as in a network, so that its channels are last. The first layer reads the input itself."""
    shapes = {"a": (depth, 2, 1, 1), "hot": (channels, depth // attributes.get("group", 1), kernel, kernel)}
    nodes = [
        helper.make_node("Conv", ["x", "a"], ["before"]),
        helper.make_node("Conv", ["before" if depth > 3 else "x", "hot"], ["after"], "hot", **attributes),
        helper.make_node("Conv", ["after", "b"], ["y"]),
    ]
    inputs = {"x": (1, 2 if depth > 3 else depth, size, size)}
    return nodes[depth <= 3 :], inputs, {**shapes, "b": (2, channels, 1, 1)}


def layer(op, inputs, constants, **attributes):
    return [helper.make_node(op, [*inputs, *constants], ["y"], "hot", **attributes)], inputs, constants


FAMILIES = {
    "matrix product": layer("MatMul", {"x": (128, 384)}, {"w": (384, 384)}),
    "matrix-vector product": layer("Gemm", {"x": (1, 512)}, {"w": (1024, 512)}, transB=1),
    "product of activations": layer("Gemm", {"a": (96, 64), "b": (128, 64)}, {}, transB=1),
    "first layer": convolution(3, 64, 112, 7, strides=[2, 2], pads=[3] * 4),
    "pointwise convolution": convolution(64, 128, 28, 1),
    "strided convolution": convolution(64, 128, 28, 3, strides=[2, 2], pads=[1] * 4),
    "depthwise convolution": convolution(192, 192, 28, 3, group=192, pads=[1] * 4),
    "3 x 3 convolution": convolution(64, 64, 56, 3, pads=[1] * 4),
    "attention": layer("Attention", dict.fromkeys("qkv", (1, 4, 128, 64)), {}),
    "lstm": layer("LSTM", {"x": (24, 1, 64)}, {"w": (1, 512, 64), "r": (1, 512, 128)}, hidden_size=128),
}


@functools.cache
def hottest_function(family):
    nodes, *tensors = FAMILIES[family]
    inputs, constants = ({name: noise(*shape) for name, shape in shapes.items()} for shapes in tensors)
    kernels = optimize(imported(make_model(nodes, inputs, constants, ["y"], opset=23)).graph).kernels
    return max((k.function for k in kernels if "hot" in k.layers), key=lambda function: len(function.blocks))


def innermost_loops(family, target, folder, algorithm="direct"):
    """The assembly of each loop that holds no other."""
    problem = Problem(hottest_function(family), Target(target), Goal())
    solution = solve(dataclasses.replace(problem, settled=problem.algorithms()[algorithm]), {})
    lower("kernel", solution.description, source := folder / "kernel.ll")
    machine = llvm.target_machine.__wrapped__(Target(target).machine)
    machine.set_asm_verbosity(True)
    assembly = machine.emit_assembly(optimized_module(source.read_text(), Target(target)))
    blocks = re.split(r"^(?=\.LBB\d+_\d+:|(?:#|//|@) %bb\.\d+:)", assembly, flags=re.MULTILINE)
    loops = {re.match(r"\.L(\w+)", block)[1]: block for block in blocks if "This Inner Loop Header" in block}
    for block in blocks:
        if (header := re.search(r"in Loop: Header=(\w+)", block)) and header[1] in loops:
            loops[header[1]] += block
    return list(loops.values())


def faults(loops, syntax):
    """Of the loop with the most multiplications, which is the whole tile. The others are tails and borders."""
    # Activations divide, and Winograd's transforms subtract.
    products = [loop for loop in loops if not re.search(r"div|sub(ps|\.f32)|(f|x4\.)sub", loop)]
    hottest = max(products, key=lambda loop: len(re.findall(syntax.any, loop)))
    whole, total, spills = (len(re.findall(pattern, hottest)) for pattern in syntax)
    checks = {"too few products": whole < 4, "narrow products": whole < 0.9 * total, "spills": spills > 0}
    return [fault for fault, is_there in checks.items() if is_there]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("family", FAMILIES)
def test_hot_loops_multiply_whole_vectors_and_do_not_spill(family, target, tmp_path):
    algorithm = "winograd4" if family == "3 x 3 convolution" else "direct"
    assert faults(innermost_loops(family, target, tmp_path, algorithm), TARGETS[target]) == []


@pytest.mark.parametrize("target", ["x86-64-v4", "x86-64-v3", "aarch64"])
@pytest.mark.parametrize(
    ("family", "algorithm"),
    [("matrix product", "strassen"), ("first layer", "winograd4x1"), ("strided convolution", "winograd2")],
)
def test_so_do_those_of_the_algorithms_that_multiply_less(family, algorithm, target, tmp_path):
    assert faults(innermost_loops(family, target, tmp_path, algorithm), TARGETS[target]) == []


def test_webassembly_folds_the_constants_of_addresses_into_its_loads(tmp_path):
    loops = innermost_loops("matrix product", "wasm32-wasi -mattr=+simd128", tmp_path)
    offsets = re.findall(r"v128\.load32_splat\s+(\d+)", max(loops, key=lambda loop: loop.count("f32x4.mul")))
    assert sorted(map(int, offsets)) == [row * 384 * 4 for row in range(4)]


@pytest.mark.parametrize("target", ["x86-64-v3", "aarch64"])
def test_scalar_code_is_noticed(target, tmp_path):
    with netbake.PassContext(disabled_pass=["vectorize_loops"]):
        assert "narrow products" in faults(innermost_loops("matrix product", target, tmp_path), TARGETS[target])


def test_a_tile_that_outgrows_the_registers_is_noticed(tmp_path):
    loops = innermost_loops("matrix product", "x86-64-v3 -keys=avx512", tmp_path)
    assert "spills" in faults(loops, TARGETS["x86-64-v3"])
