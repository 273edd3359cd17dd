"""What a lowering pass needs: the loop IR, and the traversals that rewrite it."""

from netbake.lowering.ir import (
    Allocate,
    For,
    If,
    Let,
    LoopFunction,
    Module,
    Prefetch,
    Store,
    rewrite_expressions,
    rewrite_statements,
    walk,
)
from netbake.schedule.state import LoopKind
from netbake.te.expr import Const, Load, Op, Var
from netbake.te.rewrite import rewriter

__all__ = [
    "Allocate",
    "Const",
    "For",
    "If",
    "Let",
    "Load",
    "LoopFunction",
    "LoopKind",
    "Module",
    "Op",
    "Prefetch",
    "Store",
    "Var",
    "rewrite_expressions",
    "rewrite_statements",
    "rewriter",
    "walk",
]
