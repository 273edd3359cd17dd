"""Flags that bind all the code in a program hold for a model's objects too."""

import functools
import json
import platform
import re
import warnings

import pytest

import netbake
from netbake import NetbakeError, NetbakeWarning, Target, te
from netbake.autoschedule import Goal
from netbake.autoschedule.records import keys_of
from netbake.codegen import llvm
from netbake.codegen.backend import compile_text
from netbake.lowering import fit_to_machine
from netbake.target.probe import resolve_targets
from netbake.target.toolchain import Toolchain
from support import needs, programs
from support.onnx_graphs import assert_same, noise, parse

pytestmark = [
    pytest.mark.filterwarnings("error::netbake.NetbakeWarning"),
    pytest.mark.skipif(platform.machine() != "x86_64", reason="takes gcc for a compiler for x86-64"),
]
thorough = functools.partial(pytest.param, marks=pytest.mark.thorough)

ARM64, RISCV, ARM = "aarch64-linux-gnu-gcc", "riscv64-linux-gnu-gcc", "arm-none-eabi-gcc"
M4 = f"{ARM} -mcpu=cortex-m4 -mfloat-abi=hard"
PRODUCT = parse("g (float[3,9] x) => (float[3,300] y) { y = MatMul(x, w) }", w=noise(9, 300))


def targets(command, named=None):
    program, *flags = command.split()
    return [*map(Target, resolve_targets(named, Toolchain([needs.program(program), *flags])))]


def crowded():
    """It has more pointers, and more floats that are used twice, than any machine has registers."""
    xs = [te.placeholder((99,), name=f"x{n}") for n in range(32)]
    return te.create_function(
        [*xs, te.compute((99,), lambda i: sum(x[i] * sum(x[i] for x in xs) * 0.3 for x in xs), name="y")]
    )


def calling():
    x = te.placeholder((9,), "float64", name="x")
    return te.create_function([x, te.compute((9,), lambda i: te.sin(x[i]) * 0.3, name="y")])


def shorts():
    """LLVM would copy these with one access of four bytes, at an address that is only even."""
    x = te.placeholder((2,), "int16", name="x")
    schedule = netbake.Schedule(te.create_function([x, te.compute((2,), lambda i: x[i], name="y")]))
    schedule.vectorize(*schedule.get_loops(schedule.get_block("y")))
    return schedule


def listing(target, source, folder):
    assert target.kind == "llvm"
    with target:
        text = llvm.emit_module(fit_to_machine(netbake.lower(source()), target), target)
    compile_text(folder / "kernel.o", "kernel", text, target, ())
    options = ["--mattr=+pacbti,+8msecext,+v8.1m.main"] if target.architecture == "thumbv8m.main" else []
    return programs.run(needs.program("llvm-objdump"), "-dr", "--no-show-raw-insn", *options, folder / "kernel.o")


@pytest.mark.parametrize(
    ("command", "flag", "source", "pattern", "is_wanted"),
    [
        (M4, "-mno-unaligned-access", shorts, r"\sldr\s+r\d+, \[r", False),
        (M4, "-ffixed-r9", crowded, r"\br9\b", False),
        (ARM64, "-mstrict-align", shorts, r"\sldr\s+[ws]\d", False),
        (ARM64, "-ffixed-x18", crowded, r"\bx18\b", False),
        ("gcc", "-mno-red-zone", crowded, r"-\w+\(%rsp\)", False),
        ("gcc", "-fno-omit-frame-pointer", crowded, r"movq\s+%rsp, %rbp", True),
        ("gcc", "-mstackrealign", calling, r"andq\s+\$-\w+, %rsp", True),
        ("gcc", "-mcmodel=large", calling, "R_X86_64_PLT32", False),
        ("gcc -fcf-protection=none", "-fcf-protection", calling, "endbr64", True),
        thorough("gcc -m32 -fcf-protection=none", "-fcf-protection=branch", calling, "endbr32", True),
        thorough("gcc -march=haswell", "-mno-fma -mno-avx", crowded, "vaddss", False),
        thorough(M4, "-mpure-code", crowded, r"\[pc|\.word", False),
        thorough(f"{ARM} -mcpu=cortex-m0", "-mpure-code", crowded, r"\[pc|\.word", False),
        thorough(M4, "-mlong-calls", calling, "R_ARM_THM_CALL", False),
        thorough("clang --target=thumbv8.1m.main-none-eabi", "-mbranch-protection=standard", calling, "pacbti", True),
        thorough(ARM64, "-ffixed-x20 -ffixed-x9", crowded, r"\bx(20|9)\b", False),
        thorough(ARM64, "-mbranch-protection=pac-ret+b-key", calling, r"pacibsp|hint\s+#27", True),
        thorough(ARM64, "-mbranch-protection=pac-ret+leaf", shorts, r"paciasp|hint\s+#25", True),
        thorough(RISCV, "-ffixed-s11 -ffixed-x18", crowded, r"\bs(11|2)\b", False),
        thorough("clang --target=riscv64-unknown-elf -march=rv64gc", "-mcmodel=medany", calling, "R_RISCV_HI20", False),
        thorough("s390x-linux-gnu-gcc", "-mbackchain", calling, r"stg\s+%r1, 0\(%r15\)", True),
    ],
)
def test_a_flag_changes_the_code_as_it_says(tmp_path, command, flag, source, pattern, is_wanted):
    without, flagged = (listing(targets(words)[-1], source, tmp_path) for words in (command, f"{command} {flag}"))
    assert (bool(re.search(pattern, without)), bool(re.search(pattern, flagged))) == (not is_wanted, is_wanted), flagged


