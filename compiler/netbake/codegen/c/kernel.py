"""Emits the loop IR as C functions."""

from __future__ import annotations

from collections.abc import Sequence

from netbake.codegen.abi import Status
from netbake.codegen.c.expressions import Expressions
from netbake.codegen.c.pieces import in_pieces, registers_of
from netbake.codegen.c.text import FileText, FunctionText, Value, type_of
from netbake.codegen.c.trace import call_action
from netbake.lowering import ir
from netbake.lowering.ir import THREAD, Allocate, Body, For, If, Let, LoopFunction, LoopKind, Module, Prefetch, Store
from netbake.target import Target
from netbake.te.expr import Dim, Expr, Scalar, Traced, Var
from netbake.te.tensor import Tensor

FRAME = "const struct netbake_frame *frame"

_PARALLEL = f"int32_t netbake_parallel({FRAME}, size_t count, int32_t (*task)(void *, size_t, size_t), void *closure);"
# The address may lie outside the tensor, where C allows no pointer arithmetic.
_PREFETCH = """\
#if defined(__GNUC__) || defined(__clang__)
#define NETBAKE_PREFETCH(p, i) __builtin_prefetch((const void *)((uintptr_t)(p) + (uintptr_t)(i) * sizeof *(p)), 0, 2)
#else
#define NETBAKE_PREFETCH(p, i) ((void)(p), (void)(i))
#endif"""


def emit_module(module: Module, target: Target) -> str:
    file = FileText()
    file.declare("struct netbake_frame;")
    for function in module.functions:
        kernel = _Kernel(file, function, target)
        kernel.define(f"NETBAKE_HIDDEN int32_t {function.name}", function.params, in_pieces(function.body, target.core))
    return str(file)


class _Kernel:
    def __init__(self, file: FileText, function: LoopFunction, target: Target) -> None:
        self.file, self.function, self.target = file, function, target
        self.code = FunctionText(file)
        self.exprs = Expressions(self.code, target.core)

    def define(self, head: str, params: Sequence[Tensor | Expr], body: Body) -> None:
        """Tensors arrive as `void *`, so that the entry can declare a kernel without knowing its types."""
        written = {statement.tensor for statement in ir.walk(body) if isinstance(statement, Store)}
        declarations = [FRAME, "void *NETBAKE_RESTRICT scratch"]
        for number, param in enumerate(params):
            name = self.bind(param)
            if isinstance(param, Tensor):
                declarations.append(f"void *{'' if param in self.function.aliased else 'NETBAKE_RESTRICT '}arg{number}")
                element = type_of(param.dtype, in_memory=True)
                self.code.do(f"{'' if param in written else 'const '}{element} *{name} = arg{number};")
            else:
                declarations.append(f"{type_of(param.dtype)} {name}")
        self.code.do(f"int32_t status = {Status.OK};")
        with self.code.declaring("frame", "scratch", *map(str, self.exprs.named.values())):
            self.statements(body)
        self.code.do("return status;")
        signature = f"{head}({', '.join(declarations)})"
        self.file.declare(f"{signature};")
        self.code.define(signature)

    def bind(self, key: Tensor | Expr) -> str:
        assert isinstance(key, Tensor | Scalar | Var | Dim)
        self.exprs.named[key] = Value(name := self.code.fresh(key.name), key.dtype)
        return name

    def statements(self, body: Body) -> None:
        for statement in body:
            if not isinstance(statement, Store | Prefetch):
                self.exprs.forget_data()
            match statement:
                case Store(tensor, (address,), Traced() as trace):
                    status, result = call_action(self.exprs, trace, self.target)
                    self.code.do(f"{self.exprs.element(tensor, address)} = {result};")
                    self.code.do(f"if ({status}) status = {status};")
                case Store(tensor, (address,), value, width):
                    self.exprs.store(tensor, address, self.exprs.value(value, width))
                case Prefetch(tensor, address):
                    self.file.declare(_PREFETCH)
                    self.code.do(f"NETBAKE_PREFETCH({self.exprs.named[tensor]}, {self.exprs.sum(address)});")
                case For(_, LoopKind.PARALLEL):
                    self.parallel(statement)
                case For(var, _, inner):
                    count, name = self.exprs.value(statement.count), self.code.fresh(var.name)
                    with self.exprs.scope(f"for (ptrdiff_t {name} = 0; {name} < {count}; {name}++)"):
                        self.exprs.named[var] = Value(name)
                        self.statements(inner)
                case If(condition, inner):
                    with self.exprs.scope(f"if ({self.exprs.value(condition)})"):
                        self.statements(inner)
                case Allocate(tensor, _, inner) if registers := registers_of(statement):
                    with self.exprs.scope(), self.code.declaring(*self.exprs.hold(tensor, registers)):
                        self.statements(inner)
                case Let() | Allocate():
                    with self.exprs.scope(), self.code.declaring(self.introduce(statement)):
                        self.statements(statement.body)
            if not isinstance(statement, Prefetch):
                self.exprs.forget_data(statement.tensor if isinstance(statement, Store) else None)

    def introduce(self, statement: Let | Allocate) -> str:
        if isinstance(statement, Let):
            value = self.exprs.sum(statement.value)
            self.code.do(f"ptrdiff_t {(name := self.bind(statement.var))} = {value};")
            return name
        name, element = self.bind(statement.tensor), type_of(statement.tensor.dtype, in_memory=True)
        if statement.offset is None:
            # No zero is ever read, but a compiler cannot always see that, and would warn.
            self.code.do(f"{element} {name}[{max(self.function.views[statement.tensor].span, 1)}] = {{0}};")
        else:
            self.code.do(f"{element} *{name} = (void *)((char *)scratch + {self.exprs.value(statement.offset)});")
        return name

    def parallel(self, loop: For) -> None:
        """The body becomes a function of its own, which the runtime calls through a task that unpacks arguments."""
        name, captured = f"{self.function.name}_part{len(self.file.definitions)}", self.exprs.named
        part = _Kernel(self.file, self.function, self.target)
        part.define(f"static int32_t {name}", [*captured, loop.var, THREAD], loop.body)

        types = {
            str(value): "void *" if isinstance(k, Tensor) else f"{type_of(k.dtype)} " for k, value in captured.items()
        }
        types = {"frame": FRAME.removesuffix("frame"), "scratch": "void *", **types}
        self.file.declare(f"struct {name} {{ {' '.join(f'{kind}{member};' for member, kind in types.items())} }};")
        task = FunctionText(self.file)
        task.do(f"const struct {name} *closure = argument;")
        task.do(
            f"return {name}({''.join(f'closure->{member}, ' for member in types)}(ptrdiff_t)index, (ptrdiff_t)thread);"
        )
        task.define(f"static int32_t {name}_task(void *argument, size_t index, size_t thread)")

        self.file.declare(_PARALLEL)
        values = ", ".join(f"(void *){member}" if kind == "void *" else member for member, kind in types.items())
        count = f"(size_t){self.exprs.value(loop.count)}"
        result = self.code.let("int32", f"netbake_parallel(frame, {count}, {name}_task, &(struct {name}){{{values}}})")
        self.code.do(f"if ({result}) status = {result};")
