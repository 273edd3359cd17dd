"""Arithmetic, comparisons and logic, element by element."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from netbake import te
from netbake.ops.checks import expect_choice
from netbake.ops.registry import Static, operator
from netbake.te import Expr, Tensor
from netbake.te.dtypes import FLOATS

MAX_MULTIPLIED_POWER = 8  # of floats; each multiplication adds a rounding error


def _unary(name: str, formula: Callable[[Tensor], Tensor]) -> None:
    @operator(name)
    def apply(x: Tensor) -> Tensor:
        return formula(x)


def _binary(name: str, formula: Callable[[Tensor, Tensor], Tensor]) -> None:
    @operator(name)
    def apply(a: Tensor, b: Tensor) -> Tensor:
        return formula(a, b)


def _variadic(name: str, formula: Callable[[Sequence[Tensor]], Tensor]) -> None:
    @operator(name)
    def apply(first: Tensor, *others: Tensor) -> Tensor:
        return formula([first, *others])


def is_nan(x: Expr) -> Expr:
    return ~te.equal(x, x)


def _extreme(pick: Callable[[Expr, Expr], Expr]) -> Callable[[Sequence[Tensor]], Tensor]:
    """Min and Max pass on a NaN from either side, which the primitives do only from the first."""

    def element(a: Expr, b: Expr) -> Expr:
        return te.where(is_nan(b), b, pick(a, b)) if b.dtype in FLOATS else pick(a, b)

    return lambda xs: functools.reduce(lambda a, b: te.elementwise(element, a, b, name="extreme"), xs)


def _rounding(formula: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: formula(x) if x.dtype in FLOATS else x


def _sign(x: Expr) -> Expr:
    positive = te.where(x > 0, 1, x)
    return positive if x.dtype in te.dtypes.UNSIGNED else te.where(x < 0, -1, positive)


def _erf(x: Tensor) -> Tensor:
    return te.erf(x) if x.dtype in FLOATS else te.erf(x.astype("float32")).astype(x.dtype)


_TRIGONOMETRIC = ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Tanh", "Asinh", "Acosh", "Atanh")
for _name in (*_TRIGONOMETRIC, "Exp", "Expm1", "Log", "Log1p", "Sqrt"):
    _unary(_name, getattr(te, _name.lower()))

_unary("Abs", abs)
_unary("BitwiseNot", lambda x: ~x)
_unary("Ceil", _rounding(te.ceil))
_unary("Erf", _erf)
_unary("Floor", _rounding(te.floor))
_unary("IsNaN", lambda x: te.elementwise(is_nan, x, name="is_nan"))
_unary("Neg", lambda x: -x)
_unary("Not", lambda x: ~x)
_unary("Reciprocal", lambda x: 1 / x)
_unary("Round", _rounding(te.rint))
_unary("Sign", lambda x: te.elementwise(_sign, x, name="sign"))

_binary("Add", lambda a, b: a + b)
_binary("And", lambda a, b: a & b)
_binary("BitwiseAnd", lambda a, b: a & b)
_binary("BitwiseOr", lambda a, b: a | b)
_binary("BitwiseXor", lambda a, b: a ^ b)
_binary("Div", lambda a, b: a / b)
_binary("Equal", te.equal)
_binary("Greater", lambda a, b: a > b)
_binary("GreaterOrEqual", lambda a, b: a >= b)
_binary("Less", lambda a, b: a < b)
_binary("LessOrEqual", lambda a, b: a <= b)
_binary("Mul", lambda a, b: a * b)
_binary("Or", lambda a, b: a | b)
_binary("Sub", lambda a, b: a - b)
_binary("Xor", lambda a, b: a ^ b)

_variadic("Max", _extreme(te.maximum))
_variadic("Mean", lambda xs: sum(xs[1:], xs[0]) / len(xs))
_variadic("Min", _extreme(te.minimum))
_variadic("Sum", lambda xs: sum(xs[1:], xs[0]))


@operator("Where")
def where(condition: Tensor, chosen: Tensor, otherwise: Tensor) -> Tensor:
    return te.where(condition, chosen, otherwise)


@operator("IsInf")
def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return (te.equal(x, -math.inf) & bool(detect_negative)) | (te.equal(x, math.inf) & bool(detect_positive))


@operator("Mod")
def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    expect_choice("fmod", fmod, (0, 1))
    return te.fmod(a, b) if fmod else te.elementwise(_floored_remainder, a, b, name="mod")


def _floored_remainder(a: Expr, b: Expr) -> Expr:
    """Takes the sign of the divisor, even where it is zero."""
    remainder = a % b
    if b.dtype not in FLOATS:
        return remainder
    return te.where(te.equal(remainder, 0), te.where(b < 0, -0.0, te.const(0, b.dtype)), remainder)


@operator("BitShift")
def bit_shift(x: Tensor, amount: Tensor, *, direction: str) -> Tensor:
    expect_choice("direction", direction, ("LEFT", "RIGHT"))
    return x << amount if direction == "LEFT" else x >> amount


@operator("Pow")
def power(base: Tensor, exponent: Tensor | Static) -> Tensor:
    if isinstance(exponent, np.ndarray):
        if exponent.size == 1 and exponent.ndim <= base.ndim:
            formula = _simple_power(exponent.astype("float64").item(), base.dtype)
            if formula:
                return te.elementwise(formula, base, name="power")
        exponent = te.literal(exponent)
    if base.dtype not in FLOATS and exponent.dtype not in FLOATS:
        return te.elementwise(_integer_power, base, exponent, name="power")
    dtype = "float32" if base.dtype == "float32" and exponent.dtype != "float64" else "float64"
    return te.power(base.astype(dtype), exponent.astype(dtype)).astype(base.dtype)


def _simple_power(exponent: float, dtype: str) -> Callable[[Expr], Expr] | None:
    """Multiplications and square roots, which vectorise, in place of `pow`."""
    is_float = dtype in FLOATS
    if is_float and exponent < 0:
        positive = _simple_power(-exponent, dtype)
        return positive and (lambda x: 1 / positive(x))
    if is_float and exponent in (0.5, 1.5):
        return te.sqrt if exponent == 0.5 else lambda x: x * te.sqrt(x)
    if exponent.is_integer() and 0 <= exponent <= MAX_MULTIPLIED_POWER:
        return lambda x: _multiplied(x, int(exponent))
    return None


def _multiplied(x: Expr, count: int) -> Expr:
    if count < 2:
        return x if count else te.const(1, x.dtype)
    half = _multiplied(x, count // 2)
    return half * half * x if count % 2 else half * half


def _integer_power(base: Expr, exponent: Expr) -> Expr:
    """Exact, by squaring. Only 0, 1 and -1 have powers past 63 that fit, and for those the parity decides."""
    count = exponent.astype("int64")
    count = te.where((count < 0) | (count > 63), 62 + (count & 1), count)
    result, square = te.const(1, base.dtype), base
    for bit in range(6):
        result, square = te.where(te.equal(count & (1 << bit), 0), result, result * square), square * square
    return te.where((exponent < 0) & (abs(base) > 1), 0, result)
