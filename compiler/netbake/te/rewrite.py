"""The one traversal that changes expressions. Whatever it rebuilds is simplified afresh."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

from netbake.te import arithmetic, index
from netbake.te.expr import Affine, Const, Expr, Load, Lookup, Op, Reduce, Traced, Update, Var

if TYPE_CHECKING:
    from netbake.te.tensor import Tensor


def rebuild(node: Expr, children: Iterable[Expr]) -> Expr:
    """`node` with other children."""
    children = tuple(children)
    return node if children == node.children else _rebuilt(node, children)


# The copies of an unrolled loop, and like kernels, share most of their indices. Four times as many build no quicker.
@functools.lru_cache(maxsize=1 << 12)
def _rebuilt(node: Expr, children: tuple[Expr, ...]) -> Expr:
    match node:
        case Affine(terms, offset):
            return index.combine([(child, factor) for child, (_, factor) in zip(children, terms, strict=True)], offset)
        case Op(name, _, dtype):
            return arithmetic.make(name, children, dtype)
        case Load(tensor, _, width):
            return Load(tensor, children, width)
        case Lookup(data, dtype):
            return arithmetic.lookup(data, dtype, children[0])
        case Reduce(combiner, axes):
            return Reduce(combiner, axes, children[0])
        case Update(combiner) if isinstance(place := children[0], Load):
            return Update(combiner, place, children[1])
        case Traced(action, name, number):
            return Traced(action, name, number, children)
    raise AssertionError(node)


class _Rewriter(dict[Expr, Expr]):
    """What each node becomes. A closure that called itself would be a cycle, and keep them all until a collection."""

    def __init__(self, rule: Callable[[Expr], Expr | None], only_data: bool) -> None:
        self.rule, self.only_data = rule, only_data

    def __missing__(self, node: Expr) -> Expr:
        if self.only_data and not node.reads_data:
            return node
        rebuilt = rebuild(node, [self[child] for child in node.children]) if node.children else node
        replacement = self.rule(rebuilt)
        result = self[node] = rebuilt if replacement is None else replacement
        return result


def rewriter(rule: Callable[[Expr], Expr | None], *, only_data: bool = False) -> Callable[[Expr], Expr]:
    """Applies `rule` from the leaves up, once to each distinct node, or to each that reads data. None keeps a node."""
    return _Rewriter(rule, only_data).__getitem__


def rewrite(expr: Expr, rule: Callable[[Expr], Expr | None], *, only_data: bool = False) -> Expr:
    return rewriter(rule, only_data=only_data)(expr)


class _Substituter(dict[Expr, Expr]):
    def __init__(self, values: Mapping[Var, Expr]) -> None:
        super().__init__({var: index.simplified(value) for var, value in values.items()})
        self.replaced = frozenset(values)

    def __missing__(self, node: Expr) -> Expr:
        if self.replaced.isdisjoint(node.variables):
            result = node
        # Skipping the side that is not taken keeps it cheap to read one part of a long concatenation.
        elif type(node) is Op and node.name == "guard" and isinstance(test := self[node.args[0]], Const):
            result = self[node.args[1 if test.value else 2]]
        else:
            result = rebuild(node, [self[child] for child in node.children])
        self[node] = result
        return result


def substituter(values: Mapping[Var, Expr]) -> Callable[[Expr], Expr]:
    """Replaces free counters, all at once."""
    return _Substituter(values).__getitem__


def substitute(expr: Expr, values: Mapping[Var, Expr]) -> Expr:
    return substituter(values)(expr)


def replace(expr: Expr, old: Expr, new: Expr) -> Expr:
    return rewrite(expr, lambda node: new if node is old else None, only_data=old.reads_data)


def redirect(expr: Expr, tensors: Mapping[Tensor, Tensor]) -> Expr:
    """Reads other tensors at the same places."""

    def rule(node: Expr) -> Expr | None:
        if isinstance(node, Load) and node.tensor in tensors:
            return Load(tensors[node.tensor], node.indices, node.width)
        return None

    return rewrite(expr, rule, only_data=True)
