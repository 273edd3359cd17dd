"""Rewrites what machines trap on, leave undefined or lack, so that every back end gives the evaluator's answers."""

from __future__ import annotations

from netbake import te
from netbake.lowering import ir
from netbake.lowering.ir import LoopFunction
from netbake.te import dtypes
from netbake.te.expr import Const, Expr, Op
from netbake.te.rewrite import rewriter


def legalize(function: LoopFunction) -> LoopFunction:
    return function.with_body(ir.rewrite_expressions(function.body, rewriter(_rule)))


def converts_halves(node: Op) -> bool:
    return node.name == "cast" and (node.dtype in dtypes.HALVES or node.args[0].dtype in dtypes.HALVES)


def _rule(node: Expr) -> Expr | None:
    match node:
        case Op("div" | "rem" as name, (a, b), dtype) if dtype in dtypes.INTEGERS:
            return _division(name, a, b)
        case Op("shl" | "shr" as name, (a, b)):
            return _shift(name, a, b)
        case Op("cast", (x,), "float32") if x.dtype in dtypes.HALVES:
            bits = te.bitcast(x, "uint16").astype("uint32")
            return te.bitcast(_from_float16(bits) if x.dtype == "float16" else bits << 16, "float32")
        case Op("cast", (x,), "float16" | "bfloat16" as dtype):
            bits = _to_float16(x) if dtype == "float16" else _to_bfloat16(x)
            return te.bitcast(bits.astype("uint16"), dtype)
        case Op("cast", (x,), "bool"):
            return ~te.equal(x, 0)
        case Op("cast", (x,), dtype) if x.dtype in dtypes.FLOATS and dtypes.size_of(dtype) < 4:
            return x.astype("int32").astype(dtype)
    return None


def _division(name: str, a: Expr, b: Expr) -> Expr | None:
    """Dividing by 0, or the least integer by -1, would trap."""
    if isinstance(b, Const) and b.value > 0:
        return None
    negates = te.equal(b, -1) if b.dtype in dtypes.SIGNED else te.const(False, "bool")
    is_special = te.equal(b, 0) | negates
    result = Op(name, (a, te.where(is_special, 1, b)), a.dtype)
    return result if name == "rem" else te.where(is_special, a * b, result)


def _shift(name: str, a: Expr, b: Expr) -> Expr | None:
    width = 8 * dtypes.size_of(a.dtype)
    if isinstance(b, Const) and 0 <= b.value < width:
        return None
    fits = (b >= 0) & (b < width)
    shifted = Op(name, (a, te.where(fits, b, width - 1)), a.dtype)
    return shifted if name == "shr" and a.dtype in dtypes.SIGNED else te.where(fits, shifted, 0)


def _from_float16(bits: Expr) -> Expr:
    magnitude, rebias = (bits & 0x7FFF) << 13, (127 - 15) << 23
    # A subnormal is the normal number with its mantissa, less the leading one.
    subnormal = te.bitcast(te.bitcast(magnitude + (rebias + (1 << 23)), "float32") - 2.0**-14, "uint32")
    normal = magnitude + te.where(magnitude < 31 << 23, te.const(rebias, "uint32"), 2 * rebias)
    return te.where(magnitude < 1 << 23, subnormal, normal) | (bits & 0x8000) << 16


def _to_float16(x: Expr) -> Expr:
    bits = te.bitcast(x, "uint32")
    magnitude = bits & 0x7FFFFFFF
    # The last place of 0.5 is float16's smallest step, so the addition does the rounding.
    subnormal = te.bitcast(abs(x) + 0.5, "uint32") - 0x3F000000
    normal = _round_off(magnitude - ((127 - 15) << 23), 13)
    huge = te.where(magnitude > 0x7F800000, te.const(0x7E00, "uint32"), 0x7C00)
    result = te.where(magnitude < (127 - 14) << 23, subnormal, te.where(magnitude < (127 + 16) << 23, normal, huge))
    return result | bits >> 16 & 0x8000


def _to_bfloat16(x: Expr) -> Expr:
    bits = te.bitcast(x, "uint32")
    return te.where(te.equal(x, x), _round_off(bits, 16), bits >> 16 | 0x40)


def _round_off(bits: Expr, count: int) -> Expr:
    """Drops the low bits, rounding to nearest and ties to even."""
    return (bits + ((1 << count - 1) - 1) + (bits >> count & 1)) >> count
