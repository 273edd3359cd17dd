"""Turns vectorised loops into statements on vectors. A tail is just a shorter vector."""

from __future__ import annotations

from collections.abc import Mapping

from netbake.lowering import ir
from netbake.lowering.ir import Body, For, If, LoopFunction, Prefetch, Stmt, Store
from netbake.schedule.state import LoopKind
from netbake.te import arithmetic, index
from netbake.te.dtypes import INDEX, SIGNED
from netbake.te.expr import Expr, Load, Lookup, Op, Var
from netbake.te.rewrite import substitute, substituter
from netbake.te.tensor import Tensor
from netbake.te.view import View


def vectorize_loops(function: LoopFunction) -> LoopFunction:
    return function.with_body(_Vectorizer(function.views).vectorized(function.body, is_unrolled=False))


def _is_plain(loop: For) -> bool:
    """Whether its counter only moves addresses and ends a tail, so that all unrolled copies vectorise alike."""
    body = loop.body
    if len(body) == 1 and isinstance(body[0], If) and body[0].condition.variables == {loop.var}:
        body = body[0].body
    if loop.kind is LoopKind.DOT or len(body) != 1 or not isinstance(body[0], Store):
        return False
    users = (node for node in ir.nodes(body) if isinstance(node, Op | Lookup))
    return not any(child.dtype == INDEX and loop.var in child.variables for node in users for child in node.children)


class _Vectorizer:
    def __init__(self, views: Mapping[Tensor, View]) -> None:
        self.views = views

    def vectorized(self, body: Body, is_unrolled: bool) -> Body:
        """Inside a loop that is still to be unrolled, only the plain ones."""
        result: list[Stmt] = []
        for statement in body:
            match statement:
                case Store() | Prefetch():
                    result.append(statement)
                case For(_, LoopKind.VECTORIZED | LoopKind.DOT) if is_unrolled and not _is_plain(statement):
                    result.append(statement)
                case For(var, LoopKind.VECTORIZED, inner):
                    result += self.vector_loop(var, inner)
                case For(step, LoopKind.DOT, inner):
                    result += self.dot_loop(index.counter("lane", 1), step, inner)
                case _:
                    unrolls = isinstance(statement, For) and statement.kind is LoopKind.UNROLLED
                    result += ir.nested(statement, self.vectorized(statement.body, is_unrolled or unrolls))
        return tuple(result)

    def vector_loop(self, var: Var, body: Body) -> Body:
        match body:
            case _ if var.extent == 1:
                return body
            case [Store(tensor, (address,), value)]:
                lanes = _Lanes(var)
                place = lanes.at(address, 0) if index.stride(address, var) == 1 else lanes.stack(address)
                return (Store(tensor, (place,), lanes.widen(value), var.extent),)
            case [If(condition, inner)]:
                return self.guarded(var, condition, inner)
            case [For(step, LoopKind.DOT, inner)]:
                return self.dot_loop(var, step, inner)
        return ir.loop(var, LoopKind.SERIAL, self.vectorized(body, is_unrolled=False))

    def guarded(self, var: Var, condition: Expr, body: Body) -> Body:
        answers = [substitute(condition, {var: index.constant(lane)}) for lane in range(var.extent)]
        live = [lane for lane, answer in enumerate(answers) if answer is not index.FALSE]
        if not live:
            return ()
        if len(set(answers[live[0] : live[-1] + 1])) == 1:
            short = index.counter(var.name, len(live))
            shifted = ir.rewrite_expressions(body, substituter({var: short + live[0]}))
            return ir.when(answers[live[0]], self.vector_loop(short, shifted))
        # Only the run can tell which lanes exist: take them all at once if it can, and else one by one.
        every_lane = arithmetic.all_of(dict.fromkeys(answers))
        one_by_one = ir.loop(var, LoopKind.SERIAL, self.vectorized((If(condition, body),), is_unrolled=False))
        return (*ir.when(every_lane, self.vector_loop(var, body)), *ir.when(~every_lane, one_by_one))

    def dot_loop(self, var: Var, step: Var, body: Body) -> Body:
        """Each lane of `var` takes a group of products, one for each `step`. In a tail, the missing ones are zero."""
        exists, inner = index.TRUE, body
        if len(body) == 1 and isinstance(body[0], If) and body[0].condition.variables <= {var, step}:
            exists, inner = body[0].condition, body[0].body
        if exists.dims:
            return ir.loop(step, LoopKind.SERIAL, self.vector_loop(var, body))
        if (first := substitute(exists, {step: index.ZERO})) is not index.TRUE:
            return self.guarded(var, first, (For(step, LoopKind.DOT, body),))
        match inner:
            case [Store(tensor, (address,), Op("dot", (a, b, total)))] if step in a.variables & b.variables:
                shared, own = sorted((a, b), key=lambda factor: var in factor.variables)
                if var.extent == 1 or (index.stride(address, var) == 1 and var in own.variables):
                    # One zero is enough, so weights that are packed in whole groups are read as they lie.
                    is_whole = var not in shared.variables | exists.variables and self.is_in_bounds(own)
                    factors = _groups(shared, var, step, exists), _groups(own, var, step, exists | is_whole)
                    dot = Op("dot", (*factors, _Lanes(var).widen(total)), total.dtype)
                    return (Store(tensor, (substitute(address, {var: index.ZERO}),), dot, var.extent),)
        return ir.loop(step, LoopKind.SERIAL, self.vector_loop(var, body))

    def is_in_bounds(self, expr: Expr) -> bool:
        low, high = expr.indices[0].bounds if isinstance(expr, Load) else (-1, -1)
        return isinstance(expr, Load) and low >= 0 and high < self.views[expr.tensor].span


