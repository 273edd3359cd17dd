"""Writes out unrolled loops. Tests and tables that depended on their counters fold away."""

from __future__ import annotations

from netbake.lowering import ir
from netbake.lowering.ir import Body, For, LoopFunction, Stmt
from netbake.schedule.state import LoopKind
from netbake.te import index
from netbake.te.rewrite import substituter


def unroll_loops(function: LoopFunction) -> LoopFunction:
    return function.with_body(ir.rewrite_statements(function.body, _unroll))


def _unroll(statement: Stmt) -> Body | None:
    match statement:
        case For(var, LoopKind.UNROLLED, body):
            copies = (ir.rewrite_expressions(body, substituter({var: index.constant(n)})) for n in range(var.extent))
            return tuple(statement for copy in copies for statement in copy)
    return None
