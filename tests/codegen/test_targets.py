"""Models on other machines: run under QEMU where Debian has a compiler, and else only emitted."""

import json
import re
import shutil

import numpy as np
import pytest

import netbake
from netbake import NetbakeError, Schedule, Target, te
from netbake.codegen import llvm
from netbake.lowering import fit_to_machine
from support import needs
from support.builds import Build
from support.onnx_graphs import assert_same, noise, parse, run_onnxruntime
from support.programs import CORTEX_M4, DIGITS, EMULATED, HOST, bake, link_runner, outputs_of, run
from support.random_graphs import random_graph

PAGE = (needs.ROOT / "docs" / "targets.md").read_text("utf-8")
[CROSS_BUILD] = re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)

MODEL_TESTS = """
import netbake
env = Environment(tools=["gcc", "gnulink", "ar", netbake.tool], CC="{cc}", LINKFLAGS=["-static"])
env.Append(CCFLAGS=["-O1", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"])
for model in ("digits", "tiny"):
    for kind, attributes in (("llvm", {{}}), ("c", {{"target": "c"}})):
        library = env.ModelLibrary(name=f"{{model}}_{{kind}}", src=f"{{model}}/{{model}}.yaml", **attributes)
        env.ModelTest(name=f"{{model}}_{{kind}}_test", model=library, data=f"{{model}}/check.npz", runner="{runner}")
"""

ONE_LIBRARY = """
import netbake
env = Environment(tools=["gcc", "ar", netbake.tool], CC="arm-none-eabi-gcc", CCFLAGS=ARGUMENTS["flags"].split())
env.ModelLibrary(name="net", src="net.yaml")
"""

# A convolution with an epilogue, a pool, a checked index and a product: vectors, tails and scalars.
SMALL = parse(
    """g (float[1,3,7,7] x, int64[2] at) => (float[2,9] y) {
        c = Conv<pads=[1,1,1,1]>(x, filters)
        t = Tanh(c)
        p = GlobalAveragePool(t)
        f = Flatten(p)
        m = MatMul(f, w)
        r = Gather(rows, at)
        y = Add(m, r)
    }""",
    filters=noise(21, 3, 3, 3),
    w=noise(21, 9),
    rows=noise(4, 9),
)
SMALL_INPUTS = {"x": noise(1, 3, 7, 7), "at": np.array([3, -4])}


def targets_of(report):
    return json.loads(report.read_bytes())["targets"]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "aarch64" else pytest.mark.thorough) for name in EMULATED]
)
def test_model_tests_pass_under_qemu_on_both_back_ends(tmp_path, name):
    machine, build = EMULATED[name], Build(tmp_path)
    shutil.copytree(DIGITS, tmp_path / "digits")
    shutil.copytree(needs.shared("example"), tmp_path / "tiny")
    rules = MODEL_TESTS.format(cc=machine.tool("gcc"), runner=needs.program(machine.emulator[0]))
    (tmp_path / "SConstruct").write_text(rules)
    passed = re.findall(r"^PASS (\w+)", build.scons("netbake-test").text, re.MULTILINE)
    assert sorted(passed) == ["digits_c", "digits_llvm", "tiny_c", "tiny_llvm"]
    [target] = targets_of(tmp_path / "digits_llvm.netbake.json")
    assert target.startswith(f"llvm -mtriple={name.removesuffix('hf')}")


@pytest.mark.parametrize(("seed", "machine"), [*enumerate(EMULATED.values())])
def test_random_graphs_agree_with_onnxruntime_on_the_presets(tmp_path, seed, machine):
    graph, inputs = random_graph(seed)
    runner = link_runner(bake(graph, tmp_path, machine=machine, threads=2), machine)
    for actual, expected in zip(
        outputs_of(runner, inputs.values(), machine), run_onnxruntime(graph, inputs), strict=True
    ):
        assert_same([actual], [expected], rtol=0, atol=1e-6 + 1e-4 * abs(expected).max())


def test_the_cross_build_in_the_manual_passes_its_test(tmp_path):
    needs.program("aarch64-linux-gnu-gcc"), needs.program("qemu-aarch64")
    shutil.copytree(DIGITS, tmp_path, dirs_exist_ok=True)
    (tmp_path / "SConstruct").write_text(CROSS_BUILD)
    assert "PASS digits" in Build(tmp_path).scons("netbake-test").text
    assert "-mcpu=cortex-a53" in targets_of(tmp_path / "digits.netbake.json")[0]


@pytest.mark.thorough
def test_the_target_follows_the_flags_and_falls_back_to_c(tmp_path):
    CORTEX_M4.tool("gcc")
    build = Build(tmp_path).add_model()
    (tmp_path / "SConstruct").write_text(ONE_LIBRARY)
    for flags, target, architecture, has_hard_floats in [
        ("-mcpu=cortex-m4 -mfloat-abi=hard", "llvm -mtriple=thumbv7em-unknown-none-eabihf", "v7E-M", True),
        ("-mcpu=cortex-m4", "llvm -mtriple=thumbv7em-unknown-none-eabi", "v7E-M", False),
        ("-mcpu=cortex-m0", "llvm -mtriple=thumbv6m-unknown-none-eabi", "v6S-M", False),
        ("-mcpu=arm7tdmi", "c", "v4T", False),
        ("-mcpu=arm926ej-s", "c", "v5TEJ", False),
    ]:
        assert build.scons(f"flags={flags}").steps["codegen"] >= 2
        assert targets_of(tmp_path / "net.netbake.json")[0].split()[:2] == target.split()
        attributes = run(CORTEX_M4.tool("readelf"), "-A", tmp_path / "libnet.a")
        assert set(re.findall(r"Tag_CPU_arch: (\S+)", attributes)) == {architecture}
        assert ("Tag_ABI_VFP_args: VFP registers" in attributes) == has_hard_floats