def _groups(factor: Expr, var: Var, step: Var, exists: Expr) -> Expr:
    """The group of each lane, side by side, or the one that they share."""
    factor = arithmetic.make("guard", (exists, factor, arithmetic.const(0, factor.dtype)), factor.dtype)
    if var not in factor.variables:
        return _Lanes(step).widen(factor)
    both = index.counter(f"{var.name}_{step.name}", var.extent * step.extent)
    return _Lanes(both).widen(substitute(factor, {var: both // step.extent, step: both % step.extent}))


class _Lanes:
    def __init__(self, var: Var) -> None:
        self.var = var
        self.done: dict[Expr, Expr] = {}

    def at(self, expr: Expr, lane: int) -> Expr:
        return substitute(expr, {self.var: index.constant(lane)})

    def stack(self, expr: Expr) -> Expr:
        """Computes each lane by itself, which is right for any expression."""
        return Op("stack", tuple(self.at(expr, lane) for lane in range(self.var.extent)), expr.dtype)

    def widen(self, expr: Expr) -> Expr:
        if self.var not in expr.variables:
            return expr
        if expr not in self.done:
            self.done[expr] = self._widen(expr)
        return self.done[expr]

    def _divided(self, guard: Op) -> Expr:
        """A test that crosses the rows, as a diagonal does, goes lane by lane only in the vectors that it divides."""
        condition, *sides = guard.args
        tests = arithmetic.conjuncts(condition)
        ends = [(self.at(test, 0), self.at(test, self.var.extent - 1)) for test in tests]
        every_lane = arithmetic.all_of(first & last for first, last in ends)
        # Each guard of a long concatenation would copy all those after it.
        is_nested = any(isinstance(node, Op) and node.name == "guard" for side in sides for node in side.walk())
        if is_nested or every_lane is index.FALSE or not all(map(self._turns_once, tests)):
            return self.stack(guard)
        some_lanes = arithmetic.all_of(first | last for first, last in ends)
        inside, outside = map(self.widen, sides)
        rest = arithmetic.make("guard", (some_lanes, self.stack(guard), outside), guard.dtype)
        return arithmetic.make("guard", (every_lane, inside, rest), guard.dtype)

    def _turns_once(self, test: Expr) -> bool:
        return isinstance(test, Op) and test.name == "nonnegative" and index.stride(test.args[0], self.var) is not None

    def _widen(self, expr: Expr) -> Expr:
        match expr:
            case Load(tensor, (address,)) if index.stride(address, self.var) == 1:
                return Load(tensor, (self.at(address, 0),), self.var.extent)
            case Op("guard", (condition, _, _)) if self.var in condition.variables:
                answers = {self.at(condition, lane) for lane in range(self.var.extent)}
                if len(answers) > 1:
                    return self._divided(expr)
                return self.widen(arithmetic.make("guard", (answers.pop(), *expr.args[1:]), expr.dtype))
            case Op("cast", (at,), dtype) if dtype in SIGNED and at.dtype == INDEX and index.stride(at, self.var):
                first = self.at(at, 0)
                return Op("add", (first.astype(dtype), self.stack((at - first).astype(dtype))), dtype)
            case Op(name, args, dtype) if INDEX not in (dtype, *(arg.dtype for arg in args)):
                return Op(name, tuple(map(self.widen, args)), dtype)
        return self.stack(expr)
