"""Gives each trace a statement of its own, so that no later pass can drop it, repeat it or run it unguarded.

Afterwards a `Traced` is only ever the whole value of a scalar store, and holds no other.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Sequence

from netbake.lowering import ir
from netbake.lowering.ir import Allocate, Body, For, LoopFunction, Stmt, Store
from netbake.schedule.state import LoopKind
from netbake.te import arithmetic, index
from netbake.te.expr import Expr, Load, Traced
from netbake.te.function import unique_name
from netbake.te.rewrite import rebuild
from netbake.te.tensor import Tensor
from netbake.te.view import View


def isolate_traces(function: LoopFunction) -> LoopFunction:
    if not _has_traces(function.body):
        return function
    views = dict(function.views)
    names = {tensor.name for tensor in views}

    def local(name: str, dtype: str) -> Load:
        tensor = Tensor(unique_name(name, names), (), dtype)
        views[tensor] = View.dense(())
        return Load(tensor, (), 1)

    def rule(statement: Stmt) -> Body | None:
        match statement:
            case Store() if _has_traces((statement,)):
                return _Isolator(statement, local).statements()
            case For(var, kind, body) if kind.is_in_registers and _has_traces(body):
                # An action takes one element at a time, and costs far more than a loop does.
                return (For(var, LoopKind.SERIAL, body),)
        return None

    return dataclasses.replace(function, body=ir.rewrite_statements(function.body, rule), views=views)


def is_isolated(statement: Stmt) -> bool:
    """Whether the statement itself is as `isolate_traces` leaves them."""
    match statement:
        case Store(_, indices, Traced(args=args), 1):
            return not any(expr.is_traced for expr in (*indices, *args))
    return not any(expr.is_traced for expr in ir.expressions(statement))


def _has_traces(body: Body) -> bool:
    return any(expr.is_traced for statement in ir.walk(body) for expr in ir.expressions(statement))


class _Isolator:
    def __init__(self, store: Store, local: Callable[[str, str], Load]) -> None:
        self.store = store
        roots = ir.expressions(store)
        nodes = [node for node in dict.fromkeys(node for root in roots for node in root.walk()) if node.is_traced]
        self.results = {node: local("traced", node.dtype) for node in nodes if isinstance(node, Traced)}
        self.plain: dict[Expr, Expr] = {}  # each node, reading results in place of traces
        for node in nodes:
            self.plain[node] = self.results[node] if isinstance(node, Traced) else self._with_plain_children(node)
        # Where several paths lead to a trace, only the run can tell which is taken first.
        paths = collections.Counter(roots)
        for node in reversed(nodes):
            for child in node.children:
                paths[child] += paths[node]
        has_choices = any(node.is_choice for node in nodes)
        self.flags = {node: local("is_traced", "bool") for node in self.results if has_choices and paths[node] > 1}

    def statements(self) -> Body:
        store, slots = self.store, [*self.results.values(), *self.flags.values()]
        indices, value = tuple(self.plain.get(at, at) for at in store.indices), self.plain.get(store.value, store.value)
        body: Body = (
            *(Store(slot.tensor, (), arithmetic.const(0, slot.dtype)) for slot in slots),
            *self._calls(ir.expressions(store), set()),
            Store(store.tensor, indices, value),
        )
        for slot in reversed(slots):
            body = (Allocate(slot.tensor, None, body),)
        return body

    def _calls(self, exprs: Sequence[Expr], done: set[Expr]) -> Body:
        """Runs the traces in `exprs` from left to right, but for those that are certainly `done`."""
        body: list[Stmt] = []
        for expr in exprs:
            if not expr.is_traced or expr in done:
                continue
            if expr.is_choice:
                condition, chosen, otherwise = expr.children
                body += self._calls([condition], done)
                condition = self.plain.get(condition, condition)
                body += ir.when(condition, self._calls([chosen], set(done)))
                body += ir.when(~condition, self._calls([otherwise], set(done)))
            else:
                body += self._calls(expr.children, done)
                body += self._call(expr) if isinstance(expr, Traced) else ()
            done.add(expr)
        return tuple(body)

    def _call(self, trace: Traced) -> Body:
        call = Store(self.results[trace].tensor, (), self._with_plain_children(trace))
        if (flag := self.flags.get(trace)) is None:
            return (call,)
        return ir.when(~flag, (call, Store(flag.tensor, (), index.TRUE)))

    def _with_plain_children(self, node: Expr) -> Expr:
        return rebuild(node, [self.plain.get(child, child) for child in node.children])
