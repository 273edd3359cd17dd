"""The primitive `dot`, and the instructions that it becomes."""

import random
import re

import numpy as np
import pytest

import netbake
from netbake import NetbakeError, Schedule, Target
from netbake.autoschedule import Goal, default_schedule
from netbake.codegen.llvm.kernel import emit_module
from netbake.codegen.llvm.objects import optimized_module
from netbake.lowering import fit_to_machine
from netbake.target import llvm
from support.integer_functions import extremes, product


def run(schedule, target, inputs):
    [result] = schedule.function.outputs
    netbake.build(schedule, target=target)(*inputs, output := np.zeros(result.shape, result.dtype))
    return output


@pytest.mark.parametrize("seed", [*range(10), *(pytest.param(n, marks=pytest.mark.thorough) for n in range(10, 60))])
def test_any_group_of_any_types_in_any_vector(seed):
    rng = random.Random(seed)
    types = [rng.choice(["int8", "uint8", "int16"]) for _ in range(2)]
    function = product(rng.randint(1, 5), rng.choice([3, 8, 30, 67]), rng.choice([1, 5, 16, 37]), types)
    schedule = Schedule(function)
    i, j, k = schedule.get_loops(block := schedule.get_block("C"))
    k, step = schedule.split(k, factors=[None, rng.choice([2, 4, 4, 8, 16])])
    schedule.dot(step)
    match rng.choice(["columns", "columns", "depth", "scalar"]):
        case "columns":
            j, lane = schedule.split(j, factors=[None, rng.choice([3, 4, 8, 16, 32])])
            schedule.reorder(j, k, i, lane)
            schedule.unroll(i)
            schedule.vectorize(lane)
        case "depth":
            schedule.vectorize(schedule.split(k, factors=[None, rng.choice([4, 8])])[1])
    for name in rng.sample(["A", "B"], rng.randint(0, 2)):
        copy = schedule.pack(block, name)
        if types[name == "B"] != "int16" and rng.random() < 0.4:
            schedule.widen(copy)
    a, b = (extremes(np.random.default_rng(seed), tensor) for tensor in function.inputs)
    expected = (a.astype("int64") @ b.astype("int64")).astype("int32")
    np.testing.assert_array_equal(run(schedule, rng.choice(["native", "llvm", "c"]), [a, b]), expected)


def test_what_dot_and_widen_refuse():
    schedule = Schedule(product(4, 12, 4, ["uint8", "int8"]))
    _, j, k = schedule.get_loops(block := schedule.get_block("C"))
    for loop in (j, k):
        with pytest.raises(NetbakeError, match="must be a reduction loop of 2, 4, 8 or 16 steps"):
            schedule.dot(loop)
    with pytest.raises(NetbakeError, match="must be the innermost one"):
        schedule.dot(schedule.split(k, factors=[4, 3])[0])
    with pytest.raises(NetbakeError, match="not an intermediate tensor of bytes"):
        schedule.widen(block)
    with pytest.raises(NetbakeError, match="its layout is fixed"):
        schedule.pad_rows(block)
    schedule = Schedule(product(4, 4, 4, ["int32", "int8"]))
    with pytest.raises(NetbakeError, match="not a sum of products of small integers"):
        schedule.dot(schedule.get_loops(schedule.get_block("C"))[2])


@pytest.mark.parametrize(
    ("target", "first", "instruction"),
    [
        ("x86-64-v4 -mattr=+avx512vnni", "uint8", r"vpdpbusd\s.*%zmm"),
        ("x86-64-v3 -mattr=+avxvnni", "uint8", r"\{vex\}\s+vpdpbusd\s.*%ymm"),
        ("x86-64-v4", "uint8", r"vpmaddwd\s.*%zmm"),
        ("x86-64-v3", "int8", r"vpmaddwd\s.*%ymm"),
        ("x86-64", "uint8", r"\spmaddwd\s"),
        ("aarch64 -mattr=+dotprod", "int8", r"\ssdot\s"),
        ("aarch64", "uint8", r"\ssmlal2?\s"),
        ("armhf -mattr=+neon", "uint8", r"\svmlal\.s16\s"),
        ("armhf -mtriple=armv8a-linux-gnueabihf -mattr=+neon,+dotprod", "int8", r"\svsdot\.s8\s"),
        ("llvm -mtriple=wasm32-wasi -mattr=+simd128", "uint8", r"\si32x4\.dot_i16x8_s\s"),
        ("cortex-m4", "int8", r"\ssmlad\s"),
        ("llvm -mtriple=thumbv8.1m.main-none-eabihf -mcpu=cortex-m55", "int8", r"\svmlava\.s8\s"),
    ],
)
def test_the_default_rules_reach_each_targets_instruction(target, first, instruction):
    with Target(target) as machine:
        default_schedule(schedule := Schedule(product(12, 64, 32, [first, "int8"])), Goal())
        text = emit_module(fit_to_machine(netbake.lower(schedule), machine), machine)
    assembly = llvm.target_machine(machine.machine).emit_assembly(optimized_module(text, machine))
    assert re.search(instruction, assembly) and "maddubs" not in assembly
