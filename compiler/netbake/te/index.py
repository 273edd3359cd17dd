"""Index arithmetic. Every subscript is kept as a sum of counters, quotients and remainders, as simple as ranges allow.

Ranged dimensions may be terms and factors too. Products are multiplied out, so equal polynomials are one expression.
Quotients round down. The numerator of a "floordiv" or "mod" node is never negative, so back ends divide unsigned.
"""

from __future__ import annotations

import collections
import functools
import math
from collections.abc import Collection, Iterable, Sequence
from typing import TypeGuard

from netbake.te.dtypes import INDEX
from netbake.te.expr import Affine, Const, Expr, Op, RangedVar, Var
from netbake.te.size import Size, as_index, as_size, factors_of, size_bounds, upper

Terms = dict[Expr, int]

TRUE: Expr = Const(True, "bool")
FALSE: Expr = Const(False, "bool")
ZERO: Expr = Const(0, INDEX)

# Scheduling and lowering ask the same of each index several times, and like kernels have many indices in common.
_remembered = functools.lru_cache(maxsize=1 << 12)


@_remembered
def constant(value: int) -> Expr:
    return Const(int(value), INDEX)


def counter(name: str, size: int, scope: int = 0) -> Var:
    # With an extent of 1 it would pass for a constant, though its loop may not run at all.
    return RangedVar(name, max(upper(size), 2), scope, size) if isinstance(size, Size) else Var(name, size, scope)


def axes_of(shape: Sequence[int]) -> tuple[Var, ...]:
    return tuple(counter(f"i{axis}", extent) for axis, extent in enumerate(shape))


def parts(index: Expr) -> tuple[Terms, int]:
    """The factor of each term, and the constant offset."""
    match index:
        case Affine(terms, offset):
            return dict(terms), offset
        case Const(value):
            return {}, value
    return {index: 1}, 0


def combine(terms: Iterable[tuple[Expr, int]], offset: int = 0) -> Expr:
    """`sum(index * factor) + offset`."""
    total: Terms = {}
    for index, factor in terms:
        # Not through `parts`: lowering spends more time in this loop than in any other.
        if type(index) is Affine:
            offset += index.offset * factor
            for term, inner_factor in index.terms:
                total[term] = total.get(term, 0) + inner_factor * factor
        elif type(index) is Const:
            offset += index.value * factor
        else:
            total[index] = total.get(index, 0) + factor
    kept = []
    for term, factor in total.items():
        low, high = term.bounds
        if low == high:
            offset += low * factor
        elif factor:
            kept.append((term, factor))
    if len(kept) > 1:  # a key prints its term, which takes long if that is a table's index, computed from data
        kept.sort(key=lambda item: (-abs(item[1]), item[0].sort_key))
        if any(term.children for term in total) and (joined := _join_digits(dict(kept))) is not None:
            return combine(joined, offset)
    if not kept:
        return constant(offset)
    return kept[0][0] if len(kept) == 1 and kept[0][1] == 1 and not offset else Affine(tuple(kept), offset)


def _join_digits(terms: Terms) -> list[tuple[Expr, int]] | None:
    """Undoes one split into quotient and remainder, as when a reshape is followed by its inverse."""
    if any(term.dims for term in terms) and (joined_sizes := _join_ranged_digits(terms)) is not None:
        return joined_sizes
    remainders = [(term, *term.args) for term in terms if _is_remainder(term) and isinstance(term.children[1], Const)]
    for digit, whole, modulus in remainders:
        base, factor = modulus.bounds[0], terms[digit]
        quotient = floordiv(whole, base)
        if all(terms.get(term) == step * base * factor for term, step in parts(quotient)[0].items()):
            return [*terms.items(), (digit, -factor), (quotient, -base * factor), (whole, factor)]
        for above, _, above_modulus in remainders:
            count = above_modulus.bounds[0]
            if terms[above] == base * factor and mod(quotient, count) is above:
                joined = mod(whole, base * count)
                return [*terms.items(), (digit, -factor), (above, -base * factor), (joined, factor)]
    return None


def _is_remainder(term: Expr) -> TypeGuard[Op]:
    return isinstance(term, Op) and term.name == "mod"


