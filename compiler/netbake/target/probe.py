"""Finds out what a C compiler builds for, from the macros that it predefines under the user's flags."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from netbake.errors import NetbakeError
from netbake.target.target import Target

# Code for the first that the processor has is picked at run time.
PLAIN_X86_64 = ("x86-64-v4", "x86-64-v3", "x86-64")

# LLVM's name for each feature that kernels can use, and the macro that says it is there.
_X86_FEATURES = {
    name: f"__{name.upper().replace('.', '_')}__"
    for name in (
        *("sse", "sse2", "sse3", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "fma", "f16c", "avxvnni"),
        *("avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni", "avx512bf16"),
    )
}
_ARM64_FEATURES = {"neon": "__ARM_NEON", "dotprod": "__ARM_FEATURE_DOTPROD", "i8mm": "__ARM_FEATURE_MATMUL_INT8"}
_RISCV_FEATURES = {"m": "__riscv_mul", "a": "__riscv_atomic", "c": "__riscv_compressed", "e": "__riscv_32e"}
_WASM_FEATURES = {"simd128": "__wasm_simd128__"}
_FLAGS_WITH_A_WORD = ("-target", "-arch", "-mllvm", "-B")


@dataclass(frozen=True)
class Compiler:
    """A C compiler with its flags. `macros` differ whenever its version or its machine does."""

    command: tuple[str, ...]
    machine: str
    macros: Mapping[str, str]

    @property
    def is_hosted(self) -> bool:
        """Whether its programs run on a system whose shared libraries need position-independent code."""
        return "__unix__" in self.macros or "__APPLE__" in self.macros

    def option(self, name: str) -> str:
        """The last value that a flag such as "-march" was given."""
        return next((word.partition("=")[2] for word in reversed(self.command) if word.startswith(f"{name}=")), "")


def split_command(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise NetbakeError(f"cannot split {text!r} into words: {error}") from None


def environment_cc() -> list[str]:
    """The C compiler and its flags, for callers that have no build system."""
    return split_command(f"{os.environ.get('CC', '').strip() or 'cc'} {os.environ.get('CFLAGS', '')}")


def default_level(cc: Sequence[str]) -> list[str]:
    """Our C is optimised unless the user's flags say otherwise."""
    return [] if any(word.startswith("-O") for word in cc) else ["-O2"]


def probe(cc: Sequence[str]) -> Compiler:
    """`cc` is a command with its flags. Empty means $CC and $CFLAGS."""
    command = _for_machine(cc or environment_cc())
    return Compiler(command, _ask(command, "-dumpmachine").strip(), _macros(command))


def resolve_targets(target: Sequence[str] | None, cc: Sequence[str]) -> list[str]:
    """The `target` attribute with nothing left to this machine or to the compiler, so that it can be signed."""
    return [str(Target(text)) for text in target or default_targets(probe(cc))]


def default_targets(compiler: Compiler) -> list[str]:
    macros = compiler.macros
    machine = compiler.machine.replace("-mingw32", "-windows-gnu").replace("-none-unknown-", "-none-")
    architecture, _, system = machine.partition("-")
    if "__i386__" in macros or ("__x86_64__" in macros and "__ILP32__" not in macros):
        return _x86(compiler, system)
    if "__aarch64__" in macros and "__ILP32__" not in macros:
        architecture = "aarch64_be" if "__AARCH64EB__" in macros else architecture.removesuffix("_be")
        features = [*_present(_ARM64_FEATURES, macros), *([] if "__ARM_NEON" in macros else ["-neon"])]
        return [_llvm(f"{architecture}-{system}", compiler.option("-mcpu"), features)]
    if "__arm__" in macros and "__ARMEL__" in macros and int(macros.get("__ARM_ARCH", 0)) >= 6:
        return [_arm(compiler, system)]
    if "__riscv" in macros:
        return [_riscv(macros, system)]
    if "__s390x__" in macros and "_SOFT_FLOAT" not in macros:
        return [_llvm(f"s390x-{system}", f"arch{macros['__ARCH__']}" if "__ARCH__" in macros else "", [])]
    if "__wasm32__" in macros:
        return [_llvm(machine, "", _present(_WASM_FEATURES, macros))]
    return ["c"]  # LLVM has no back end, or we could not be sure of the calling convention


def _x86(compiler: Compiler, system: str) -> list[str]:
    is_wide, cpu = "__x86_64__" in compiler.macros, compiler.option("-march")
    triple = f"{'x86_64' if is_wide else 'i686'}-{system}"
    # What the CPU implies need not be said, and what other flags add or take away must be.
    others = re.compile(r"-m(?!arch=|32$|64$)")
    implied = _macros([word for word in compiler.command if not others.match(word)])
    changed = {name: macro for name, macro in _X86_FEATURES.items() if (macro in implied) != (macro in compiler.macros)}
    if is_wide and not cpu and not changed:
        return [f"{level} -mtriple={triple}" for level in PLAIN_X86_64]
    if cpu and _is_known(triple, cpu):
        return [_llvm(triple, cpu, [f"{'+' if m in compiler.macros else '-'}{name}" for name, m in changed.items()])]
    return [_llvm(triple, "x86-64" if is_wide else "i686", _present(_X86_FEATURES, compiler.macros))]


