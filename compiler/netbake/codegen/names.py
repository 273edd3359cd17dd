"""Makes users' names into identifiers that C and C++ both accept."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable

from netbake.errors import NetbakeError

# Of each back end's source files.
SUFFIXES = {"llvm": ".ll", "c": ".c"}

C_TYPES = {
    "bool": "bool",
    **{f"{kind}{bits}": f"{kind}{bits}_t" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **dict.fromkeys(("float16", "bfloat16"), "uint16_t"),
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
_Alignas _Alignof _Atomic _BitInt _Bool _Complex _Decimal32 _Decimal64 _Decimal128 _Float16 _Float32 _Float32x _Float64
_Float64x _Float128 _Generic _Imaginary _Noreturn _Pragma _Static_assert _Thread_local
"""
# What compilers and the headers that most programs include define as macros.
_MACROS = """
linux unix i386 sun mips sparc WIN32 WIN64 WINNT NULL EOF BUFSIZ INFINITY NAN HUGE_VAL NDEBUG errno stdin stdout stderr
complex imaginary noreturn
"""
_RESERVED = re.compile(
    r"""\d | __ | _[A-Z][A-Z\d_]*$ | \w*_NETBAKE_H$ | NETBAKE_ | (u?int\d+|size)_t$
    | (U?INT\w*|SIZE|PTRDIFF|SIG_ATOMIC|WCHAR|WINT)_(MIN|MAX|WIDTH)$""",
    re.VERBOSE,
)
_TAKEN = frozenset((_KEYWORDS + _MACROS).split())


def c_names(names: Iterable[str], macros: Container[str] = ()) -> list[str]:
    """An identifier for each name. They differ even in upper case, as macros are made of them."""
    taken: set[str] = set()
    identifiers = []
    for name in names:
        stem = re.sub(r"\W", "_", name, flags=re.ASCII)
        stem = f"t_{stem}" if not stem or stem in _TAKEN or stem in macros or _RESERVED.match(stem) else stem
        identifier, number = stem, 1
        while identifier.upper() in taken:
            number += 1
            identifier = f"{stem}_{number}"
        taken.add(identifier.upper())
        identifiers.append(identifier)
    return identifiers


def model_name_for(stem: str) -> str:
    """What a model is called if nothing but its file names it."""
    return "model" if (name := c_names([stem])[0]).lower().startswith("netbake") else name


def check_model_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z_]\w*", name, flags=re.ASCII):
        raise NetbakeError(f'the name "{name}" is not a C identifier', hint=f'Try "{c_names([name])[0]}".')
    if name.lower().startswith("netbake"):
        raise NetbakeError(f'the name "{name}" is reserved, like all that start with "netbake"')


def class_name(model: str) -> str:
    """Of its C++ class, in the namespace netbake."""
    return c_names([model])[0]


def params_symbol(model: str) -> str:
    return f"{model}_netbake_params"


def body_symbol(model: str) -> str:
    return f"{model}_netbake_body"


def core_symbol(model: str) -> str:
    return f"{model}_netbake_core"


def profile_symbol(model: str) -> str:
    return f"{model}_profile"
