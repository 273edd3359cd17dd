"""Fits lowered code to a machine, so that back ends decide nothing. It runs after every pass, users' too."""

from __future__ import annotations

import dataclasses

from netbake import te
from netbake.errors import NetbakeError
from netbake.lowering import fixed_point, halves, ir
from netbake.lowering.ir import Allocate, Body, LoopFunction, Module, Stmt, Store
from netbake.lowering.nibbles import sum_nibbles_in_halves
from netbake.lowering.passes import PHASES
from netbake.lowering.ranged import limit_loops, read_dims
from netbake.lowering.sharing import join_small_tasks
from netbake.target import Target
from netbake.te import dtypes
from netbake.te.expr import Expr, Load, Op
from netbake.te.rewrite import rewriter

# LLVM moves a tail in a piece for each bit of its length: 15 lanes take four. With masks, a depthwise layer on rows
# of 47 ran 1.3 times as fast on Zen 5; on Intel, benchmarks/rules.py shows no change.
MIN_MASKED_PIECES = 3
_WHOLE = 1.5 * 2**23  # around here, the last place of a float32 is 1


def fit_to_machine(module: Module, target: Target) -> Module:
    if (done := min(function.phases for function in module.functions)) < len(PHASES):
        raise NetbakeError(f"code cannot be generated, because the PassContext stops after phase {done - 1}")
    functions = module.functions
    for fit in (_expand_halves, _spell_roundings, _scalarize_totals, sum_nibbles_in_halves, _mask_tails):
        functions = tuple(fit(function, target) for function in functions)
    return Module(tuple(read_dims(join_small_tasks(limit_loops(function))) for function in functions))


def _expand_halves(function: LoopFunction, target: Target) -> LoopFunction:
    def rule(node: Expr) -> Expr | None:
        if not isinstance(node, Op) or not halves.converts_halves(node):
            return None
        is_native = "float16" in (node.dtype, node.args[0].dtype) and target.converts_float16
        return None if is_native else halves.in_integers(node)

    if not any(node.dtype in dtypes.HALVES for node in function.nodes):
        return function
    return function.with_body(ir.rewrite_expressions(function.body, rewriter(rule)))


def _spell_roundings(function: LoopFunction, target: Target) -> LoopFunction:
    def rule(node: Expr) -> Expr | None:
        match node:
            case Op("rint_small", (x,)):  # with no instruction for it, `rint` calls the C library for each element
                return te.rint(x) if target.rounds_floats else x + _WHOLE - _WHOLE
            case Op(name) if name in fixed_point.PRIMITIVES:
                return fixed_point.spelled(node, target)
        return None

    if not function.uses({"rint_small", *fixed_point.PRIMITIVES}):
        return function
    return function.with_body(ir.rewrite_expressions(function.body, rewriter(rule)))


def _scalarize_totals(function: LoopFunction, target: Target) -> LoopFunction:
    """Where a dot product sums into an integer register, LLVM must not see its totals as a vector."""
    if (dot := target.core.best_dot) is None or not dot.sums_to_scalar:
        return function
    stores = [statement for statement in ir.walk(function.body) if isinstance(statement, Store)]
    totals = {s.tensor for s in stores if isinstance(s.value, Op) and s.value.name == "dot" and s.value.group > 4}

    def read(node: Expr) -> Expr | None:
        if isinstance(node, Load) and node.tensor in totals and node.width > 1:
            return Op(
                "stack",
                tuple(Load(node.tensor, (node.indices[0] + lane,), 1) for lane in range(node.width)),
                node.dtype,
            )
        return None

    def write(statement: Stmt) -> Body | None:
        match statement:
            case Store(tensor, (address,), value, width) if tensor in totals and width > 1 and address.lanes == 1:
                return (
                    Store(
                        tensor, (Op("stack", tuple(address + n for n in range(width)), address.dtype),), value, width
                    ),
                )
        return None

    return function.with_body(ir.rewrite_statements(ir.rewrite_expressions(function.body, rewriter(read)), write))


def _mask_tails(function: LoopFunction, target: Target) -> LoopFunction:
    if not target.core.has_masks:
        return function
    statements = list(ir.walk(function.body))
    # LLVM keeps these in registers, unless a mask hides what touches them.
    local = {s.tensor for s in statements if isinstance(s, Allocate) and s.offset is None}
    masked = {
        (access.tensor, access.width)
        for access in (*statements, *function.nodes)
        if isinstance(access, Load | Store) and access.width.bit_count() >= MIN_MASKED_PIECES
        if access.tensor not in local and dtypes.size_of(access.tensor.dtype) >= 4
    }
    return dataclasses.replace(function, masked=frozenset(masked))
