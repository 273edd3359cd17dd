"""The x86 instructions that GCC would not find by itself. Builtins spare each kernel the parsing of immintrin.h."""

from __future__ import annotations

from collections.abc import Sequence

from netbake.codegen.c.vectors import REGISTER_BYTES, Form, Vectors, lane_bytes

# The macros that promise an instruction on 16, 32 and 64 bytes.
FLOATS = ("__SSE2__", "__AVX__", "__AVX512F__")
FMA = ("__FMA__", "__FMA__", "__AVX512F__")
INTEGERS = ("__SSE2__", "__AVX2__", "__AVX512BW__")
WIDENING = ("__SSE4_1__", "__AVX2__", "__AVX512BW__")

_CURRENT_ROUNDING = "4"


def instruction(
    vectors: Vectors, stem: str, args: Sequence[str], dtype: str, lanes: int, needs: Sequence[str]
) -> list[Form]:
    """The forms of its builtin for a result of that type. With AVX-512, most also take a mask, and what that hides."""
    if (size := lanes * lane_bytes(dtype)) not in REGISTER_BYTES:
        return []
    is_float, mask = stem.endswith(("ps", "pd", "ps2dq")), str(2**lanes - 1) + "u" if lanes > 16 else "-1"
    calls = {f"{stem}{'' if is_float and size == 16 else 8 * size}": [*args]}
    if size == 64:
        hidden = [] if needs is FMA else [f"({vectors.type(dtype, lanes)}){{0}}"]
        rounding = [_CURRENT_ROUNDING] * is_float
        calls = {f"{stem}512_mask": [*args, *hidden, mask, *rounding], f"{stem}512": [*args, *rounding]}
    macro = needs[REGISTER_BYTES.index(size)]
    return [
        Form(f"__builtin_ia32_{name}({', '.join(given)})", f"defined({macro}) && NETBAKE_HAS(__builtin_ia32_{name})")
        for name, given in calls.items()
    ]
