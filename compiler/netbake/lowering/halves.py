"""Converts 16-bit floats with integer arithmetic, for machines that have no instruction for it."""

from __future__ import annotations

from netbake import te
from netbake.te.dtypes import HALVES
from netbake.te.expr import Expr, Op


def converts_halves(op: Op) -> bool:
    return op.name == "cast" and (op.dtype in HALVES or op.args[0].dtype in HALVES)


def in_integers(cast: Op) -> Expr:
    [x] = cast.args
    if x.dtype in HALVES:
        bits = te.bitcast(x, "uint16").astype("uint32")
        return te.bitcast(_from_float16(bits) if x.dtype == "float16" else bits << 16, "float32")
    bits = _to_float16(x) if cast.dtype == "float16" else _to_bfloat16(x)
    return te.bitcast(bits.astype("uint16"), cast.dtype)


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