def _arm(compiler: Compiler, system: str) -> str:
    macros = compiler.macros
    version, profile = int(macros["__ARM_ARCH"]), macros.get("__ARM_ARCH_PROFILE", "")
    is_microcontroller, is_real_time = profile in ("77", "'M'"), profile in ("82", "'R'")  # GCC gives character codes
    if is_microcontroller:
        has_thumb2, has_dsp = macros.get("__ARM_ARCH_ISA_THUMB") == "2", "__ARM_FEATURE_DSP" in macros
        names = {6: "6m", 7: "7em" if has_dsp else "7m"}
        architecture = "thumbv" + names.get(version, "8m.main" if has_thumb2 else "8m.base")
    else:
        architecture = "armv6" if version == 6 else f"armv{min(version, 8)}{'r' if is_real_time else 'a'}"
    system = re.sub(r"eabi(hf)?$", "eabihf" if "__ARM_PCS_VFP" in macros else "eabi", system)

    # Take away whatever unit the CPU is assumed to have, then add the one that the flags chose.
    precisions, features = int(macros.get("__ARM_FP", "0"), 0), ["-vfp2sp", "-fp64", "-d32"]
    if precisions:
        unit = "vfp4d16" if "__ARM_FEATURE_FMA" in macros else "vfp3d16" if version > 6 else "vfp2"
        features += [f"+{unit}" if precisions & 8 else f"+{unit}sp", *(["+neon"] if "__ARM_NEON" in macros else [])]
    else:
        features.append("+soft-float")
    return _llvm(f"{architecture}-{system}", compiler.option("-mcpu"), features)


def _riscv(macros: Mapping[str, str], system: str) -> str:
    bits, float_bits = macros["__riscv_xlen"], int(macros.get("__riscv_flen", 0))
    features = [*_present(_RISCV_FEATURES, macros), *["+f", "+d"][: float_bits // 32]]
    endings = {"__riscv_float_abi_double": "d", "__riscv_float_abi_single": "f", "__riscv_abi_rve": "e"}
    abi = ("lp64" if bits == "64" else "ilp32") + "".join(end for macro, end in endings.items() if macro in macros)
    return f"{_llvm(f'riscv{bits}-{system}', '', features)} -mabi={abi}"


def _llvm(triple: str, cpu: str, features: Sequence[str]) -> str:
    """A CPU that LLVM has not heard of is left out: the features say enough."""
    cpu = cpu.partition("+")[0]
    options = {"-mtriple": triple, "-mcpu": cpu if cpu and _is_known(triple, cpu) else "", "-mattr": ",".join(features)}
    return " ".join(["llvm", *(f"{name}={value}" for name, value in options.items() if value)])


def _is_known(triple: str, cpu: str) -> bool:
    with contextlib.suppress(NetbakeError):
        return bool(Target(f"llvm -mtriple={triple} -mcpu={cpu}"))
    return False


def _present(features: Mapping[str, str], macros: Mapping[str, str]) -> list[str]:
    return [f"+{name}" for name, macro in features.items() if macro in macros]


def _for_machine(cc: Sequence[str]) -> tuple[str, ...]:
    """The program, and the flags that can choose a machine. Others might write files, or read ones not yet built."""
    first_flag = next((n for n, word in enumerate(cc) if word.startswith("-")), len(cc))
    flags = [
        word
        for before, word in zip(cc[max(first_flag - 1, 0) :], cc[first_flag:], strict=False)
        if word.startswith(("-m", "-EB", "-EL", "--target", "@", *_FLAGS_WITH_A_WORD)) or before in _FLAGS_WITH_A_WORD
    ]
    return (*cc[:first_flag], *flags)


def _macros(command: Sequence[str]) -> dict[str, str]:
    return dict(re.findall(r"^#define (\w+) ?(.*)$", _ask(command, "-dM", "-E", "-x", "c", os.devnull), re.MULTILINE))


def _ask(command: Sequence[str], *question: str) -> str:
    hint = "The default target is what that compiler builds for. Check CC and its flags, or give `target`."
    try:
        return subprocess.run(
            [*command, *question], check=True, capture_output=True, text=True, errors="replace"
        ).stdout
    except OSError as error:
        raise NetbakeError(f'cannot run the C compiler "{command[0]}": {error.strerror}', hint=hint) from None
    except subprocess.CalledProcessError as error:
        raise NetbakeError(f"the C compiler failed: {shlex.join(command)}", hint=f"{error.stderr}{hint}") from None
