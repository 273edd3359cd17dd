"""Builds expressions: `call` checks and converts what users write, and `make` simplifies it."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from netbake.errors import NetbakeError
from netbake.te import dtypes, index, semantics
from netbake.te.dtypes import FLOATS, HALVES, INDEX, INTEGERS
from netbake.te.expr import Const, Expr, Lookup, Op
from netbake.te.index import FALSE, TRUE
from netbake.te.operand import Operand
from netbake.te.size import Size, size_bounds


def const(value: float, dtype: str) -> Expr:
    """A constant, rounded to its type. A ranged size is one too, for as long as a run lasts."""
    if isinstance(value, Size):
        return cast(value.expr, dtype)
    if dtype in FLOATS:
        return Const(_rounded(float(value), dtype) if value else float(value), dtype)  # a cache takes -0.0 for 0.0
    low, high = dtypes.limits(dtype)
    if not low <= value <= high or value != int(value):
        raise NetbakeError(f"{value} is not a value of type {dtype}")
    return Const(bool(value) if dtype == "bool" else int(value), dtype)


@functools.lru_cache(maxsize=1 << 10)
def _rounded(value: float, dtype: str) -> float:
    with np.errstate(over="ignore"):
        return float(np.asarray(value).astype(dtypes.to_numpy(dtype)))


def as_expr(value: Expr | float) -> Expr:
    """Python's integers become indices, and its floats float32."""
    if isinstance(value, Expr):
        return index.simplified(value) if value.dtype == INDEX else value
    if isinstance(value, Size):
        return value.expr
    if isinstance(value, bool | np.bool_):
        return const(value, "bool")
    if isinstance(value, int | np.integer):
        return index.constant(value)
    if isinstance(value, float | np.floating):
        return const(value, "float32")
    raise NetbakeError(f"expected an expression or a number, not {type(value).__name__}")


def _unify(name: str, operands: Sequence[Expr | float]) -> list[Expr]:
    """Numbers and counters take the type of the other operands, which must have just one."""
    types = sorted({operand.dtype for operand in operands if isinstance(operand, Expr)} - {INDEX})
    if len(types) > 1:
        raise NetbakeError(f'"{name}" got both {types[0]} and {types[1]}', hint="Convert one with astype.")
    plain = {as_expr(operand).dtype for operand in operands}
    is_real = "float32" in plain or name == "div" or name in semantics.FLOAT_ONLY
    dtype = types[0] if types else "float32" if is_real else INDEX if INDEX in plain else "bool"
    return [cast(as_expr(x), dtype) if isinstance(x, Expr) else const(x, dtype) for x in operands]


def call(name: str, *operands: Any) -> Any:
    """Applies a primitive to expressions and numbers, or to every element of tensors."""
    are_indices = True
    for operand in operands:
        if isinstance(operand, Expr):
            are_indices &= not operand.reads_data
        elif isinstance(operand, Operand):
            return operand._apply(name, *operands)
        else:
            are_indices &= type(operand) is int
    return (_remembered_call if are_indices else _call)(name, *operands)


def _call(name: str, *operands: Any) -> Any:
    if name == "cast":
        return cast(*operands)
    if name == "select":
        return _select(as_expr(operands[0]), *_unify("where", operands[1:]))
    args = _unify(name, operands)
    dtype = args[0].dtype
    if dtype == INDEX:
        return _index_call(name, args)
    if dtype in HALVES:
        wide = call(name, *(cast(arg, "float32") for arg in args))
        return wide if wide.dtype == "bool" else cast(wide, dtype)
    if not _accepts(name, dtype):
        raise NetbakeError(f'"{name}" does not apply to {dtype}')
    if name in ("floordiv", "mod"):
        return _floored(name, *args)
    return make(name, args, "bool" if name in semantics.COMPARISONS else dtype)


# Every schedule works out the same subscripts and tests.
_remembered_call = functools.lru_cache(maxsize=1 << 12)(_call)
# Set here, so that the module of the nodes need not import the one that simplifies them.
Expr._apply = staticmethod(call)  # type: ignore[assignment]


def _accepts(name: str, dtype: str) -> bool:
    if dtype == "bool":
        return name in ("and", "or", "xor", "not", "min", "max", *semantics.COMPARISONS)
    return name not in (semantics.BITWISE if dtype in FLOATS else semantics.FLOAT_ONLY)


def _select(condition: Expr, chosen: Expr, otherwise: Expr) -> Expr:
    if condition.dtype != "bool":
        raise NetbakeError(f"a condition must be bool, not {condition.dtype}")
    can_branch = not condition.reads_data and condition.lanes == 1
    return make("guard" if can_branch else "select", (condition, chosen, otherwise), chosen.dtype)