def _join_ranged_digits(terms: Terms) -> list[tuple[Expr, int]] | None:
    """The same where the modulus, or the stride of the remainder, is a ranged size."""
    for term, factor in terms.items():
        factors = factors_of(term)
        for digit in (x for x in factors if _is_remainder(x) and x.variables):
            (whole, modulus), unit = digit.args, _product([x for x in factors if x is not digit])
            quotient = divide(whole, modulus)
            if (modulus.dims or unit.dims) and not unit.variables and quotient.variables:
                above = multiply(multiply(quotient, modulus), unit)
                if all(terms.get(x) == step * factor for x, step in parts(above)[0].items() if x.variables):
                    return [*terms.items(), (term, -factor), (above, -factor), (multiply(whole, unit), factor)]
    return None


def simplified(index: Expr) -> Expr:
    low, high = index.bounds
    return constant(low) if low == high else index


def multiply(a: Expr, b: Expr) -> Expr:
    for index, factor in ((a, b), (b, a)):
        if isinstance(factor, Const):
            return combine([(index, factor.value)])
    if not a.dims and not b.dims:
        return Op("mul", (a, b), INDEX)
    return combine((_product(x + y), m * n) for x, m in _monomials(a).items() for y, n in _monomials(b).items())


def _monomials(index: Expr) -> dict[tuple[Expr, ...], int]:
    terms, offset = parts(index)
    return {factors_of(term): factor for term, factor in terms.items()} | ({(): offset} if offset else {})


def _product(factors: Sequence[Expr]) -> Expr:
    """Sizes come first, so that their product is computed once, outside the loops."""
    ordered = sorted(factors, key=lambda x: (not is_size(x), x.sort_key))
    return functools.reduce(lambda a, b: Op("mul", (a, b), INDEX), ordered) if ordered else constant(1)


def is_size(index: Expr) -> bool:
    """Whether it is the same throughout a run."""
    return not index.variables and not index.reads_data


