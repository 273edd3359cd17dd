"""Expands the common functions of float32 into arithmetic, so that they vectorise and need no library.

Long coefficients are minimax fits of the relative error, which stays near one rounding of float32.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

from netbake import te
from netbake.lowering import ir
from netbake.lowering.ir import LoopFunction
from netbake.target import current_core
from netbake.te.arithmetic import call
from netbake.te.expr import Const, Expr, Op
from netbake.te.rewrite import rewriter

# ln 2 in two parts; the first has so few bits that its multiples are exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH
# The first 6 x 29 bits of 1 / 2π.
_TURNS_PER_RADIAN = 0xA2F9836E4E441529FC2757D1F534DDC0DB6295993C4


def approximate_math(function: LoopFunction) -> LoopFunction:
    formulas = {**_FORMULAS, **(_WIDE_FORMULAS if current_core().lanes(8) >= 4 else {})}

    def rule(node: Expr) -> Expr | None:
        match node:
            case Op(name, args, "float32") if name in formulas:
                return formulas[name](*args)
        return None

    if not function.uses({*formulas, "div"}):
        return function
    sigmoids, others = rewriter(_expand_sigmoid), rewriter(rule)
    return function.with_body(ir.rewrite_expressions(function.body, lambda expr: others(sigmoids(expr))))


def _expand_sigmoid(node: Expr) -> Expr | None:
    """As a whole it takes two operations fewer than in parts, and SiLU three."""
    match node:
        case Op("add", (Const(1), Op("exp", (Op("neg", (x,)),))), "float32"):
            return _fma(*_exp_factors(x, -1), 1)
        case Op("mul", (x, Op("div", (Const(1), divisor))) | (Op("div", (Const(1), divisor)), x), "float32"):
            if x in divisor.walk():
                quotient: Expr = x / divisor
                return quotient
    return None


def _fma(a: Expr | float, b: Expr | float, c: Expr | float) -> Expr:
    result: Expr = call("fma", a, b, c)
    return result


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """Horner's rule; the constant term comes first."""
    total = te.const(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = _fma(total, x, coefficient)
    return total


def _clamp(x: Expr, low: float, high: float) -> Expr:
    return te.minimum(te.maximum(x, low), high)


def _exp(x: Expr) -> Expr:
    series, scale = _exp_factors(x, 1)
    return series * scale


def _exp_factors(x: Expr, sign: int) -> tuple[Expr, Expr]:
    """exp(sign * x) as exp(r) * 2**n, with r within ln(2) / 2 of zero. Results below 2**-125 may come out as 0."""
    x = _clamp(x, *sorted([-87.5 * sign, 89.0 * sign]))
    # Adding 1.5 * 2**23 rounds to an integer, and leaves it in the low bits, here with the bias of 2**(n - 1).
    shifter = 1.5 * 2**23 + 126
    shifted = _fma(x, sign / math.log(2), shifter)
    n = shifted - shifter
    signed_r = _fma(n, -sign * _LN2_LOW, _fma(n, -sign * _LN2_HIGH, x))
    # Half the scale and twice the series, because 2**128 itself is not a float.
    half_scale = te.bitcast(te.bitcast(shifted, "uint32") << 23, "float32")
    series = (1, 1, 0.499992305, 0.166671152, 0.0418902964, 0.0083125078)
    return _polynomial(signed_r, [2 * term * sign**power for power, term in enumerate(series)]), half_scale


def _log(x: Expr) -> Expr:
    """n ln 2 + 2 atanh((m - 1) / (m + 1)), with m between the square roots of 1/2 and 2."""
    is_tiny = x < 2.0**-126
    root_half = 0x3F3504F3
    bits = te.bitcast(te.where(is_tiny, x * 2.0**24, x), "int32") - root_half
    n = (bits >> 23).astype("float32") - te.where(is_tiny, te.const(24, "float32"), 0)
    m = te.bitcast((bits & 0x7FFFFF) + root_half, "float32")
    s = (m - 1) / (m + 1)
    finite = _fma(n, _LN2_HIGH, _fma(n, _LN2_LOW, s * _polynomial(s * s, (2, 2 / 3, 2 / 5, 2 / 7, 2 / 9))))
    not_positive = te.where(te.equal(x, 0), te.const(-math.inf, "float32"), math.nan)
    return te.where(x > 0, te.where(x < math.inf, finite, x), not_positive)


def _log1p(x: Expr) -> Expr:
    """The second term puts back what rounding took from `1 + x`, which is all of a tiny x."""
    rounded = 1 + x
    return _log(rounded) + te.where((rounded > 0) & (rounded < math.inf), (x - (rounded - 1)) / rounded, 0)


def _saturating(x: Expr, limit: float, numerator: Sequence[float], denominator: Sequence[float]) -> Expr:
    """An odd function that has reached 1 at `limit`, as x P(x²) / Q(x²)."""
    x = _clamp(x, -limit, limit)
    return _clamp(x * _polynomial(x * x, numerator) / _polynomial(x * x, denominator), -1, 1)


def _tanh(x: Expr) -> Expr:
    numerator = (1.0, 0.133839801, 0.00349899591, 2.066126e-05, 1.34198185e-08)
    denominator = (1.0, 0.467173016, 0.0258902057, 0.000329103811, 7.80472794e-07)
    # Past 9 the ratio climbs on above 1, so the clamp makes the limit exact however it rounds.
    return _saturating(x, 12.0, numerator, denominator)


def _erf(x: Expr) -> Expr:
    numerator = (1.12837917, 0.192935402, 0.0530194896, 0.00385642075, 0.000283824174, 1.98987849e-06)
    denominator = (1.0, 0.504317368, 0.115096293, 0.0151539409, 0.00117875995, 3.74130359e-05)
    return _saturating(x, 4.5, numerator, denominator)


def _with_sign_of(x: Expr, magnitude: Expr) -> Expr:
    return te.bitcast(te.bitcast(magnitude, "uint32") | te.bitcast(x, "uint32") & 1 << 31, "float32")


def _atan(x: Expr) -> Expr:
    """Past 1, it is a right angle less that of the reciprocal."""
    is_steep = abs(x) > 1
    slope = te.where(is_steep, 1 / abs(x), abs(x))
    series = (1, -0.333323915, 0.199742122, -0.140413143, 0.0996842881, -0.0602023993, 0.0247334743, -0.00482234974)
    angle = slope * _polynomial(slope * slope, series)
    return _with_sign_of(x, te.where(is_steep, math.pi / 2 - angle, angle))


def _small_arcsine(x: Expr) -> tuple[Expr, Expr]:
    """Whether |x| is past 1/2, and then acos |x|, which is 2 asin √((1 - |x|) / 2), or else asin |x|."""
    is_steep = abs(x) > 0.5
    square = te.where(is_steep, _fma(abs(x), -0.5, 0.5), x * x)
    series = (1, 0.166655798, 0.0754053727, 0.0400344918, 0.0499542954)
    return is_steep, te.where(is_steep, 2 * te.sqrt(square), abs(x)) * _polynomial(square, series)


def _asin(x: Expr) -> Expr:
    is_steep, angle = _small_arcsine(x)
    return _with_sign_of(x, te.where(is_steep, math.pi / 2 - angle, angle))


def _acos(x: Expr) -> Expr:
    is_steep, angle = _small_arcsine(x)
    return te.where(is_steep, te.where(x < 0, math.pi - angle, angle), math.pi / 2 - _with_sign_of(x, angle))


def _fmod(a: Expr, b: Expr) -> Expr:
    """Long division, which is exact: 28 bits of the quotient times the 24 of b fit in a float64. It has 277 at most."""
    divisor = abs(b).astype("float64")
    rest, inverse = abs(a).astype("float64") * 2.0**-280, 1 / divisor
    for _ in range(10):
        rest *= 2.0**28
        rest = _fma(te.rint(rest * inverse), -divisor, rest)
    rest = abs(te.where(rest < 0, rest + divisor, rest)).astype("float32")
    return te.where(abs(a) < abs(b), a, _with_sign_of(a, rest))


def _sine(x: Expr, quarters: int) -> Expr:
    """The sine, that many quarters of a turn later. However large x is, its place in the turn is found exactly."""
    wide = x.astype("float64")
    turn = te.const(quarters / 4, "float64")
    for number in range(1, 7):
        # The 24 bits of x times 29 bits of 1 / 2π fit in a float64, so dropping the whole turns loses nothing.
        turns = wide * math.ldexp((_TURNS_PER_RADIAN >> 29 * (6 - number)) % 2**29, -29 * number)
        turn += turns - te.rint(turns)
    turn -= te.rint(turn)
    angle = 2 * math.pi * te.maximum(te.minimum(turn, 0.5 - turn), -0.5 - turn)
    series = [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)]
    return (angle * _polynomial(angle * angle, series)).astype("float32")


_Formulas: TypeAlias = Mapping[str, Callable[..., Expr]]

_FORMULAS: _Formulas = {
    "exp": _exp,
    "log": _log,
    "log1p": _log1p,
    "tanh": _tanh,
    "erf": _erf,
    "atan": _atan,
    "asin": _asin,
    "acos": _acos,
}
# These work in float64, and beat the C library only where a vector holds several of those.
_WIDE_FORMULAS: _Formulas = {"sin": lambda x: _sine(x, 0), "cos": lambda x: _sine(x, 1), "rem": _fmod}
