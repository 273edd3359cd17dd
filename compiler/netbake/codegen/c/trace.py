"""Emits a trace in C."""

from __future__ import annotations

from netbake.codegen.c.expressions import Expressions
from netbake.codegen.c.text import Value, string
from netbake.codegen.trace import describe_trace
from netbake.target import Target
from netbake.te.expr import Traced

# Kernels include none of the runtime's headers.
_DECLARATIONS = """\
struct netbake_value {
  uint32_t type;
  union { int64_t int64; int32_t int32; float float32; double float64; const char *string; void *pointer; } as;
};
int32_t netbake_trace_for(const struct netbake_frame *, const char *, const char *, const char *,
                          struct netbake_value *, size_t);"""


def call_action(exprs: Expressions, trace: Traced, target: Target) -> tuple[Value, Value]:
    """The status and the result."""
    code, call = exprs.code, describe_trace(trace, target)
    code.file.declare(_DECLARATIONS)
    values = [
        f"{{{tag}, {{.string = {string(arg)}}}}}"
        if isinstance(arg, str)
        else f"{{{tag}, {{.{arg.dtype} = {exprs.value(arg)}}}}}"
        for tag, arg in call.args
    ]
    args = code.fresh("args")
    code.do(f"struct netbake_value {args}[] = {{{', '.join(values)}}};")
    texts = ", ".join(map(string, (call.action, call.target, call.keys)))
    status = code.let("int32", f"netbake_trace_for(frame, {texts}, {args}, {len(values)})")
    return status, Value(f"{args}[{len(values) - 1}].as.{trace.dtype}", trace.dtype)
