"""The C back end's vectors: one text for every compiler, with each machine's instructions."""

import json
import re

import numpy as np
import pytest

from netbake import Target
from netbake.driver.pipeline import Driver, Options, compile_source
from netbake.target.probe import resolve_targets
from netbake.target.toolchain import Toolchain
from support import needs, systems, x86
from support.onnx_graphs import assert_same, noise, parse, run_onnxruntime
from support.programs import EMULATED, HOST, STRICT_C, Machine, bake, link_runner, outputs_of, run

thorough = pytest.mark.thorough
SANITIZED = ("-O1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all")
LEVELS = ["x86-64-v4", "x86-64-v3", "x86-64"]


def toolchain(command):
    program, *flags = command.split() if isinstance(command, str) else command
    return Toolchain([needs.program(program), *flags])


def mixed_model():
    """Products of floats and of bytes, with tails, and the conversions around them."""
    rng = np.random.default_rng(0)
    graph = parse(
        """g (float[5,24] x, uint8[5,24] u, int8[5,24] s)
        => (float[5,39] y, int32[5,39] p, int32[5,39] q, uint8[5,39] r) {
            m = MatMul(x, w)
            a = Relu(m)
            y = Tanh(a)
            p = MatMulInteger(u, k)
            q = MatMulInteger(s, k)
            f = Cast<to=1>(p)
            r = QuantizeLinear(f, scale, zero)
        }""",
        w=noise(24, 39),
        k=rng.integers(-64, 64, (24, 39), "int8"),  # ONNX Runtime's products of larger ones may saturate
        scale=np.float32(256),
        zero=np.uint8(128),
    )
    return graph, {
        "x": noise(5, 24),
        "u": rng.integers(0, 256, (5, 24), "uint8"),
        "s": rng.integers(-128, 128, (5, 24), "int8"),
    }


def compiled_by(command, graph, folder, target="c", **attributes):
    folder.mkdir(exist_ok=True)
    (folder / "net.onnx").write_bytes(graph.SerializeToString())
    options = Options.from_attributes({"name": "net", "target": target, **attributes})
    return compile_source(folder / "net.onnx", options, folder, Driver(toolchain(command)))


def disassembly(model, *flags):
    return run(needs.program("llvm-objdump"), "-d", *flags, *model.objects)


@pytest.mark.parametrize(
    ("command", "keys"),
    [
        ("gcc -march=x86-64-v2", ["sse"]),
        ("gcc -march=sandybridge", ["avx"]),
        ("gcc -mavx2 -mfma", ["avx2"]),
        ("gcc -march=cascadelake", ["avx512"]),
        ("gcc -mno-avx", ["sse"]),
        ("gcc -O2", ["avx512", "avx2", "sse"]),
        ("gcc -mno-avx512f", ["avx2", "sse"]),
        ("gcc -mgeneral-regs-only", ["c"]),
        ("clang --target=wasm32 -msimd128", ["simd128"]),
        ("clang --target=wasm32", ["c"]),
        ("clang --target=mips-linux-gnu", ["c"]),
        ("aarch64-linux-gnu-gcc", ["neon"]),
        ("aarch64-linux-gnu-gcc -mcpu=cortex-a76", ["sdot"]),
        ("arm-linux-gnueabihf-gcc -mfpu=neon", ["c"]),
    ],
)
def test_the_schedules_follow_the_compiler_and_its_flags(command, keys):
    if command.startswith("gcc"):
        x86.skip_unless_runs("x86-64")
    targets = [*map(Target, resolve_targets(["c"], toolchain(command)))]
    assert [(target.kind, target.keys[0]) for target in targets] == [("c", key) for key in keys]


def test_keys_of_the_user_s_come_first_and_a_core_among_them_is_kept():
    compiler = toolchain("aarch64-linux-gnu-gcc")
    assert resolve_targets(["c -keys=kiosk"], compiler) == ["c -keys=kiosk,neon"]
    assert resolve_targets(["c -keys=cpu"], compiler) == ["c -keys=cpu"]


@thorough
@pytest.mark.parametrize("target", LEVELS)
def test_vector_types_and_plain_c_give_the_same_bits(tmp_path, target):
    """A machine without the level still runs its schedules, with 16 bytes at a time."""
    (graph, inputs), outputs = mixed_model(), []
    runs = Target(target).runs_on(Target("native"))
    attributes = {"target": f"c -mcpu={target}" if runs else f"c -keys={Target(target).keys[0]}"}
    for vectors in (1, 0):
        model = bake(graph, tmp_path / str(vectors), cflags=[*SANITIZED, f"-DNETBAKE_VECTORS={vectors}"], **attributes)
        outputs.append(outputs_of(link_runner(model, flags=SANITIZED), inputs.values()))
    assert_same(outputs[0], run_onnxruntime(graph, inputs), atol=1e-5)
    assert [x.tobytes() for x in outputs[0]] == [x.tobytes() for x in outputs[1]]


@thorough
@pytest.mark.parametrize(
    ("name", "flags", "target"),
    [("aarch64", (), "c"), ("aarch64", ("-mcpu=cortex-a76",), "c"), ("s390x", (), "c -keys=sdot")],
)
def test_vectors_on_other_machines_and_in_the_other_byte_order(tmp_path, name, flags, target):
    (graph, inputs), machine = mixed_model(), EMULATED[name]
    model = bake(graph, tmp_path, machine=machine, cflags=flags, target=target)
    outputs = outputs_of(link_runner(model, machine), inputs.values(), machine)
    assert_same(outputs, run_onnxruntime(graph, inputs), atol=1e-5)


