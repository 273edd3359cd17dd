"""Makes users' names into identifiers that C and C++ both accept."""

from __future__ import annotations

import re
from collections.abc import Iterable

from netbake.errors import NetbakeError
from netbake.te import dtypes

C_TYPES = {
    "bool": "bool",
    **{dtype: f"{dtype}_t" for dtype in dtypes.INTEGERS},
    **dict.fromkeys(dtypes.HALVES, "uint16_t"),
    "float32": "float",
    "float64": "double",
}

_KEYWORDS = """
alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class co_await
co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype default delete do
double dynamic_cast else enum explicit export extern false float for friend goto if inline int long mutable namespace
new noexcept not not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires restrict
return short signed sizeof static static_assert static_cast struct switch template this thread_local throw true try
typedef typeid typename typeof typeof_unqual union unsigned using virtual void volatile wchar_t while xor xor_eq
"""
# What compilers and the headers that most programs include define as macros.
_MACROS = """
linux unix i386 sun mips sparc WIN32 WIN64 WINNT NULL EOF BUFSIZ INFINITY NAN HUGE_VAL NDEBUG errno stdin stdout stderr
complex imaginary noreturn
"""
_RESERVED = re.compile(r"\d|_[A-Z_]|NETBAKE_|(u?int\d+|size)_t$|(U?INT\w*|SIZE)_(MIN|MAX)$")
_TAKEN = frozenset((_KEYWORDS + _MACROS).split())


def c_names(names: Iterable[str]) -> list[str]:
    """An identifier for each name. They differ even in upper case, as macros are made of them."""
    taken: set[str] = set()
    identifiers = []
    for name in names:
        stem = re.sub(r"\W", "_", name, flags=re.ASCII)
        stem = f"t_{stem}" if not stem or stem in _TAKEN or _RESERVED.match(stem) else stem
        identifier, number = stem, 1
        while identifier.upper() in taken:
            number += 1
            identifier = f"{stem}_{number}"
        taken.add(identifier.upper())
        identifiers.append(identifier)
    return identifiers


def check_model_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, flags=re.ASCII):
        raise NetbakeError(f'the name "{name}" is not a C identifier', hint=f'Try "{c_names([name])[0]}".')
    if name.lower().startswith("netbake"):
        raise NetbakeError(f'the name "{name}" is reserved, like all that start with "netbake"')
