"""Compilers that take the options of Microsoft's cl. The rest of netbake speaks GCC's, and reads GCC's macros."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import PureWindowsPath

ARCHITECTURES = {"__x86_64__": "x86_64", "__aarch64__": "aarch64", "__i386__": "i686"}

# What MSVC leaves unsaid. Each macro implies these, and so also what they imply further down.
_IMPLIED = {
    "_M_X64": ("__x86_64__", "__SSE2__"),
    "_M_IX86": ("__i386__",),
    "_M_IX86_FP=2": ("__SSE2__",),
    "_M_ARM64": ("__aarch64__", "__ARM_FP", "__ARM_NEON"),
    "__AVX2__": ("__FMA__", "__F16C__"),
    "__AVX__": ("__SSE2__", "__SSE3__", "__SSSE3__", "__SSE4_1__", "__SSE4_2__"),
    "__SSE2__": ("__SSE__",),
}
# Those that bind all the code in a program.
_GCC_NAMES = {r"[-/]Zp[124]?": "-fpack-struct", r"[-/]G[rzv]": "-mrtd"}
_MSVC_NAMES = {"-fno-fast-math": "-fp:precise", "-fno-lto": "-GL-", "-fdata-sections": "-Gw"}


def is_cl(words: Sequence[str]) -> bool:
    """The compiler may follow a wrapper, such as ccache."""
    programs = (PureWindowsPath(word).name.lower() for word in words if not word.startswith("-"))
    return "--driver-mode=cl" in words or any(re.fullmatch(r"(.*-)?cl(-[\d.]+)?(\.exe)?", name) for name in programs)


def with_implied(macros: Mapping[str, str]) -> dict[str, str]:
    found = dict(macros)
    for condition, implied in _IMPLIED.items():
        name, _, value = condition.partition("=")
        if name in found and value in ("", found[name]):
            found = dict.fromkeys(implied, "1") | found
    return found


def to_gcc(flag: str) -> str:
    plain = re.sub(r"^[-/]clang:", "", flag)
    return next((name for pattern, name in _GCC_NAMES.items() if re.fullmatch(pattern, flag)), plain)


def from_gcc(flags: Iterable[str], is_clang: bool) -> list[str]:
    """Both kinds know -D, -I, -O and -w. MSVC has no use for most -f and -m flags."""
    spelled = []
    for flag in flags:
        if not flag.startswith(("-f", "-m")):
            spelled.append("-LD" if flag == "-shared" else flag)
        elif is_clang:
            spelled.append(f"-clang:{flag}")
        elif flag in _MSVC_NAMES:
            spelled.append(_MSVC_NAMES[flag])
    return spelled