@thorough
@pytest.mark.parametrize("cpu", ["core2duo", "Haswell"])
def test_a_plain_build_for_x86_64_picks_its_level_as_it_runs(tmp_path, cpu):
    x86.skip_unless_runs("x86-64")
    (graph, inputs), machine = mixed_model(), HOST._replace(emulator=("qemu-x86_64", "-cpu", f"{cpu},check=off"))
    model = bake(graph, tmp_path, target="c", cflags=["-flto"])
    assert [Target(text).cpu for text in json.loads(model.report.read_bytes())["targets"]] == LEVELS
    outputs = outputs_of(link_runner(model, flags=["-O2", "-flto"]), inputs.values(), machine)
    assert_same(outputs, run_onnxruntime(graph, inputs), atol=1e-5)


@thorough
@pytest.mark.parametrize(
    ("command", "instructions"),
    [
        *((f"{cc} -march=haswell", [r"vfmadd\w+ps.*ymm", "vpmaddwd.*ymm"]) for cc in ("gcc", "clang")),
        *(
            (f"{cc} -march=skylake-avx512", [r"vfmadd\w+ps.*zmm", "vpmaddwd.*zmm", "vmaxps.*zmm"])
            for cc in ("gcc", "clang")
        ),
        ("aarch64-linux-gnu-gcc -mcpu=cortex-a76", [r"fmla\s+v\d+\.4s", "sdot"]),
        ("clang --target=wasm32-wasi -msimd128", ["f32x4.mul", "i32x4.dot_i16x8_s"]),
    ],
)
def test_compilers_give_the_machine_s_instructions_and_no_warning(tmp_path, command, instructions):
    if "-march" in command:
        x86.skip_unless_runs("x86-64")
    model = compiled_by(f"{command} {' '.join(STRICT_C)}", mixed_model()[0], tmp_path)
    text = disassembly(model, *["--mattr=+dotprod"] * ("aarch64" in command))
    assert [pattern for pattern in instructions if not re.search(pattern, text)] == []


@thorough
@pytest.mark.parametrize("cc", ["gcc", "clang"])
def test_a_product_and_a_sum_are_not_fused_unless_lowering_says_so(tmp_path, cc):
    x86.skip_unless_runs("x86-64")
    graph = parse("g (float[99] a, float[99] b, float[99] c) => (float[99] y) { p = Mul(a, b)\n y = Sub(p, c) }")
    text = disassembly(compiled_by(f"{cc} -Ofast -march=haswell", graph, tmp_path))
    assert re.search("vmulps.*ymm", text)
    assert "vfm" not in text


@thorough
@pytest.mark.parametrize("flags", [[], ["/U__clang__", "/DNETBAKE_VECTORS=0"]], ids=["as it is", "as MSVC"])
def test_clang_cl_has_no_warning(tmp_path, flags):
    command = [*systems.clang_cl(), "/W4", "/WX", "/arch:AVX2", *flags]
    model = compiled_by(command, mixed_model()[0], tmp_path, section=".weights", threads=2)
    assert flags or re.search(r"vfmadd\w+ps.*ymm", disassembly(model))
    sections = run(needs.program("llvm-readobj"), "--sections", model.objects[-1])
    assert re.search(r"Name: \.weights[^}]*IMAGE_SCN_ALIGN_32BYTES", sections)


@thorough
def test_wide_vectors_run_on_the_stack_of_windows(tmp_path):
    """With no optimisation, every vector lies there."""
    x86.skip_unless_runs("x86-64-v3")
    (graph, inputs), machine = mixed_model(), Machine("x86-64", systems.MINGW, ("-static",), systems.wine())
    model = bake(graph, tmp_path, machine=machine, cflags=["-O0", "-mavx2", "-mfma"], target="c")
    assert not re.search(r"vmov(aps|dqa).*ymm", disassembly(model))
    outputs = outputs_of(link_runner(model, machine).with_suffix(".exe"), inputs.values(), machine)
    assert_same(outputs, run_onnxruntime(graph, inputs), atol=1e-5)


@pytest.mark.parametrize(
    "command",
    [
        "gcc -flto -g",
        pytest.param("clang -flto -g", marks=thorough),
        pytest.param("s390x-linux-gnu-gcc", marks=thorough),
        pytest.param("x86_64-w64-mingw32-gcc", marks=thorough),
        pytest.param("clang --target=wasm32-wasi", marks=thorough),
        pytest.param("clang --target=arm64-apple-macosx11 -ffreestanding", marks=thorough),
        pytest.param("clang --target=arm64-apple-macosx11 -ffreestanding -arch arm64 -arch x86_64", marks=thorough),
    ],
)
def test_each_kind_of_object_holds_the_parameters_as_they_are(tmp_path, command):
    table = noise(4096, 64)
    graph = parse("g (int64[2] i) => (float[2,64] y) { y = Gather(table, i) }", table=table)
    image = compiled_by(command, graph, tmp_path, "c -keys=cpu").objects[-1].read_bytes()
    assert image.count(table.astype(">f4" if "s390x" in command else "<f4").tobytes()) == max(command.count("-arch"), 1)
    assert b"netbake params" not in image
    assert "-g" in command.split() or str(tmp_path).encode() not in image