def _exact_quotient(size: Expr, divisor: Expr) -> Expr | None:
    """Long division of polynomials. None if it leaves a remainder."""

    def leading(polynomial: Expr) -> tuple[tuple[Expr, ...], int]:
        return max(_monomials(polynomial).items(), key=lambda item: (len(item[0]), [x.sort_key for x in item[0]]))

    (unit, step), quotient = leading(divisor), ZERO
    while size is not ZERO:
        factors, count = leading(size)
        left = collections.Counter(factors)
        left.subtract(unit)
        if count % step or min(left.values(), default=0) < 0:
            return None
        part = combine([(_product([*left.elements()]), count // step)])
        size, quotient = combine([(size, 1), (multiply(part, divisor), -1)]), combine([(quotient, 1), (part, 1)])
    return quotient


def _divide_by_size(index: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """`(whole, rest)` with `index == whole * divisor + rest`, and a `rest` that is not negative."""
    strides: dict[Expr, list[tuple[Expr, int]]] = collections.defaultdict(list)
    for factors, count in _monomials(index).items():
        moving = _product([x for x in factors if not is_size(x)])
        strides[moving].append((_product([*filter(is_size, factors)]), count))
    quotients = {moving: _exact_quotient(combine(stride), divisor) for moving, stride in strides.items()}
    whole = combine((multiply(moving, step), 1) for moving, step in quotients.items() if step is not None)
    rest = combine([(index, 1), (multiply(whole, divisor), -1)])
    carry = min(tight_bounds(rest)[0] // max(size_bounds(divisor)[0], 1), 0)
    return combine([(whole, 1)], carry), combine([(rest, 1), (divisor, -carry)])


def divide(index: Expr, divisor: Expr) -> Expr:
    """`floordiv`, by a size that may be ranged. Where that is zero, the result is any number."""
    if isinstance(divisor, Const):
        return floordiv(index, divisor.value) if divisor.value > 0 else ZERO
    if divisor.variables:  # such as the turns that are left of a loop
        return Op("floordiv", (index, divisor), INDEX)
    whole, rest = _divide_by_size(index, divisor)
    return whole if _is_below(rest, divisor) else combine([(whole, 1), (Op("floordiv", (rest, divisor), INDEX), 1)])


def remainder(index: Expr, divisor: Expr) -> Expr:
    if isinstance(divisor, Const):
        return mod(index, divisor.value) if divisor.value > 0 else ZERO
    _, rest = _divide_by_size(index, divisor)
    return rest if _is_below(rest, divisor) else Op("mod", (rest, divisor), INDEX)


def _is_below(index: Expr, size: Expr) -> bool:
    return index is ZERO or tight_bounds(combine([(index, 1), (size, -1)]))[1] < 0


def tight_bounds(index: Expr) -> tuple[int, int]:
    """As `bounds`, but it knows that a counter lies below its ranged size."""
    low, high = index.bounds
    if not index.dims:
        return low, high
    return max(low, size_bounds(_end(index, False))[0]), min(high, size_bounds(_end(index, True))[1])


@_remembered
def _end(index: Expr, is_upper: bool) -> Expr:
    """A bound for an index, as a size."""
    match index:
        case _ if is_size(index):
            return index
        case RangedVar() if is_upper:
            return as_index(index.size - 1)
        case Affine(terms, offset):
            return combine(((_end(term, is_upper == (factor > 0)), factor) for term, factor in terms), offset)
        case Op("mul", (a, b)) if a.bounds[0] >= 0 and b.bounds[0] >= 0:
            return multiply(_end(a, is_upper), _end(b, is_upper))
        case Op("floordiv", (inner, Const(divisor))):
            return floordiv(_end(inner, is_upper), divisor)
        case Op("mod", (_, size)) | Op("check" | "clamp", (_, Op("cast", (size,)))) if is_upper:
            return combine([(size, 1)], -1)
    return constant(index.bounds[is_upper])


def _divide_terms(index: Expr, divisor: int) -> tuple[Expr, Expr]:
    """`(whole, rest)` with `index == whole * divisor + rest`, and a small `rest` that is not negative."""
    terms, offset = parts(index)
    whole = [(term, factor // divisor) for term, factor in terms.items() if factor % divisor == 0]
    rest = combine([(term, factor) for term, factor in terms.items() if factor % divisor], offset)
    carry = rest.bounds[0] // divisor
    if rest.dims and is_size(rest) and rest.bounds[1] - carry * divisor >= divisor:
        carry = min(carry, parts(rest)[1] // divisor)  # so that the formula does not show where the range starts
    return combine(whole, carry), combine([(rest, 1)], -carry * divisor)


def _common_unit(index: Expr, divisor: int) -> tuple[int, Expr, Expr] | None:
    """`(unit, high, low)` with `index == high * unit + low`, `low < unit`, and `unit` a proper factor of `divisor`."""
    for unit in sorted({math.gcd(factor, divisor) for factor in parts(index)[0].values()} - {1}, reverse=True):
        high, low = _divide_terms(index, unit)
        if low.bounds[1] < unit:
            return unit, high, low
    return None


@_remembered
def floordiv(index: Expr, divisor: int) -> Expr:
    whole, rest = _divide_terms(index, divisor)
    if rest.bounds[1] < divisor:
        return whole
    if split := _common_unit(rest, divisor):
        unit, high, _ = split
        return combine([(whole, 1), (floordiv(high, divisor // unit), 1)])
    match rest:
        case Op("floordiv", (inner, Const(first))):
            quotient = floordiv(inner, first * divisor)
        case Affine(((Op("floordiv", (inner, Const(first))), 1),), offset) if is_size(rest):
            quotient = floordiv(combine([(inner, 1)], offset * first), first * divisor)
        case Op("mod", (inner, Const(modulus))) if modulus % divisor == 0:
            quotient = mod(floordiv(inner, divisor), modulus // divisor)
        case _:
            quotient = Op("floordiv", (rest, constant(divisor)), INDEX)
    return combine([(whole, 1), (quotient, 1)])


@_remembered
def mod(index: Expr, divisor: int) -> Expr:
    _, rest = _divide_terms(index, divisor)
    if rest.bounds[1] < divisor:
        return rest
    if split := _common_unit(rest, divisor):
        unit, high, low = split
        return combine([(mod(high, divisor // unit), unit), (low, 1)])
    match rest:
        case Op("mod", (inner, Const(modulus))) if modulus % divisor == 0:
            return mod(inner, divisor)
    return Op("mod", (rest, constant(divisor)), INDEX)


def extreme(name: str, a: Expr, b: Expr) -> Expr:
    """The "min" or the "max" of two indices."""
    low, high = tight_bounds(combine([(a, 1), (b, -1)]))
    if high <= 0 or low >= 0:
        return a if (high <= 0) == (name == "min") else b
    return Op(name, (a, b), INDEX)


@_remembered
def nonnegative(index: Expr) -> Expr:
    """`index >= 0`, the one form that comparisons of indices take."""
    low, high = tight_bounds(index)
    if low >= 0 or high < 0:
        return TRUE if low >= 0 else FALSE
    terms, offset = parts(index)
    unit = math.gcd(*terms.values())
    offset //= unit
    match [(term, factor // unit) for term, factor in terms.items()]:
        case [(Op("floordiv", (inner, Const(divisor))), sign)]:
            return nonnegative(combine([(inner, sign)], offset * divisor + (divisor - 1 if sign < 0 else 0)))
        case reduced:
            return Op("nonnegative", (combine(reduced, offset),), "bool")


@_remembered
def stride(index: Expr, var: Var) -> int | None:
    """How far `index` moves when `var` grows by one, or None if that varies, within a run or between runs."""
    terms, _ = parts(index)
    if any(term is not var and var in term.variables for term in terms):
        return None
    return terms.get(var, 0)


def sign_change(index: Expr, var: Var) -> Expr | None:
    """The first value of `var` at which `index >= 0` gives the other answer. None unless the stride is 1 or -1."""
    step = stride(index, var)
    return var - index if step == 1 else var + index + 1 if step == -1 else None


def is_inside(indices: Sequence[Expr], shape: Sequence[int]) -> bool:
    """Whether they are known to lie within the shape, in every run."""
    return all((at >= 0) & (at < size) is TRUE for at, size in zip(indices, shape, strict=True))


def ranged_stride(index: Expr, var: Var) -> int | None:
    """As `stride`, but it may be a ranged size."""
    if not index.dims:
        return stride(index, var)
    moving = {
        factors: count for factors, count in _monomials(index).items() if any(var in x.variables for x in factors)
    }
    if any(factors[-1] is not var or not all(map(is_size, factors[:-1])) for factors in moving):
        return None
    return as_size(combine((_product(factors[:-1]), count) for factors, count in moving.items()))


def scaled_sum(terms: Iterable[tuple[Expr, int]], offset: int = 0) -> Expr:
    """As `combine`, with factors and an offset that may be ranged sizes."""
    scaled = [(multiply(term, n.expr), 1) if isinstance(n, Size) else (term, n) for term, n in terms]
    return combine([*scaled, (as_index(offset), 1)] if offset else scaled)


def separate(index: Expr, outer: Collection[Var]) -> tuple[Expr, Expr]:
    """Two indices that add up to `index`; the first has the terms that depend on `outer` counters alone."""
    terms, _ = parts(index)
    fixed = combine(
        (term, factor)
        for term, factor in terms.items()
        if not term.reads_data and all(var in outer for var in term.variables)
    )
    return fixed, combine([(index, 1), (fixed, -1)])


def span(reads: Sequence[Expr], extent: int, around: Collection[Var]) -> tuple[Expr, int]:
    """The start and the length of what is read along one axis, while the counters `around` stand still."""
    pieces = [separate(at, around) for at in reads]
    if len({fixed for fixed, _ in pieces}) == 1:
        low, high = min(rest.bounds[0] for _, rest in pieces), max(rest.bounds[1] for _, rest in pieces)
        # A box that follows a ranged loop ends where the loop does.
        length = as_size(_end(pieces[0][1], True)) - low + 1 if len(set(reads)) == 1 else high - low + 1
        if upper(length) < upper(extent):
            return pieces[0][0] + low, length
    return ZERO, extent


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def ravel(indices: Sequence[Expr], shape: Sequence[int]) -> Expr:
    """The row-major position of an element."""
    return scaled_sum(zip(indices, dense_strides(shape), strict=True))


def unravel(position: Expr, shape: Sequence[int]) -> tuple[Expr, ...]:
    """The element at a row-major position, which must lie inside the shape."""
    if 0 in shape:
        return (ZERO,) * len(shape)
    if any(isinstance(extent, Size) for extent in shape):
        first = next(axis for axis, extent in enumerate(shape) if extent != 1)
        inner: list[Expr] = []
        for extent in map(as_index, shape[:first:-1]):
            position, inner = divide(position, extent), [remainder(position, extent), *inner]
        return (*[ZERO] * first, position, *inner)
    quotients = [floordiv(position, step) for step in dense_strides(shape)]
    leading = next((axis for axis, extent in enumerate(shape) if extent > 1), None)
    return tuple(q if axis == leading else mod(q, shape[axis]) for axis, q in enumerate(quotients))


def split_point(indices: Iterable[Expr], counters: Collection[Var]) -> tuple[Var, int] | None:
    """A counter and a factor, such that splitting the one by the other takes it out of a quotient or a remainder."""
    for node in (node for index in indices for node in index.walk()):
        match node:
            case Op("floordiv" | "mod", (numerator, Const(divisor))):
                for term, factor in parts(numerator)[0].items():
                    unit = divisor // math.gcd(factor, divisor)
                    if isinstance(term, Var) and term in counters and 1 < unit < term.extent:
                        return term, unit
    return None
