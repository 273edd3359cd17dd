"""`te.trace`: shows values to a function of the registry while the code runs."""

from __future__ import annotations

from collections.abc import Sequence

from netbake.errors import NetbakeError
from netbake.te import arithmetic, dtypes
from netbake.te.expr import PRINT_ACTION, Expr, Traced
from netbake.te.tensor import new_scope

# What each type is passed as, unless that is itself.
_PASSED_AS = {
    **dict.fromkeys(["bool", "int8", "int16", "uint8", "uint16"], "int32"),
    **dict.fromkeys(["uint32", "uint64", dtypes.INDEX], "int64"),
    **dict.fromkeys(dtypes.HALVES, "float32"),
}
# NETBAKE_MOST_TRACED in runtime/trace.c.
MAX_TRACED = 32


def trace(args: Sequence[Expr | float], action: str = PRINT_ACTION, *, name: str | None = None) -> Expr:
    """The last of `args`, after the function that is registered as `action` has seen them all.

    If the action returns a value, that is the result instead. A `name` is passed as text before `args`; the default
    action prints `name[i][j] = value`, with the tensor's name if there is no other.
    """
    if not isinstance(args, list | tuple) or not 0 < len(args) <= MAX_TRACED:
        raise NetbakeError(f"te.trace takes a list of 1 to {MAX_TRACED} values", hint="As in te.trace([i, x[i]]).")
    if not isinstance(action, str) or not action or "\0" in action:
        raise NetbakeError(f"an action is the name of a function, not {action!r}", hint="See netbake.register_func.")
    if name is not None and (not isinstance(name, str) or "\0" in name):
        raise NetbakeError(f"the name of a trace is text, not {name!r}")
    values = [arithmetic.as_expr(arg) for arg in args]
    passed = tuple(value.astype(_PASSED_AS.get(value.dtype, value.dtype)) for value in values)
    result: Expr = Traced(action, name, new_scope(), passed)
    return result if values[-1].dtype == dtypes.INDEX else result.astype(values[-1].dtype)
