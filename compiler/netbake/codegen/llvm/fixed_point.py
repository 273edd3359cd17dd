"""Emits the two primitives of fixed-point arithmetic with the instructions that vector units have for them."""

from __future__ import annotations

from netbake.codegen.llvm.function import FunctionText
from netbake.codegen.llvm.text import Value, vector_of

_HIGH_PRODUCTS = {
    "helium": "llvm.arm.mve.vqrdmulh.v4i32",
    "neon32": "llvm.arm.neon.vqrdmulh.v4i32",
    "neon": "llvm.aarch64.neon.sqrdmulh.v4i32",
}
_ROUNDING_SHIFTS = {"neon32": "llvm.arm.neon.vrshifts.v4i32", "neon": "llvm.aarch64.neon.srshl.v4i32"}


def high_product(code: FunctionText, a: Value, b: Value, lanes: int) -> Value:
    keys = code.module.target.implied_keys
    if "x86" not in keys:
        name = next(name for key, name in _HIGH_PRODUCTS.items() if key in keys)
        return code.in_pieces([a, b], lanes, 4, lambda x, y: code.call(x.type, name, [x, y]))
    # pmuldq multiplies the even lanes where they lie.
    longs, halves = vector_of("i64", lanes // 2), []
    for odd in (0, 1):
        x, y = (_low_halves(code, value, lanes, odd) for value in (a, b))
        rounded = code.let(longs, f"add {code.let(longs, f'mul {x}, {y.name}')}, splat (i64 {2**30})")
        placed = code.let(longs, f"shl {rounded}, splat (i64 1)" if odd else f"lshr {rounded}, splat (i64 31)")
        halves.append(code.let(a.type, f"bitcast {placed} to {a.type}"))
    return code.shuffle(halves[0], [lane + lanes * (lane % 2) for lane in range(lanes)], halves[1])


def rounding_shift(code: FunctionText, x: Value, amount: Value, lanes: int) -> Value:
    """ARM's shift sends ties up, so a negative number first loses one, unless nothing is shifted out."""
    keys = code.module.target.implied_keys

    def piece(x: Value, amount: Value) -> Value:
        left = code.let(x.type, f"sub {x.type} zeroinitializer, {amount.name}")
        fix = code.let(x.type, f"ashr {code.let(x.type, f'and {x}, {left.name}')}, splat (i32 31)")
        fixed = code.call(x.type, "llvm.sadd.sat.v4i32", [x, fix])
        if "helium" not in keys:
            return code.call(x.type, next(name for key, name in _ROUNDING_SHIFTS.items() if key in keys), [fixed, left])
        saturates, rounds, is_unsigned = (Value("i32", flag) for flag in "010")
        return code.call(x.type, "llvm.arm.mve.vshl.vector.v4i32.v4i32", [fixed, left, saturates, rounds, is_unsigned])

    return code.in_pieces([x, amount], lanes, 4, piece)


def _low_halves(code: FunctionText, words: Value, lanes: int, odd: int) -> Value:
    """The even or the odd lanes, each widened to the 64 bits of its pair."""
    longs = vector_of("i64", lanes // 2)
    moved = code.shuffle(words, [lane | 1 for lane in range(lanes)]) if odd else words
    high = code.let(longs, f"shl {code.let(longs, f'bitcast {moved} to {longs}')}, splat (i64 32)")
    return code.let(longs, f"ashr {high}, splat (i64 32)")
