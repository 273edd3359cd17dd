"""Fits lowered code to a machine, so that back ends decide nothing. It runs after every pass, users' too."""

from __future__ import annotations

import dataclasses

from netbake.errors import NetbakeError
from netbake.lowering import halves, ir
from netbake.lowering.ir import Allocate, LoopFunction, Module, Store
from netbake.lowering.passes import PHASES
from netbake.target import Target
from netbake.te import dtypes
from netbake.te.expr import Expr, Load, Op
from netbake.te.rewrite import rewriter

# LLVM moves a tail in a piece for each bit of its length: 15 lanes take four. With masks, a depthwise layer on rows
# of 47 ran 1.3 times as fast on Zen 5; on Intel, benchmarks/rules.py shows no change.
MIN_MASKED_PIECES = 3


def fit_to_machine(module: Module, target: Target) -> Module:
    if (done := min(function.phases for function in module.functions)) < len(PHASES):
        raise NetbakeError(f"code cannot be generated, because the PassContext stops after phase {done - 1}")
    return Module(tuple(_mask_tails(_expand_halves(function, target), target) for function in module.functions))


def _expand_halves(function: LoopFunction, target: Target) -> LoopFunction:
    def rule(node: Expr) -> Expr | None:
        if not isinstance(node, Op) or not halves.converts_halves(node):
            return None
        is_native = "float16" in (node.dtype, node.args[0].dtype) and target.converts_float16
        return None if is_native else halves.in_integers(node)

    # Few kernels have any, and looking is quicker than rewriting.
    if not any(node.dtype in dtypes.HALVES for node in ir.nodes(function.body)):
        return function
    return function.with_body(ir.rewrite_expressions(function.body, rewriter(rule)))


def _mask_tails(function: LoopFunction, target: Target) -> LoopFunction:
    if not target.core.has_masks:
        return function
    statements = list(ir.walk(function.body))
    # LLVM keeps these in registers, unless a mask hides what touches them.
    local = {s.tensor for s in statements if isinstance(s, Allocate) and s.offset is None}
    masked = {
        (access.tensor, access.width)
        for access in (*statements, *ir.nodes(function.body))
        if isinstance(access, Load | Store) and access.width.bit_count() >= MIN_MASKED_PIECES
        if access.tensor not in local and dtypes.size_of(access.tensor.dtype) >= 4
    }
    return dataclasses.replace(function, masked=frozenset(masked))
