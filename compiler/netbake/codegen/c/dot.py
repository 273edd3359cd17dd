"""Emits `dot` on vectors, from products of pairs of int16, which most vector units have an instruction for."""

from __future__ import annotations

from netbake.codegen.c import scalars, x86
from netbake.codegen.c.primitives import vector_primitive
from netbake.codegen.c.text import Value
from netbake.codegen.c.vectors import Form, Vectors
from netbake.target.cores import Core
from netbake.te.dtypes import SIGNED

_HAS_SDOT = "defined(__ARM_FEATURE_DOTPROD)"


def vector_dot(vectors: Vectors, a: Value, b: Value, total: Value, core: Core) -> Value:
    """Each factor has a group of 1, 2 or 4 integers for each lane of the total, or one group for them all."""
    group = max(a.lanes // total.lanes, b.lanes // total.lanes, 1)
    dtype = {1: "int32", 2: "int16"}.get(group)
    x, y = (_repeated(vectors, _widened(vectors, f, dtype or f.dtype), group * total.lanes) for f in (a, b))
    if (best := core.best_dot) and best.instruction == "sdot" and (x.dtype, y.dtype, x.lanes) == ("int8", "int8", 16):
        return _sdot(vectors, x, y, total)
    if group == 1:
        terms = [_products(vectors, x, y)]
    elif group == 2:
        terms = [_pairs(vectors, x, y)]
    else:
        terms = [_pairs(vectors, _bytes(vectors, x, odd), _bytes(vectors, y, odd)) for odd in (0, 1)]
    for term in terms:
        total = vector_primitive(vectors, "add", [total, term], "int32")
    return total


def _widened(vectors: Vectors, x: Value, dtype: str) -> Value:
    if x.dtype == dtype:
        return x
    return vector_primitive(vectors, "cast", [x], dtype) if x.lanes > 1 else vectors.code.let(dtype, x.text)


def _repeated(vectors: Vectors, x: Value, lanes: int) -> Value:
    """A group that is not a scalar fills one word."""
    if x.lanes in (1, lanes):
        return x if x.lanes > 1 else vectors.stack([x] * lanes)
    count = lanes // x.lanes
    words = Form(f"({vectors.type('int32', count)}){{{', '.join(['(int32_t)a'] * count)}}}")
    [each] = vectors.operands([x], f"lane % {x.lanes}")
    return vectors.apply(f"{count}_times", [x], x.dtype, lanes, [words], each)


def _products(vectors: Vectors, x: Value, y: Value) -> Value:
    """Of int16 that lie in words. pmaddwd is quicker than a product of int32, which SSE2 also lacks."""
    shorts, unsigned = vectors.type("int16", 2 * x.lanes), vectors.type("uint32", x.lanes)
    forms = x86.instruction(
        vectors, "pmaddwd", [f"({shorts})a", f"({shorts})(b & 0xffff)"], "int32", x.lanes, x86.INTEGERS
    )
    a, b = vectors.operands([x, y])
    return vectors.apply(
        "products", [x, y], "int32", x.lanes, [*forms, Form(f"({unsigned})a * ({unsigned})b")], scalars.dot([(a, b)])
    )


def _pairs(vectors: Vectors, x: Value, y: Value) -> Value:
    """The sum of each two neighbouring products."""
    lanes = x.lanes // 2
    words, unsigned = vectors.type("int32", lanes), vectors.type("uint32", lanes)
    forms = x86.instruction(vectors, "pmaddwd", "ab", "int32", lanes, x86.INTEGERS)
    if lanes == 4:
        forms.append(Form("__builtin_wasm_dot_s_i32x4_i16x8(a, b)", "defined(__wasm_simd128__)"))
    halves = (f"({unsigned})(({words})(({unsigned}){{}} << 16) >> 16)", f"({unsigned})(({words}){{}} >> 16)")
    forms.append(Form(" + ".join(f"{half.format('a')} * {half.format('b')}" for half in halves)))
    pairs = [(a, b) for a, b in (vectors.operands([x, y], f"2 * lane + {n}") for n in (0, 1))]
    return vectors.apply("pairs", [x, y], "int32", lanes, forms, scalars.dot(pairs))


def _sdot(vectors: Vectors, x: Value, y: Value, total: Value) -> Value:
    vectors.file.declare(f"#if {_HAS_SDOT}\n#include <arm_neon.h>\n#endif")
    form = Form("vdotq_s32((int32x4_t)c, (int8x16_t)a, (int8x16_t)b)", _HAS_SDOT)
    pairs = [(a, b) for a, b in (vectors.operands([x, y], f"4 * lane + {n}") for n in range(4))]
    each = scalars.dot(pairs, vectors.operands([x, y, total])[2])
    return vectors.apply("sdot", [x, y, total], "int32", total.lanes, [form], each)


def _bytes(vectors: Vectors, x: Value, odd: int) -> Value:
    """Every other byte, as an int16. A big-endian machine takes the others, but does so for both factors."""
    lanes = x.lanes // 2
    unsigned, shorts = (vectors.type(dtype, lanes) for dtype in ("uint16", "int16" if x.dtype in SIGNED else "uint16"))
    shifted = Form(f"({shorts})(({unsigned})a << {8 * (1 - odd)}) >> 8")
    [each] = vectors.operands([x], f"2 * lane + {odd}")
    return vectors.apply("odd" if odd else "even", [x], "int16", lanes, [shifted], each)