def test_a_tensor_that_a_32_bit_target_cannot_address_is_refused(tmp_path):
    graph = parse("g (float[1024,1024,512] x) => (float[1024,1024,512] y) { y = Relu(x) }")
    with pytest.raises(NetbakeError, match="2,147,483,648 bytes in one piece"):
        bake(graph, tmp_path, target="armhf")


@pytest.fixture(scope="module")
def every_level(tmp_path_factory):
    needs.program("qemu-x86_64")
    if "x86_64" not in run(*HOST.cc, "-dumpmachine"):
        pytest.skip("needs a C compiler for x86-64")
    levels = ["x86-64-v4", "x86-64-v3", "x86-64-v2", "x86-64"]
    return bake(SMALL, tmp_path_factory.mktemp("levels"), target=levels)


def emulating(cpu):
    """Without `check`, QEMU does not warn of features that it leaves out. It logs each function that runs."""
    return HOST._replace(emulator=("qemu-x86_64", "-cpu", f"{cpu},check=off", "-d", "in_asm", "-D", "ran.log"))


@pytest.mark.parametrize(
    ("cpu", "level"),
    [
        ("qemu64", "x86-64"),
        ("Conroe", "x86-64"),
        ("Nehalem", "x86-64-v2"),
        ("SandyBridge", "x86-64-v2"),
        ("Haswell", "x86-64-v3"),
        ("Haswell,-fma", "x86-64-v2"),
        ("Haswell,-xsave", "x86-64-v2"),  # as under a system that does not save the wide registers
    ],
)
def test_one_binary_picks_the_highest_level_that_the_processor_has(every_level, cpu, level):
    runner = link_runner(every_level, flags=["-static"])
    actual = outputs_of(runner, SMALL_INPUTS.values(), emulating(cpu))
    assert_same(actual, run_onnxruntime(SMALL, SMALL_INPUTS), atol=1e-5)
    report = json.loads(every_level.report.read_bytes())
    position = [target.rpartition("=")[2] for target in report["targets"]].index(level)
    ran = set(re.findall(r"^IN: (net_\w+_[0-9a-f]{10})$", runner.with_name("ran.log").read_text(), re.MULTILINE))
    assert ran == {kernel["symbols"][position] for kernel in report["kernels"]}


def test_the_levels_share_the_parameters_that_suit_them_all(every_level):
    """AVX2 covers 21 channels with a tile of three vectors, which AVX-512's panels would not allow."""
    names = [param["name"] for param in json.loads(every_level.report.read_bytes())["params"]]
    assert names == ["filters", "w", "rows", "filters#2"]


@pytest.mark.usefixtures("every_level")
def test_a_processor_below_every_level_gets_a_status(tmp_path):
    runner = link_runner(bake(SMALL, tmp_path, target=["x86-64-v4", "x86-64-v3"]))
    with pytest.raises(AssertionError, match="none of the model's targets runs on this processor"):
        outputs_of(runner, SMALL_INPUTS.values(), emulating("Nehalem"))


@pytest.mark.parametrize(
    ("target", "magic"),
    [
        ("llvm -mtriple=arm64-apple-macosx", b"\xcf\xfa\xed\xfe"),
        ("llvm -mtriple=x86_64-apple-macosx", b"\xcf\xfa\xed\xfe"),
        ("llvm -mtriple=x86_64-pc-windows-msvc", b"\x64\x86"),
        ("llvm -mtriple=x86_64-w64-windows-gnu", b"\x64\x86"),
        ("llvm -mtriple=wasm32-unknown-wasi", b"\0asm"),
        ("llvm -mtriple=i686-unknown-linux-gnu", b"\x7fELF\x01"),
    ],
    ids=lambda value: value.split()[1].partition("=")[2] if isinstance(value, str) else "",
)
def test_other_targets_emit_objects_that_hold_the_weights(tmp_path, target, magic):
    assert f"`{re.search(r'=([^ ]+)', target)[1]}`" in PAGE
    model = bake(SMALL, tmp_path, target=target, threads=2)
    assert all(file.read_bytes().startswith(magic) for file in model.objects)
    assert noise(4, 9)[0, :4].tobytes() in model.archive.read_bytes()


@pytest.mark.parametrize(("level", "is_masked"), [("x86-64-v4", True), ("x86-64-v3", False)])
def test_a_ragged_tail_moves_under_a_mask_where_there_are_masks(level, is_masked):
    x = te.placeholder((15,), name="x")
    schedule = Schedule(te.create_function([x, te.compute((15,), lambda i: x[i] * 2, name="y")]))
    schedule.vectorize(*schedule.get_loops(schedule.get_block("y")))
    with Target(level) as target:
        text = llvm.emit_module(fit_to_machine(netbake.lower(schedule), target), target)
    assert ("llvm.masked.load.v16f32" in text) is ("llvm.masked.store.v16f32" in text) is is_masked
    assert llvm.objects.optimized_module(text, target)
