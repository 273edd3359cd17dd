"""Replaces the indices of every read and write with one address, through the tensor's view."""

from __future__ import annotations

from netbake.lowering import ir
from netbake.lowering.ir import Body, LoopFunction, Stmt, Store
from netbake.te.expr import Expr, Load
from netbake.te.rewrite import rewriter


def flatten_storage(function: LoopFunction) -> LoopFunction:
    def read(node: Expr) -> Expr | None:
        if isinstance(node, Load):
            return Load(node.tensor, (function.views[node.tensor].address(node.indices),), 1)
        return None

    flat = rewriter(read)

    def write(statement: Stmt) -> Body | None:
        if isinstance(statement, Store):
            address = function.views[statement.tensor].address([flat(at) for at in statement.indices])
            return (Store(statement.tensor, (address,), flat(statement.value)),)
        return None

    return function.with_body(ir.rewrite_statements(function.body, write))