@pytest.mark.parametrize(
    ("machine", "flags", "note"),
    [
        (programs.HOST, "-fcf-protection", "x86 feature: IBT, SHSTK"),
        (programs.EMULATED["aarch64"], "-mbranch-protection=standard", "AArch64 feature: BTI, PAC"),
        thorough(programs.HOST, "-fcf-protection -mcmodel=medium -mno-red-zone", "x86 feature: IBT, SHSTK"),
        thorough(programs.HOST, "-fcf-protection -mcmodel=large", "x86 feature: IBT, SHSTK"),
    ],
)
def test_every_object_has_the_note_that_the_linker_needs_from_all(tmp_path, machine, flags, note):
    model = programs.bake(PRODUCT, tmp_path, machine=machine, cflags=flags.split(), target=None, threads=2)
    assert all(target.startswith("llvm") for target in json.loads(model.report.read_bytes())["targets"])
    assert all(note in programs.run(machine.tool("readelf"), "-n", file) for file in model.objects)
    actual = programs.outputs_of(programs.link_runner(model, machine), [noise(3, 9)], machine)
    assert_same(actual, [noise(3, 9) @ noise(9, 300)], atol=1e-5)


def test_a_default_that_is_built_into_the_compiler_counts(tmp_path):
    (wrapper := tmp_path / "cc").write_text('#!/bin/sh\nexec gcc -fcf-protection "$@"\n')
    wrapper.chmod(0o755)
    assert [target.cflags for target in targets(str(wrapper))] == [("-fcf-protection=full",)] * 3
    assert [target.cflags for target in targets(f"{wrapper} -fcf-protection=none")] == [()] * 3


@pytest.mark.parametrize(
    "command",
    [
        "gcc -m64 -mtune=generic -fcf-protection -fstack-clash-protection -fstack-protector-strong -fno-plt -fPIC"
        " -mtls-dialect=gnu2 -fno-omit-frame-pointer -mno-omit-leaf-frame-pointer -mfpmath=sse -msse2 -maes -mcx16",
        f"{ARM64} -mbranch-protection=standard -mno-outline-atomics -mfix-cortex-a53-843419 -mlittle-endian -mabi=lp64",
        f"{M4} -mthumb -mfpu=fpv4-sp-d16 -mabi=aapcs -mfp16-format=ieee -mtp=soft -fno-pic -fshort-enums -fshort-wchar",
        f"{RISCV} -mstrict-align -mcmodel=medlow -msmall-data-limit=8 -mno-save-restore -ffixed-gp",
    ],
)
def test_what_distributions_and_boards_pass_costs_no_back_end(command):
    assert [target.kind for target in targets(command)] == ["llvm"] * (3 if command.startswith("gcc") else 1)


@pytest.mark.parametrize(
    "command",
    [
        *(f"gcc {flag}" for flag in ("-ffixed-r12", "-fpack-struct=4", "-mabi=ms", "-mfunction-return=thunk")),
        *(f"{ARM64} {flag}" for flag in ("-ffixed-x19", "-mcmodel=tiny", "-mharden-sls=all", "-fcall-saved-x9")),
        *(f"{M4} {flag}" for flag in ("-ffixed-r8", "-fPIC", "-msingle-pic-base", "-mword-relocations")),
    ],
)
def test_what_llvm_cannot_honour_takes_the_c_back_end(command):
    with pytest.warns(NetbakeWarning, match=f'cannot honour {command.split()[-1]}, so the target is "c"'):
        assert {target.kind for target in targets(command)} == {"c"}


