"""A trace as the runtime's netbake_trace_for takes it, for any back end to emit."""

from __future__ import annotations

from typing import NamedTuple

from netbake.codegen.abi import DTYPE_CODES, STRING_CODE
from netbake.target import Target
from netbake.te.expr import PRINT_ACTION, Expr, Traced


class TraceCall(NamedTuple):
    """The runtime leaves the result in the last of `args`, each of which is a netbake_value with its tag."""

    action: str
    target: str
    keys: str
    args: list[tuple[int, str | Expr]]


def describe_trace(trace: Traced, target: Target) -> TraceCall:
    # A trace that a lowering pass added has no tensor to be named after.
    name = "trace" if trace.name is None and trace.action == PRINT_ACTION else trace.name
    args: list[tuple[int, str | Expr]] = [] if name is None else [(STRING_CODE, name)]
    args += [(DTYPE_CODES[arg.dtype], arg) for arg in trace.args]
    return TraceCall(trace.action, str(target), ",".join(target.keys), args)
