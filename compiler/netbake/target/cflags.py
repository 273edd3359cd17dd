"""The C compiler's flags that bind all the code in a program, and how LLVM is told of each.

Each table maps a pattern of architectures to patterns of flags.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from netbake.errors import NetbakeError

_X86, _ARM64, _ARM, _M_PROFILE = r"x86_64.*|i\d86", r"aarch64.*|arm64.*", r"(arm|thumb)(?!64).*", r"thumbv.*m.*"
_ANY = ".*"


class Effect(NamedTuple):
    """Features of the machine, attributes of each function, and flags of the module, from which ELF notes are made."""

    features: tuple[str, ...] = ()
    attributes: tuple[str, ...] = ()
    module_flags: tuple[str, ...] = ()
    code_model: str = ""


def _feature(name: str) -> Effect:
    return Effect(features=(f"+{name}",))


def _protection(name: str) -> Effect:
    return Effect(attributes=(f'"{name}"',), module_flags=(name,))


# A flag has the effects of all the patterns that it matches. Features may refer to a pattern's groups.
_HONOURED = {
    _ANY: {"-fno-omit-frame-pointer": Effect(attributes=('"frame-pointer"="all"',))},
    _X86: {
        "-fcf-protection=(full|branch)": Effect(module_flags=("cf-protection-branch",)),
        "-fcf-protection=(full|return)": Effect(module_flags=("cf-protection-return",)),
        "-mno-red-zone": Effect(attributes=("noredzone",)),
        "-mstackrealign": Effect(attributes=('"stackrealign"',)),
    },
    "x86_64": {f"-mcmodel={model}": Effect(code_model=model) for model in ("medium", "large")},
    f"{_ARM64}|{_ARM}": {"-mno-unaligned-access": _feature("strict-align")},
    f"{_ARM64}|{_M_PROFILE}": {
        "-mbranch-protection=(standard|.*bti.*)": _protection("branch-target-enforcement"),
        "-mbranch-protection=(standard|.*pac-ret(?!.*leaf).*)": Effect(
            attributes=('"sign-return-address"="non-leaf"',), module_flags=("sign-return-address",)
        ),
        "-mbranch-protection=.*leaf.*": Effect(
            attributes=('"sign-return-address"="all"',), module_flags=("sign-return-address",)
        ),
    },
    _ARM64: {
        "-mbranch-protection=.*b-key.*": Effect(attributes=('"sign-return-address-key"="b_key"',)),
        "-mbranch-protection=.*gcs.*": _protection("guarded-control-stack"),
        # The others carry arguments, or LLVM has its own use for them.
        "-ffixed-x(9|1[0-58]|2[0-8])": _feature(r"reserve-x\1"),
        "-fsanitize=shadow-call-stack": _feature("reserve-x18"),
        "-mfix-cortex-a53-835769": _feature("fix-cortex-a53-835769"),
    },
    _ARM: {"-ffixed-r9": _feature("reserve-r9"), "-mlong-calls": _feature("long-calls")},
    _M_PROFILE: {"-mexecute-only": _feature("execute-only")},
    "riscv.*": {"-ffixed-x(1[89]|2[0-7])": _feature(r"reserve-x\1"), "-mcmodel=medany": Effect(code_model="medium")},
    "s390x": {"-mbackchain": _feature("backchain")},
    "wasm.*": {"-m(simd128|relaxed-simd|atomics)": _feature(r"\1")},
}

# Unless they are above, only the C compiler can honour these. No code uses RISC-V's gp and tp.
_BINDING = {
    _ANY: r"""-ffixed-(?!(gp|tp|point)$).* | -f(call-used|call-saved|ptrauth)-.* | -fsanitize=(.*cfi.*|memory)
        | -f(pack-struct.*|ropi|rwpi|split-stack|leading-underscore)
        | -(fcf-protection|mbranch-protection|mharden-sls)=(?!none).* | -m(indirect-branch|function-return)=(?!keep).*
        | -mcmodel=(?!small|medlow).* | -m(pic-register|regparm)=.*
        | -m(general-regs-only|execute-only|fdpic|single-pic-base)""",
    _X86: r"-m(soft-float|no-80387|rtd|sseregparm|retpoline|seses|iamcu|16|align-double|abi=ms)",
}

# The rest of these choose the machine, which macros then show; or state a default; or do not concern a model's code.
_HARMLESS = {
    _ANY: r"""-m(arch|cpu|tune|tls-.*|.*version-min|stack-protector-guard.*)=.* | -m(32|64|(little|big)-endian)
        | -m(hard-float|record-mcount|nop-mcount|(no-)?tls-direct-seg-refs|(no-)?incremental-linker-compatible)
        | -m(no-)?(omit-leaf-frame-pointer|ms-bitfields|outline(-atomics)?|red-zone)
        | -m(android|bionic|glibc|musl|uclibc|fentry|unaligned-access|no-execute-only|no-long-calls|(no-)?relax(-all)?)
        | -m(cmodel|branch-protection|harden-sls|indirect-branch|function-return)=.*""",
    # Instruction sets have one word for a name.
    _X86: r"""-m(no-)?([a-z\d.]+|amx-.*|avx.*|align-stringops|accumulate-outgoing-args|inline-.*|ieee-fp)
        | -m(fpmath|prefer-vector-width|tune-ctrl|recip|asm|branch-cost|large-data-threshold)=.* | -mprefer-avx128""",
    _ARM64: r"""-m(abi=lp64|tp=.*|sign-return-address=.*|sve-vector-bits=.*)
        | -m(no-)?(fix-cortex-a53-.*|low-precision-.*|pc-relative-literal-loads)""",
    _ARM: r"""-m(float-abi|fpu|fp16-format|tp)=.* | -mabi=aapcs(-linux)? | -m(thumb|arm|soft-float|cmse)
        | -m(no-)?(thumb-interwork|apcs(-frame)?|sched-prolog|restrict-it|poke-function-name) | -mimplicit-it=.*
        | -mfix-cortex-m3-ldrd | -mfix-cmse-.* | -mvectorize-with-neon-.* | -mslow-flash-data""",
    "riscv.*": r"""-m(abi|isa-spec|small-data-limit|align-data)=.* | -mno-unaligned-access
        | -m(no-)?(save-restore|plt|explicit-relocs|riscv-attribute) | -m(f?div)""",
    "s390x": r"-m(zarch|vx|zvector|(no-)?htm|no-backchain|no-packed-stack|long-double-128)",
    "wasm.*": r"-m.*",
}

_ALIASES = {
    "-fcf-protection": "-fcf-protection=full",
    "-mstrict-align": "-mno-unaligned-access",
    "-mno-strict-align": "-munaligned-access",
    "-mpure-code": "-mexecute-only",
    "-mno-pure-code": "-mno-execute-only",
    "-ffixed-sb": "-ffixed-r9",
    **{f"-ffixed-s{number}": f"-ffixed-x{number + 16}" for number in range(2, 12)},  # RISC-V's saved registers
}


class Sorted(NamedTuple):
    """`unknown` has the -m flags that no table knows, which may be binding too."""

    honoured: list[str]
    binding: list[str]
    unknown: list[str]


def in_force(words: Iterable[str]) -> list[str]:
    """The -f and -m flags in one spelling, without those that a later one overrides."""
    latest: dict[str, str] = {}
    for word in words:
        name, _, values = _ALIASES.get(word, word).partition("=")
        if name in ("-fsanitize", "-fno-sanitize"):
            latest |= {f"sanitize={value}": f"{name}={value}" for value in values.split(",")}
        elif name.startswith(("-f", "-m")):
            latest[name[:2] + name[2:].removeprefix("no-")] = _ALIASES.get(word, word)
    return sorted(latest.values())


def sort_flags(words: Iterable[str], architecture: str) -> Sorted:
    found = Sorted([], [], [])
    for flag in in_force(words):
        if _effects(flag, architecture):
            found.honoured.append(flag)
        elif _is_listed(_BINDING, flag, architecture):
            found.binding.append(flag)
        elif flag.startswith("-m") and not _is_listed(_HARMLESS, flag, architecture):
            found.unknown.append(flag)
    return found


def effect_of(flags: Iterable[str], architecture: str) -> Effect:
    total = Effect()
    for flag in flags:
        if not (effects := _effects(flag, architecture)):
            hint = 'Give it to the C compiler, and take the target "c".'
            raise NetbakeError(f'LLVM cannot honour "{flag}" on {architecture}', hint=hint)
        for effect in effects:
            features, attributes, module_flags = (
                tuple(dict.fromkeys(old + new)) for old, new in zip(total[:3], effect[:3], strict=True)
            )
            total = Effect(features, attributes, module_flags, effect.code_model or total.code_model)
    return total


def built_in(macros: Mapping[str, str]) -> list[str]:
    """The flags that a compiler's macros betray, whether they were given, built in, or added by a wrapper."""
    flags = []
    if control_flow := int(macros.get("__CET__", 0)) & 3:
        flags.append(f"-fcf-protection={('branch', 'return', 'full')[control_flow - 1]}")
    signing = int(macros.get("__ARM_FEATURE_PAC_DEFAULT", 0))
    parts = {"bti": "__ARM_FEATURE_BTI_DEFAULT" in macros, "gcs": "__ARM_FEATURE_GCS_DEFAULT" in macros}
    parts |= {"pac-ret": signing > 0, "leaf": signing & 4 > 0, "b-key": signing & 2 > 0}
    if any(parts.values()):
        flags.append(f"-mbranch-protection={'+'.join(part for part, is_on in parts.items() if is_on)}")
    if "__ARM_ARCH" in macros and "__ARM_FEATURE_UNALIGNED" not in macros:
        flags.append("-mno-unaligned-access")
    if "__riscv_cmodel_medany" in macros and "__PIC__" not in macros:
        flags.append("-mcmodel=medany")
    wasm = ("simd128", "relaxed-simd", "atomics")
    return flags + [f"-m{name}" for name in wasm if f"__wasm_{name.replace('-', '_')}__" in macros]


def _effects(flag: str, architecture: str) -> list[Effect]:
    tables = (table for pattern, table in _HONOURED.items() if re.fullmatch(pattern, architecture))
    matches = ((re.fullmatch(pattern, flag), effect) for table in tables for pattern, effect in table.items())
    return [effect._replace(features=tuple(map(match.expand, effect.features))) for match, effect in matches if match]


def _is_listed(table: Mapping[str, str], flag: str, architecture: str) -> bool:
    return any(
        re.fullmatch(key, architecture) and re.fullmatch(flags, flag, re.VERBOSE) for key, flags in table.items()
    )
