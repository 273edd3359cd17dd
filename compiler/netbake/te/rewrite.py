"""The one traversal that changes expressions. Whatever it rebuilds is simplified afresh."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from netbake.te import arithmetic, index
from netbake.te.expr import Affine, Const, Expr, Load, Lookup, Op, Reduce, Traced, Update, Var

if TYPE_CHECKING:
    from netbake.te.tensor import Tensor


def rebuild(node: Expr, children: Sequence[Expr]) -> Expr:
    """`node` with other children."""
    return node if all(map(operator.is_, children, node.children)) else _rebuilt(node, *children)


@functools.lru_cache(maxsize=1 << 14)  # the copies of an unrolled loop, and like kernels, share most of their indices
def _rebuilt(node: Expr, *children: Expr) -> Expr:
    match node:
        case Affine(terms, offset):
            return index.combine([(child, factor) for child, (_, factor) in zip(children, terms, strict=True)], offset)
        case Op(name, _, dtype):
            return arithmetic.make(name, children, dtype)
        case Load(tensor, _, width):
            return Load(tensor, tuple(children), width)
        case Lookup(data, dtype):
            return arithmetic.lookup(data, dtype, children[0])
        case Reduce(combiner, axes):
            return Reduce(combiner, axes, children[0])
        case Update(combiner) if isinstance(place := children[0], Load):
            return Update(combiner, place, children[1])
        case Traced(action, name, number):
            return Traced(action, name, number, tuple(children))
    raise AssertionError(node)


def rewriter(rule: Callable[[Expr], Expr | None]) -> Callable[[Expr], Expr]:
    """Applies `rule` from the leaves up, once to each distinct node; None keeps a node."""
    done: dict[Expr, Expr] = {}

    def visit(node: Expr) -> Expr:
        if node not in done:
            rebuilt = rebuild(node, [visit(child) for child in node.children])
            replacement = rule(rebuilt)
            done[node] = rebuilt if replacement is None else replacement
        return done[node]

    return visit


def rewrite(expr: Expr, rule: Callable[[Expr], Expr | None]) -> Expr:
    return rewriter(rule)(expr)


def substituter(values: Mapping[Var, Expr]) -> Callable[[Expr], Expr]:
    """Replaces free counters, all at once."""
    done: dict[Expr, Expr] = {var: index.simplified(value) for var, value in values.items()}
    replaced = frozenset(values)

    def visit(node: Expr) -> Expr:
        if node not in done:
            if replaced.isdisjoint(node.variables):
                return node
            # Skipping the side that is not taken keeps it cheap to read one part of a long concatenation.
            if isinstance(node, Op) and node.name == "guard" and isinstance(test := visit(node.args[0]), Const):
                done[node] = visit(node.args[1 if test.value else 2])
            else:
                done[node] = rebuild(node, [visit(child) for child in node.children])
        return done[node]

    return visit


def substitute(expr: Expr, values: Mapping[Var, Expr]) -> Expr:
    return substituter(values)(expr)


def replace(expr: Expr, old: Expr, new: Expr) -> Expr:
    return rewrite(expr, lambda node: new if node is old else None)


def redirect(expr: Expr, tensors: Mapping[Tensor, Tensor]) -> Expr:
    """Reads other tensors at the same places."""

    def rule(node: Expr) -> Expr | None:
        if isinstance(node, Load) and node.tensor in tensors:
            return Load(tensors[node.tensor], node.indices, node.width)
        return None

    return rewrite(expr, rule)
