"""The default target is what the user's C compiler builds for."""

import contextlib
import platform

import pytest

from netbake import NetbakeError, Target
from netbake.target.linkable import check_linkable
from netbake.target.probe import resolve_targets
from netbake.target.toolchain import Toolchain
from support import needs, programs
from support.onnx_graphs import noise, parse

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="asks this machine's compiler about x86")


LEVELS = ["x86-64-v4", "x86-64-v3", "x86-64"]


def targets(command):
    program, *flags = command.split()
    return [Target(text) for text in resolve_targets(None, Toolchain([needs.program(program), *flags]))]


@on_x86
@pytest.mark.parametrize("flags", ["", "-march=x86-64", "-O2 -m64 -mtune=generic -Werror -MD -include absent.h"])
def test_plain_x86_64_is_three_levels(flags):
    assert [target.cpu for target in targets(f"gcc {flags}")] == LEVELS


@on_x86
@pytest.mark.parametrize(
    ("flags", "architecture", "unit"),
    [
        ("-march=x86-64-v2", "x86_64", "sse"),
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
        ("clang -target x86_64-w64-mingw32 -march=x86-64-v2", "x86_64-w64-windows-gnu", "x86-64-v2"),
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


def named(texts, command):
    program, *flags = command.split()
    return resolve_targets(texts, Toolchain([needs.program(program), *flags]))


@pytest.fixture
def msvc(tmp_path):
    """A cl that knows only the options and the macros that Microsoft documents."""
    script = tmp_path / "cl"
    script.write_text(
        '#!/bin/sh\ncase " $* " in *" -Zc:preprocessor -PD "*) ;; *) exit 2;; esac\n'
        "printf '#define _MSC_VER 1940\\r\\n#define _WIN32 1\\r\\n#define _M_X64 100\\r\\n'\n"
        "case \"$*\" in *arch:AVX2*) printf '#define __AVX__ 1\\r\\n#define __AVX2__ 1\\r\\n';; esac\n"
    )
    script.chmod(0o755)
    return str(script)


def test_msvc_is_asked_in_its_own_words(msvc):
    found = targets(f"{msvc} /nologo /O2 /MD /W4")
    assert [(target.triple, target.cpu) for target in found] == [("x86_64-pc-windows-msvc", cpu) for cpu in LEVELS]
    [target] = targets(f"{msvc} /arch:AVX2")
    assert target.keys[0] == "avx2"


@pytest.mark.parametrize(
    ("flags", "architecture", "first_keys"),
    [
        ("/O2 /MT", "x86_64", ["avx512", "avx2", "sse"]),
        ("/arch:AVX2", "x86_64", ["avx2"]),
        ("/clang:-march=haswell", "x86_64", ["avx2"]),
        ("-m32 /arch:SSE2", "i686", ["sse"]),
        ("--target=aarch64-pc-windows-msvc", "aarch64", ["neon"]),
    ],
)
def test_clang_cl_s_flags_choose_the_machine(flags, architecture, first_keys):
    found = targets(f"clang-cl-14 --target=x86_64-pc-windows-msvc {flags}")
    assert {target.triple for target in found} == {f"{architecture}-pc-windows-msvc"}
    assert [target.keys[0] for target in found] == first_keys


def test_each_architecture_of_a_universal_build_has_its_own_flags():
    found = targets("clang --target=arm64-apple-macos12 -arch arm64 -arch x86_64 -Xarch_x86_64 -march=haswell")
    assert [(target.triple, target.cpu) for target in found] == [
        ("arm64-apple-macosx12.0.0", ""),
        ("x86_64-apple-macosx12.0.0", "haswell"),
    ]


@pytest.mark.parametrize(
    ("text", "command", "triple"),
    [
        ("x86-64-v3", "clang --target=x86_64-w64-mingw32", "x86_64-w64-windows-gnu"),
        ("llvm -mcpu=znver3", "clang-cl-14 --target=x86_64-pc-windows-msvc", "x86_64-pc-windows-msvc"),
        ("x86-64-v3", "clang --target=arm64-apple-macos12 -arch arm64 -arch x86_64", "x86_64-apple-macosx12.0.0"),
        ("x86-64-v3", "clang --target=x86_64-pc-linux-gnu", "x86_64-unknown-linux-gnu"),
        ("x86-64-v3 -mtriple=x86_64-unknown-freebsd", "clang --target=x86_64-w64-mingw32", "x86_64-unknown-freebsd"),
    ],
)
@on_x86
def test_a_target_with_no_triple_keeps_the_compiler_s_system(text, command, triple):
    assert [Target(target).triple for target in named([text], command)] == [triple]


@pytest.mark.parametrize(
    ("triple", "same"),
    [
        ("x86_64-w64-mingw32", [f"{level} -mtriple=x86_64-w64-windows-gnu" for level in LEVELS]),
        ("arm64-apple-macosx11.0", ["llvm -mtriple=arm64-apple-macosx11.0"]),
        ("wasm32-wasi", ["llvm -mtriple=wasm32-unknown-wasi"]),
        ("wasm32-unknown-emscripten -mattr=+simd128", ["llvm -mtriple=wasm32-unknown-emscripten -mattr=+simd128"]),
        ("riscv64-linux-gnu", ["riscv64"]),
    ],
)
def test_a_bare_triple_is_a_target_and_needs_no_compiler(triple, same):
    assert resolve_targets([triple], Toolchain(["no-such-compiler"])) == [str(Target(text)) for text in same]


@pytest.mark.parametrize(
    ("texts", "command", "complaint"),
    [
        (["aarch64"], "clang --target=aarch64-linux-android21", None),
        (["cortex-m4"], "arm-none-eabi-gcc -mcpu=cortex-m7 -mfloat-abi=hard", None),
        (["c"], "clang --target=avr", None),
        (["arm64-apple-macosx", "x86_64-apple-macosx"], "clang --target=arm64-apple-macos -arch arm64", None),
        (["x86-64"], "clang --target=i686-linux-gnu", "32-bit x86 ELF"),
        (["x86_64-linux-gnu"], "clang --target=x86_64-w64-mingw32", "x86-64 COFF"),
        (["aarch64"], "clang --target=arm64-apple-macos", "AArch64 Mach-O"),
        (["arm64-apple-macosx"], "clang --target=arm64-apple-macos -arch arm64 -arch x86_64", None),
        (["x86-64-v3"], "clang --target=arm64-apple-macos -arch arm64 -arch x86_64", "AArch64 Mach-O"),
        (["cortex-m4"], "arm-none-eabi-gcc -mcpu=cortex-m4", "32-bit Arm ELF with soft floats"),
        (["riscv32"], "riscv64-unknown-elf-gcc -march=rv32imfc -mabi=ilp32f", "riscv32 ELF with hard float32"),
        (["cortex-m3"], "clang --target=avr", "ELF"),
    ],
)
def test_a_target_that_the_compiler_could_not_link_is_refused(texts, command, complaint):
    compiler, resolved = Toolchain(command.split()), named(texts, command)
    refusal = pytest.raises(NetbakeError, match=rf"but the C compiler builds for \S+ \({complaint}\)")
    with refusal if complaint else contextlib.nullcontext():
        check_linkable(resolved, compiler)
