"""Cuts vectors into pieces that each fill a register, or a half, a quarter and so on of one.

C's vector types have only such lengths, and GCC keeps one that is longer than a register in memory.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator

from netbake.codegen.c.vectors import REGISTER_BYTES, lane_bytes
from netbake.lowering import ir
from netbake.lowering.ir import Allocate, Body, For, LoopKind, Prefetch, Stmt, Store
from netbake.target.cores import Core
from netbake.te import dtypes, index
from netbake.te.expr import Expr, Load, Op, Traced


def in_pieces(body: Body, core: Core) -> Body:
    def rule(statement: Stmt) -> Body | None:
        return tuple(_pieces(statement, core)) if isinstance(statement, Store) and statement.width > 1 else None

    return ir.rewrite_statements(body, rule)


def some_lanes(expr: Expr, start: int, count: int) -> Expr:
    """A scalar stands for every lane, so it stays as it is."""

    @functools.cache
    def cut(node: Expr, start: int, count: int) -> Expr:
        match node:
            case _ if node.lanes in (1, count):
                return node
            case Load(tensor, (address,)):
                return Load(tensor, (address + start,), count)
            case Op("stack", args, dtype):
                return Op("stack", args[start : start + count], dtype) if count > 1 else args[start]
            case Op("dot", (a, b, total), dtype):
                factors = (
                    cut(factor, start * node.group, count * node.group) if factor.lanes > node.group else factor
                    for factor in (a, b)
                )
                return Op("dot", (*factors, cut(total, start, count)), dtype)
            case Op(name, args, dtype):
                return Op(name, tuple(cut(arg, start, count) for arg in args), dtype)
        raise AssertionError(node)

    return cut(expr, start, count)


def registers_of(allocation: Allocate) -> dict[int, int]:
    """The offset and lanes of each variable that can stand for part of a local array. Empty if it must be an array."""
    tensor, statements = allocation.tensor, list(ir.walk(allocation.body))
    if allocation.offset is not None or tensor.dtype == "bool":
        return {}
    if any(isinstance(x, For) and x.kind is LoopKind.PARALLEL for x in statements):
        return {}
    uses = [
        x
        for x in (*statements, *ir.nodes(allocation.body))
        if isinstance(x, Load | Store | Prefetch) and x.tensor is tensor
    ]
    spans: dict[type, set[range]] = {Load: set(), Store: set()}
    for use in uses:
        if (
            isinstance(use, Prefetch)
            or use.indices[0].lanes > 1
            or (isinstance(use, Store) and isinstance(use.value, Traced))
        ):
            return {}
        terms, offset = index.parts(use.indices[0])
        if terms:
            return {}
        spans[type(use)].add(range(offset, offset + use.width))
    written = [place for span in spans[Store] for place in span]
    if len({*written}) < len(written) or not {place for span in spans[Load] for place in span} <= {*written}:
        return {}
    return dict(sorted((span.start, len(span)) for span in spans[Store]))


def _pieces(store: Store, core: Core) -> Iterator[Store]:
    (address,), start, most = store.indices, 0, _most_lanes(store, core)
    while rest := store.width - start:
        count = min(1 << rest.bit_length() - 1, most)
        place = some_lanes(address, start, count) if address.lanes > 1 else address + start
        yield Store(store.tensor, (place,), some_lanes(store.value, start, count), count)
        start += count


def _most_lanes(store: Store, core: Core) -> int:
    nodes = [store.value, *(node for node in store.value.walk() if node.lanes == store.width)]
    dots = [node for node in nodes if isinstance(node, Op) and node.name == "dot"]
    if not all(map(_has_vector_form, dots)):
        return 1
    # A schedule may ask for vectors where the target names none. The compiler then knows best what to do with them.
    return max(core.vector_bytes, REGISTER_BYTES[0]) // max(lane_bytes(node.dtype) for node in nodes)


def _has_vector_form(dot: Op) -> bool:
    return dot.group <= 2 or (dot.group == 4 and all(factor.dtype in dtypes.BYTES for factor in dot.args[:2]))