def _floored(name: str, a: Expr, b: Expr) -> Expr:
    """Python's // and %, from the primitives that round towards zero."""
    remainder = make("rem", (a, b), a.dtype)
    wrong_side = ~call("eq", remainder, 0) & ((remainder < 0) ^ (b < 0))
    if name == "mod":
        return _select(wrong_side, remainder + b, remainder)
    quotient: Expr = a / b - cast(wrong_side, a.dtype) if a.dtype in INTEGERS else call("floor", a / b)
    return quotient


def _index_call(name: str, args: Sequence[Expr]) -> Expr:
    match name, args:
        case "add" | "sub", (a, b):
            return index.combine([(a, 1), (b, 1 if name == "add" else -1)])
        case "neg", (a,):
            return index.combine([(a, -1)])
        case "abs", (a,):
            return index.extreme("max", a, -a)
        case "lt" | "le", (a, b):
            return index.nonnegative(index.combine([(b, 1), (a, -1)], -1 if name == "lt" else 0))
        case "eq", (a, b):
            return (a <= b) & (b <= a)
        case "mul" | "min" | "max", _:
            return make(name, args, INDEX)
        case "floordiv" | "mod", (_, divisor) if index.is_size(divisor) and size_bounds(divisor)[1] > 0:
            return make(name, args, INDEX)
    result: Expr = call(name, *(cast(arg, "int64") for arg in args))
    return result


def cast(value: Expr, dtype: str) -> Expr:
    """Converts as C does: floats round towards zero, and integers wrap."""
    if value.dtype == dtype:
        return value
    if (value.dtype in HALVES or dtype in HALVES) and "float32" not in (value.dtype, dtype):
        value = cast(value, "float32")
    return make("cast", (value,), dtypes.checked(dtype))


def lookup(data: bytes, dtype: str, position: Expr) -> Expr:
    node = Lookup(data, dtype, position)
    if not isinstance(position, Const):
        return node
    # A position outside the table lies under a guard that never holds.
    return const(node.table[position.value] if 0 <= position.value < len(node.table) else 0, dtype)


def all_of(conditions: Iterable[Expr | bool]) -> Expr:
    return functools.reduce(lambda a, b: make("and", (a, b), "bool"), map(as_expr, conditions), TRUE)


def conjuncts(condition: Expr) -> list[Expr]:
    """The inverse of `all_of`."""
    match condition:
        case Op("and", (a, b)):
            return conjuncts(a) + conjuncts(b)
    return [] if condition is TRUE else [condition]


def make(name: str, args: Sequence[Expr], dtype: str) -> Expr:
    """The simplest expression for a primitive on arguments of the right types."""
    if name == "stack":
        return Op(name, tuple(args), dtype)
    match name, args:
        case "and" | "or" | "fma" | "select", _ if any(x.is_traced for x in (args[:1] if name == "select" else args)):
            return Op(name, tuple(args), dtype)  # the rules below could drop the trace
        case "mul", (a, b) if dtype == INDEX:
            return index.multiply(a, b)
        case "min" | "max", (a, b) if dtype == INDEX:
            return index.extreme(name, a, b)
        case "max_nan", (a, b):  # a combiner: "max", but a NaN comes through from either operand
            return _select(call("eq", b, b), make("max", args, dtype), b)
        case "floordiv", (a, divisor):
            return index.divide(a, divisor)
        case "mod", (a, divisor):
            return index.remainder(a, divisor)
        case "nonnegative", (a,):
            return index.nonnegative(a)
        case "not", (Op("nonnegative", (a,)),):
            return index.nonnegative(index.combine([(a, -1)], -1))
        case "and" | "or", (a, b) if dtype == "bool" and (a in (TRUE, FALSE) or b in (TRUE, FALSE) or a is b):
            neutral = TRUE if name == "and" else FALSE
            return b if a is neutral else a if b is neutral or isinstance(a, Const) else b
        case "select" | "guard", (condition, a, b) if isinstance(condition, Const) or a is b:
            return b if condition is FALSE else a
        case "guard", (outer, Op("guard", (inner, a, b)), otherwise) if b is otherwise:
            return make("guard", (outer & inner, a, b), dtype)
        case "fma" | "dot", (Const(0), _, total) | (_, Const(0), total):
            return total
        case "add" | "sub", (a, Const(0)) if dtype == "int32":
            return a
        case "mul" | "div", (a, Const(1)):
            return a
        case "check", (Const(position), Const(extent)) if not 0 <= position < extent:
            return Op(name, tuple(args), dtype)  # fails when it runs, if it ever does
        case "require", (Const(False),):
            return Op(name, tuple(args), dtype)
    if all(isinstance(arg, Const) for arg in args):
        values = [np.asarray(arg.value, dtypes.to_numpy(arg.dtype)) for arg in args if isinstance(arg, Const)]
        return const(semantics.apply(name, values, dtype).item(), dtype)
    return Op(name, tuple(args), dtype)
