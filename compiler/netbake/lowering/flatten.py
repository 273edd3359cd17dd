"""Replaces the indices of every read and write with one address, through the tensor's view."""

from __future__ import annotations

from netbake.lowering import ir
from netbake.lowering.ir import Body, If, Let, LoopFunction, Stmt, Store
from netbake.te.expr import Expr, Load
from netbake.te.rewrite import rewriter


def flatten_storage(function: LoopFunction) -> LoopFunction:
    def read(node: Expr) -> Expr | None:
        if isinstance(node, Load):
            return Load(node.tensor, (function.views[node.tensor].address(node.indices),), 1)
        return None

    flat = rewriter(read, only_data=True)

    def write(statement: Stmt) -> Body | None:
        match statement:
            case Store(tensor, indices, value):
                return (Store(tensor, (function.views[tensor].address([*map(flat, indices)]),), flat(value)),)
            case If(condition, body) if condition.reads_data:
                return (If(flat(condition), body),)
            case Let(var, value, body):
                return (Let(var, flat(value), body),)
        return None

    return function.with_body(ir.rewrite_statements(function.body, write))