@pytest.mark.parametrize("command", ["gcc -mgeneral-regs-only", "gcc -mno-sse", f"{ARM64} -mgeneral-regs-only"])
def test_a_machine_with_no_float_registers_takes_the_c_back_end(command):
    assert {target.kind for target in targets(command)} == {"c"}


@pytest.mark.parametrize("flag", ["-fpack-struct", thorough("-fshort-enums")])
def test_programs_run_under_flags_that_change_types(tmp_path, flag):
    warnings.simplefilter("ignore", NetbakeWarning)
    machine = programs.HOST._replace(flags=(flag, "-Wno-address-of-packed-member"))
    runner = programs.link_runner(programs.bake(PRODUCT, tmp_path, machine=machine, target=None), machine)
    assert_same(programs.outputs_of(runner, [noise(3, 9)]), [noise(3, 9) @ noise(9, 300)], atol=1e-5)


@pytest.mark.thorough
def test_a_code_model_that_rules_out_pic_still_builds(tmp_path):
    machine = programs.EMULATED["aarch64"]
    with pytest.warns(NetbakeWarning, match="-mcmodel=large"):
        model = programs.bake(PRODUCT, tmp_path, machine=machine, cflags=["-mcmodel=large", "-fno-pic"], target=None)
    assert "R_AARCH64_ABS64" in programs.run(machine.tool("objdump"), "-dr", model.archive)


@pytest.mark.parametrize(
    ("flags", "levels"), [("-mno-avx512f", "x86-64-v3 x86-64"), ("-mno-avx", "x86-64"), ("-mno-bmi2", "x86-64")]
)
def test_a_denied_instruction_set_rules_out_its_levels(flags, levels):
    assert [target.cpu for target in targets(f"gcc {flags}")] == levels.split()


@pytest.mark.parametrize(
    ("flags", "has_helium"),
    [
        ("-mcpu=cortex-m55", False),
        thorough("-mcpu=cortex-m55+nomve.fp", False),
        thorough("-mcpu=cortex-m55+nofp", False),
        thorough("-mcpu=cortex-m55+nofp -mfloat-abi=softfp", True),
        thorough("-mcpu=cortex-m55+nofp -mfloat-abi=hard", True),
        thorough("-mcpu=cortex-m55+nomve -mfloat-abi=hard", False),
        thorough("-mcpu=cortex-m55+nodsp -mfloat-abi=hard", False),
    ],
)
def test_cortex_m55_builds_and_links_with_any_of_its_units(tmp_path, flags, has_helium):
    machine = programs.CORTEX_M4._replace(flags=tuple(flags.split()))
    model = programs.bake(PRODUCT, tmp_path, machine=machine, target=None)
    [target] = map(Target, json.loads(model.report.read_bytes())["targets"])
    assert (target.kind, "helium" in target.keys) == ("llvm", has_helium)
    (tmp_path / "gcc.c").write_text("float f(float a) { return a * a; }\n")
    programs.run(*machine.cc, "-r", "-o", tmp_path / "all.o", tmp_path / "gcc.c", *model.objects)  # checks the ABIs


def test_options_that_would_abort_llvm_are_refused():
    with pytest.raises(NetbakeError, match="LLVM cannot compile for"):
        Target("llvm -mtriple=thumbv8m.main-none-eabi -mcpu=cortex-m55 -mattr=-vfp2sp,-fp64,-d32,+soft-float")
    with pytest.raises(NetbakeError, match='cannot honour "-ffixed-r9" on aarch64'):
        Target("aarch64 -cflags=-ffixed-r9")


def test_a_named_target_takes_the_flags_in_force_and_needs_no_compiler(tmp_path):
    (tmp_path / "flags").write_text("-ffixed-r9 -mlong-calls")
    compiler = Toolchain(["no-such-compiler", f"@{tmp_path / 'flags'}", "-mno-long-calls", "-mstrict-align"])
    [text] = resolve_targets(["cortex-m4"], compiler)
    assert Target(text) == Target("cortex-m4 -cflags=-mno-unaligned-access,-ffixed-r9")
    with pytest.warns(NetbakeWarning, match="cannot honour -fpack-struct"):
        assert targets("gcc -fpack-struct", ["x86-64"]) == [Target("x86-64")]


def test_tuning_records_serve_a_target_whatever_its_flags():
    plain, protected = (Target(f"x86-64-v3 {option}") for option in ("", "-cflags=-fcf-protection"))
    assert keys_of(calling(), plain, Goal(1, False)) == keys_of(calling(), protected, Goal(1, False))
