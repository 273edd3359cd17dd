"""Finds out what a C compiler builds for, from the macros that it predefines under the user's flags."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Mapping, Sequence

from netbake.errors import NetbakeError, warn
from netbake.target.c_targets import c_targets, names_no_machine
from netbake.target.cflags import built_in, in_force, sort_flags
from netbake.target.machine import X86_VNNI, Machine, is_triple, parse, whole_triple
from netbake.target.target import Target
from netbake.target.toolchain import Toolchain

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
# LLVM takes these for scalar work too, where a CPU has them.
_X86_OTHERS = {
    name: f"__{name.upper()}__"
    for name in (
        *("bmi", "bmi2", "lzcnt", "popcnt", "movbe", "fma4", "xop", "tbm", "sse4a", "gfni", "avx512cd"),
        *("avx512vbmi", "avx512vbmi2", "avx512ifma", "avx512bitalg", "avx512vpopcntdq", "avx512fp16"),
    )
}
# What rules out each of the levels above the lowest.
_V3 = r"sse3|ssse3|sse4(\.\d)?|popcnt|avx2?|fma|f16c|bmi2?|lzcnt|movbe|xsave"
_X86_DENIALS = {"x86-64-v3": f"-mno-({_V3})", "x86-64-v4": f"-mno-({_V3}|avx512(f|bw|cd|dq|vl))"}
_ARM64_FEATURES = {"neon": "__ARM_NEON", "dotprod": "__ARM_FEATURE_DOTPROD", "i8mm": "__ARM_FEATURE_MATMUL_INT8"}
_ARM64_OTHERS = {"sve": "__ARM_FEATURE_SVE", "fullfp16": "__ARM_FEATURE_FP16_SCALAR_ARITHMETIC"}
_NEON32_FEATURES = {name: _ARM64_FEATURES[name] for name in ("neon", "dotprod")}
_ARM_OTHERS = {"dsp": "__ARM_FEATURE_DSP", "mve": "__ARM_FEATURE_MVE"}
_RISCV_FEATURES = {"m": "__riscv_mul", "a": "__riscv_atomic", "c": "__riscv_compressed", "e": "__riscv_32e"}


def resolve_targets(target: Sequence[str] | None, compiler: Toolchain) -> list[str]:
    """The `target` attribute with nothing left to this machine or to the compiler, so that it can be signed."""
    targets = _named_targets(target, compiler) if target else _default_targets(compiler)
    if len(targets) == 1 and names_no_machine(targets[0]):
        with contextlib.suppress(NetbakeError):  # a step that needs the compiler says so, and `inspect` needs none
            targets = c_targets(targets[0], compiler, [parse(text).machine for text in _machines(compiler)])
    return [*map(str, targets)]


def machine_of(compiler: Toolchain) -> Machine:
    """What it builds for, whether or not LLVM can."""
    machine = parse(_machines(compiler)[0]).machine
    return machine if machine.triple else machine._replace(triple=whole_triple(compiler.machine))


def _named_targets(texts: Sequence[str], compiler: Toolchain) -> list[Target]:
    """These must work with no compiler, so only its flags count, and its system if it runs."""
    architectures = compiler.architectures if len(texts) == 1 else []
    expanded = [each for text in texts for each in _for_triple(text, architectures)]
    targets = [_on_its_system(text, compiler) for text in expanded]
    if targets[0].kind == "c":
        return targets
    flags = {target.architecture: sort_flags(compiler.flags, target.architecture) for target in targets}
    if binding := flags[targets[0].architecture].binding:
        warn(f'LLVM cannot honour {" ".join(binding)}, so the model ignores that; the target "c" would not')
    return [_honouring(target, flags[target.architecture].honoured) for target in targets]


def _for_triple(text: str, architectures: Sequence[str]) -> list[str]:
    """A bare triple means what it does to clang: Apple's -arch flags replace its first part, and it names no CPU."""
    if not is_triple(text):
        return [text]
    architecture, _, system = text.partition("-")
    is_universal = system.startswith("apple-") and architecture in architectures
    texts = []
    for triple in (f"{name}-{system}" for name in (architectures if is_universal else [architecture])):
        texts += [f"{level} -mtriple={triple}" for level in PLAIN_X86_64] if triple.startswith("x86_64-") else [triple]
    return texts


def _on_its_system(text: str, compiler: Toolchain) -> Target:
    """A level, or another name of only a CPU, would otherwise be for the system that netbake runs on."""
    target = Target(text)
    if target.kind != "llvm" or parse(text).machine.triple:
        return target
    with contextlib.suppress(NetbakeError):
        for triple in (whole_triple(part.machine) for part in compiler.slices):
            (architecture, _, *system), (ours, _, *our_system) = triple.split("-"), target.triple.split("-")
            # Tuning records name the triple, so another vendor alone must not change it.
            if architecture.replace("arm64", "aarch64") == ours.replace("arm64", "aarch64") and system != our_system:
                return Target(f"{text} -mtriple={triple}")
    return target


def _default_targets(compiler: Toolchain) -> list[Target]:
    texts = {text: part for part in compiler.slices for text in _machines(part)}
    if "c" in texts:
        return [Target("c")]
    try:
        return [_under_its_flags(Target(text), part) for text, part in texts.items()]
    except NetbakeError as error:
        warn(f'{error.cause}, so the target is "c", which is slower; name a target to choose for yourself')
        return [Target("c")]


