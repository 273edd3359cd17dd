"""Peels off the iterations that reach a tail or a border, so that tiles run with no tests inside.

A test that a whole tile passes or fails costs one predictable branch, so it stays. Only a test that tells the elements
of a tile apart is worth the copies of code.
"""

from __future__ import annotations

import itertools

from netbake.lowering import ir
from netbake.lowering.ir import Allocate, Body, For, If, Let, LoopFunction, Prefetch, Stmt, Store
from netbake.lowering.ranged import leading_tests, upper_tests
from netbake.schedule.state import LoopKind
from netbake.te import arithmetic, dtypes, index
from netbake.te.expr import Expr, Op, Var
from netbake.te.rewrite import substituter

MAX_PEELED = 3  # iterations at one border. In benchmarks/rules.py, 0 loses 2%
MAX_PIECES = 8  # of one loop, each a copy of its code. There, 2 loses 8%


def partition_loops(function: LoopFunction) -> LoopFunction:
    return function.with_body(_partition(function.body))


def _partition(body: Body) -> Body:
    result: list[Stmt] = []
    for statement in body:
        if isinstance(statement, Store | Prefetch):
            result.append(statement)
        elif isinstance(statement, For) and len(cuts := _cuts(statement)) > 2:
            result += _pieces(statement, cuts)
        else:
            result += ir.nested(statement, _partition(statement.body))
    return tuple(result)


def _cuts(loop: For) -> list[int]:
    """The iterations at which some test changes its answer, with both ends."""
    if loop.kind.is_in_registers:
        return []
    kinds = {inner.var: inner.kind for inner in ir.walk((loop,)) if isinstance(inner, For)}
    tile = {var for var, kind in kinds.items() if kind.is_in_registers}
    cuts, last = {0, loop.var.extent}, loop.var.extent
    for value in _tested_in(loop.body, loop.var):
        step = index.stride(value, loop.var)
        # Peeling would not settle a test that also depends on a quotient of other loops.
        is_linear = all(isinstance(term, Var) for term in index.parts(value)[0])
        if step and is_linear and not value.variables.isdisjoint(tile) and value.variables <= kinds.keys():
            # The test is `step * i + rest >= 0`: find where it flips for the least and for the greatest rest.
            turns = [-(rest // step) if step > 0 else rest // -step + 1 for rest in (value - loop.var * step).bounds]
            first, end = sorted(min(max(turn, 0), last) for turn in turns)
            cuts.update(range(first, end + 1) if end - first <= MAX_PEELED else (first, end))
    return sorted(cuts) if len(cuts) <= MAX_PIECES + 1 else []


def _tested_in(body: Body, var: Var) -> set[Expr]:
    exprs = {expr for statement in ir.walk(body) for expr in ir.expressions(statement) if var in expr.variables}
    values = (_tested(node) for expr in exprs for node in expr.walk() if var in node.variables)
    return {value for value in values if value is not None}


def _tested(node: Expr) -> Expr | None:
    """The index whose sign the node turns on."""
    match node:
        case Op("nonnegative", (value,)):
            return value
        case Op("min" | "max", (a, b), dtypes.INDEX):
            return a - b
    return None


def _pieces(loop: For, cuts: list[int]) -> Body:
    if loop.kind is LoopKind.PARALLEL or _has_untested_nest(loop, loop.body):
        # Threads share one loop, and a nest with no border needs no copies. So each iteration picks its piece.
        limit = arithmetic.all_of(upper_tests(leading_tests(loop.body)[0], loop.var))
        return ir.loop(loop.var, loop.kind, ir.when(limit, _picked(loop, loop.body)))
    pieces: list[Stmt] = []
    for first, end in itertools.pairwise(cuts):
        var = index.counter(loop.var.name, end - first)
        body = ir.rewrite_expressions(loop.body, substituter({loop.var: var + first}))
        pieces += _partition(ir.loop(var, loop.kind, body))  # settling one test may have made another linear
    return tuple(pieces)


def _picked(loop: For, body: Body) -> Body:
    if len(cuts := _cuts(For(loop.var, loop.kind, body))) <= 2:
        return _partition(body)
    if _has_untested_nest(loop, body):
        if len(body) == 1 and isinstance(body[0], Allocate | If):
            return ir.nested(body[0], _picked(loop, body[0].body))
        return tuple(piece for statement in body for piece in _picked(loop, (statement,)))
    pieces: list[Stmt] = []
    for number, (first, end) in enumerate(itertools.pairwise(cuts)):
        var = index.counter(f"{loop.var.name}.{number}", end - first)
        piece = _partition(ir.rewrite_expressions(body, substituter({loop.var: var + first})))
        pieces += ir.when((loop.var >= first) & (loop.var < end), ir.nested(Let(var, loop.var - first, ()), piece))
    return tuple(pieces)


def _has_untested_nest(loop: For, body: Body) -> bool:
    """Whether one of several statements has plain loops, and no test that the loop's counter changes."""
    if len(body) == 1:
        return isinstance(body[0], Allocate | If) and _has_untested_nest(loop, body[0].body)
    nests = [x for x in body if any(isinstance(y, For) and not y.kind.is_in_registers for y in ir.walk((x,)))]
    return len(nests) > 1 and not all(_tested_in((nest,), loop.var) for nest in nests)
