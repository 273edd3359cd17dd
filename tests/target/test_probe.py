"""The default target is what the user's C compiler builds for."""

import platform

import pytest

from netbake import NetbakeError, Target
from netbake.target.probe import resolve_targets
from netbake.target.toolchain import Toolchain
from support import needs, programs
from support.onnx_graphs import noise, parse

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="asks this machine's compiler about x86")


def targets(command):
    program, *flags = command.split()
    return [Target(text) for text in resolve_targets(None, Toolchain([needs.program(program), *flags]))]


@on_x86
@pytest.mark.parametrize("flags", ["", "-O2 -m64 -mtune=generic -Werror -MD -include absent.h"])
def test_plain_x86_64_is_three_levels(flags):
    assert [target.cpu for target in targets(f"gcc {flags}")] == ["x86-64-v4", "x86-64-v3", "x86-64"]


@on_x86
@pytest.mark.parametrize(
    ("flags", "architecture", "unit"),
    [
        ("-march=x86-64", "x86_64", "sse"),
        ("-march=skylake-avx512 -march=haswell", "x86_64", "avx2"),
        ("-march=skylake-avx512", "x86_64", "avx512"),
        ("-march=skylake-avx512 -mno-avx512f", "x86_64", "avx2"),
        ("-mavx", "x86_64", "avx"),
        ("-mavx2 -mfma", "x86_64", "avx2"),
        ("-march=nano-x4", "x86_64", "sse"),  # a name that only GCC has
        ("-m32", "i686", "x86"),
        ("-m32 -msse2", "i686", "sse"),
    ],
)
def test_x86_flags_choose_the_vector_unit(flags, architecture, unit):
    [target] = targets(f"gcc {flags}")
    assert (target.architecture, target.keys[0]) == (architecture, unit)


def test_native_is_this_machine():
    assert (
        targets("gcc -march=native" if platform.machine() == "x86_64" else "gcc -mcpu=native")[0].cpu
        == Target("native").cpu
    )


@pytest.mark.parametrize(
    ("command", "triple", "cpu"),
    [
        ("aarch64-linux-gnu-gcc -mcpu=cortex-a76+crypto", "aarch64-unknown-linux-gnu", "cortex-a76"),
        ("clang --target=aarch64-linux-android21", "aarch64-unknown-linux-android21", ""),
        ("clang -target x86_64-w64-mingw32 -march=x86-64", "x86_64-w64-windows-gnu", "x86-64"),
        ("arm-none-eabi-gcc -mcpu=cortex-m0plus", "thumbv6m-unknown-none-eabi", "cortex-m0plus"),
        ("arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard", "thumbv7em-unknown-none-eabihf", "cortex-m4"),
        ("arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=softfp", "thumbv7em-unknown-none-eabi", "cortex-m4"),
        ("clang --target=thumbv8m.main-none-eabi -mcpu=cortex-m33", "thumbv8m.main-unknown-none-eabi", "cortex-m33"),
    ],
)
def test_triples_and_cpus(command, triple, cpu):
    [target] = targets(command)
    assert (target.triple, target.cpu) == (triple, cpu)


@pytest.mark.parametrize("command", ["clang --target=msp430", "clang --target=mips-linux-gnu", "arm-none-eabi-gcc"])
def test_other_machines_get_c(command):
    assert [target.kind for target in targets(command)] == ["c"]


@pytest.mark.parametrize(
    "flags",
    [
        "-mcpu=cortex-m0",
        "-mcpu=cortex-m4",
        "-mcpu=cortex-m4 -mfloat-abi=softfp",
        "-mcpu=cortex-m4 -mfloat-abi=hard",
        "-mcpu=cortex-m7 -mfloat-abi=hard -mfpu=fpv5-sp-d16",
        "-mcpu=cortex-m7 -mfloat-abi=hard",
        "-mcpu=cortex-a9 -mfloat-abi=hard -mfpu=vfpv3-d16",
    ],
)
def test_arm_objects_use_the_float_unit_that_the_flags_chose(tmp_path, flags):
    """GCC's own object for the same arithmetic says which instructions, and which calling convention, are allowed."""
    machine = programs.Machine("", "arm-none-eabi-", tuple(flags.split()))
    model = parse("g (float[1] a, double[1] b) => (float[1] c, double[1] d) { c = Mul(a, a) d = Mul(b, b) }")
    ours = programs.bake(model, tmp_path, machine=machine, target=None).objects[1:-1]
    (tmp_path / "gcc.c").write_text("float f(float a) { return a * a; }\ndouble g(double b) { return b * b; }\n")
    programs.run(*machine.cc, "-O1", "-c", "gcc.c", cwd=tmp_path)

    def traits(*objects):
        text = programs.run(machine.tool("objdump"), "-dr", *objects) + programs.run(
            machine.tool("readelf"), "-A", *objects
        )
        return {
            word for word in ("vmul.f32", "vmul.f64", "__aeabi_fmul", "__aeabi_dmul", "VFP registers") if word in text
        }

    assert traits(*ours) == traits(tmp_path / "gcc.o")


@pytest.mark.parametrize("name", programs.EMULATED)
def test_the_default_target_runs_on_the_compiler_s_machine(tmp_path, name):
    machine, x = programs.EMULATED[name], noise(9)
    model = programs.bake(
        parse("g (float[9] x) => (float[9] y) { y = Mul(x, x) }"), tmp_path, machine=machine, target=None
    )
    assert '"llvm -mtriple=' in model.report.read_text()
    assert programs.outputs_of(programs.link_runner(model, machine), [x], machine)[0].tolist() == (x * x).tolist()


def test_a_compiler_that_fails_is_quoted():
    with pytest.raises(NetbakeError, match=r"(?s)the C compiler exited with status 1.*-mno-such-thing.*give `target`"):
        targets("gcc -mno-such-thing")