def _under_its_flags(target: Target, compiler: Toolchain) -> Target:
    flags = sort_flags([*compiler.flags, *built_in(compiler.macros)], target.architecture)
    placing = [flag for flag in compiler.flags if re.fullmatch("-f(no-)?pi[ce]", flag.lower())][-1:]
    is_fixed = not target.machine.is_hosted
    if lacking := [*flags.binding, *flags.unknown, *(flag for flag in placing if "no-" not in flag and is_fixed)]:
        raise NetbakeError(f"LLVM cannot honour {' '.join(lacking)}")
    return _honouring(target, flags.honoured)


def _honouring(target: Target, flags: Sequence[str]) -> Target:
    return target.with_cflags([*flags, *target.cflags]) if target.kind == "llvm" else target


def _machines(compiler: Toolchain) -> list[str]:
    macros = compiler.macros
    machine = compiler.machine.replace("-none-unknown-", "-none-")
    architecture, _, system = machine.partition("-")
    if "__i386__" in macros or ("__x86_64__" in macros and "__SSE2__" in macros and "__ILP32__" not in macros):
        return _x86(compiler, system)
    if "__aarch64__" in macros and "__ARM_FP" in macros and "__ILP32__" not in macros:
        architecture = "aarch64_be" if "__AARCH64EB__" in macros else architecture.removesuffix("_be")
        features = [*_present(_ARM64_FEATURES, macros), *([] if "__ARM_NEON" in macros else ["-neon"])]
        features += _taken_from_cpu(_ARM64_FEATURES | _ARM64_OTHERS, compiler)
        return [_llvm(f"{architecture}-{system}", compiler.option("-mcpu"), features)]
    if "__arm__" in macros and "__ARMEL__" in macros and int(macros.get("__ARM_ARCH", 0)) >= 6:
        return [_arm(compiler, system)]
    if "__riscv" in macros:
        return [_riscv(macros, system)]
    if "__s390x__" in macros and "_SOFT_FLOAT" not in macros:
        return [_llvm(f"s390x-{system}", f"arch{macros['__ARCH__']}" if "__ARCH__" in macros else "", [])]
    if "__wasm32__" in macros:
        return [_llvm(machine, "", [])]  # its features are among the flags that LLVM honours
    return ["c"]  # LLVM has no back end, or we could not be sure of the calling convention


def _x86(compiler: Toolchain, system: str) -> list[str]:
    is_wide, cpu = "__x86_64__" in compiler.macros, compiler.option("-march")
    triple = f"{'x86_64' if is_wide else 'i686'}-{system}"
    # What the CPU implies need not be said, and what other flags add or take away must be.
    others = re.compile(r"([-/]clang:)?-m(?!arch=|32$|64$|.*version-min=)|[-/]arch:")
    implied = Toolchain([word for word in compiler.words if not others.match(word)]).macros
    changed = {name: macro for name, macro in _X86_FEATURES.items() if (macro in implied) != (macro in compiler.macros)}
    changed |= {name: macro for name, macro in _X86_OTHERS.items() if macro in implied and macro not in compiler.macros}
    if is_wide and cpu in ("", "x86-64") and not changed:
        flags = in_force(compiler.flags)
        denied = [level for level, pattern in _X86_DENIALS.items() if any(re.fullmatch(pattern, f) for f in flags)]
        no_vnni = {level: f" -mattr=-{vnni}" for level, vnni in X86_VNNI.items() if f"-mno-{vnni}" in flags}
        return [f"{level} -mtriple={triple}{no_vnni.get(level, '')}" for level in PLAIN_X86_64 if level not in denied]
    if cpu and _is_known(triple, cpu):
        return [_llvm(triple, cpu, [f"{'+' if m in compiler.macros else '-'}{name}" for name, m in changed.items()])]
    return [_llvm(triple, "x86-64" if is_wide else "i686", _present(_X86_FEATURES, compiler.macros))]


def _arm(compiler: Toolchain, system: str) -> str:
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
    helium = int(macros.get("__ARM_FEATURE_MVE", "0"), 0)  # 1 for integers, 3 for floats too
    if precisions:
        unit = "vfp4d16" if "__ARM_FEATURE_FMA" in macros else "vfp3d16" if version > 6 else "vfp2"
        features += [f"+{unit}" if precisions & 8 else f"+{unit}sp", *_present(_NEON32_FEATURES, macros)]
    if helium:
        features.append("+mve.fp" if helium & 2 else "+mve")  # its registers carry floats even with no unit for them
    elif not precisions:
        # Helium shares the float unit's registers, and LLVM aborts if it is left on without them.
        features += ["+soft-float", *(["-mve"] if architecture == "thumbv8m.main" else [])]
    if architecture == "thumbv8m.main" and has_dsp and not compiler.option("-mcpu"):
        features.append("+dsp")  # an option of that architecture, which the triple does not imply
    features += _taken_from_cpu(_ARM_OTHERS, compiler)
    return _llvm(f"{architecture}-{system}", compiler.option("-mcpu"), features)


def _taken_from_cpu(features: Mapping[str, str], compiler: Toolchain) -> list[str]:
    """Those that -mcpu may imply, but that a suffix such as +nodsp, or -march, has taken away."""
    cpu = compiler.option("-mcpu")
    is_narrowed = "+no" in cpu or bool(cpu and compiler.option("-march"))
    return [f"-{name}" for name, macro in features.items() if is_narrowed and macro not in compiler.macros]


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
