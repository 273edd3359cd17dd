"""Emits a trace in LLVM IR."""

from __future__ import annotations

from netbake.codegen.llvm.expressions import Expressions
from netbake.codegen.llvm.text import Value, quoted
from netbake.codegen.trace import describe_trace
from netbake.te.expr import Traced

_TAGGED = "{i32, i64}"  # netbake_value


def call_action(exprs: Expressions, frame: Value, trace: Traced) -> tuple[Value, Value]:
    """The status and the result."""
    code, module = exprs.code, exprs.module
    call = describe_trace(trace, module.target)

    def string(text: str) -> Value:
        data = text.encode() + b"\0"
        return module.constant(Value(f"[{len(data)} x i8]", f"c{quoted(data)}"))

    args = code.local(_TAGGED, len(call.args))
    for number, (tag, arg) in enumerate(call.args):
        value = string(arg) if isinstance(arg, str) else exprs.value(arg)
        places = [code.let("ptr", f"getelementptr {_TAGGED}, {args}, i32 {number}, i32 {field}") for field in (0, 1)]
        code.do(f"store i32 {tag}, {places[0]}")
        code.do(f"store {value}, {places[1]}")
    operands = [frame, *map(string, (call.action, call.target, call.keys)), args, module.size(len(call.args))]
    return code.call("i32", "netbake_trace_for", operands), code.let_here(value.type, f"load {value.type}, {places[1]}")
