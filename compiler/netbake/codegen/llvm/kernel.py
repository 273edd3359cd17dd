"""Emits the loop IR as LLVM functions."""

from __future__ import annotations

from netbake.codegen.abi import Status
from netbake.codegen.llvm import interleave, memory
from netbake.codegen.llvm.expressions import Expressions
from netbake.codegen.llvm.function import FunctionText
from netbake.codegen.llvm.text import ModuleText, Value, quoted, vector_of
from netbake.codegen.llvm.trace import call_action
from netbake.lowering.ir import (
    THREAD,
    Allocate,
    Body,
    For,
    If,
    Let,
    LoopFunction,
    LoopKind,
    Module,
    Prefetch,
    Stmt,
    Store,
    written,
)
from netbake.target import Target
from netbake.te.expr import Dim, Expr, Op, Scalar, Traced, Var
from netbake.te.tensor import Tensor

_FRAME, _SCRATCH = Value("ptr", "%frame"), Value("ptr", "%scratch")


def emit_module(module: Module, target: Target) -> str:
    text = ModuleText(target)
    for function in module.functions:
        kernel = _Kernel(text, function)
        params = [kernel.parameter(param, number) for number, param in enumerate(function.params)]
        kernel.define(f"hidden i32 @{quoted(function.name)}", params, function.body)
    return str(text)


class _Kernel:
    def __init__(self, module: ModuleText, function: LoopFunction) -> None:
        self.module, self.function = module, function
        self.code = FunctionText(module)
        self.status = self.code.local("i32")
        self.exprs = Expressions(self.code, self.status, function)
        self.code.do(f"store i32 {Status.OK}, {self.status}")

    def parameter(self, param: Tensor | Expr, number: int) -> str:
        assert isinstance(param, Tensor | Scalar | Var | Dim)
        name = "%" + quoted(f"{param.name}.{number}")
        if isinstance(param, Tensor):
            self.exprs.named[param] = Value("ptr", name)
            buffer = self.function.buffers.get(param)
            alone = "" if param in self.function.aliased else "noalias "
            return f"ptr {alone}{f'align {buffer.data_alignment} ' if buffer else ''}{name}"
        value = self.exprs.named[param] = Value(self.module.type_of(param.dtype), name)
        return str(value)

    def define(self, head: str, params: list[str], body: Body) -> None:
        self.statements(body)
        self.code.do(f"ret {self.code.let_here('i32', f'load i32, {self.status}')}")
        self.code.define(f"{head}({', '.join([str(_FRAME), f'ptr noalias {_SCRATCH.name}', *params])})")

    def statements(self, body: Body) -> None:
        for run in interleave.runs_of(body, self.module.target.core):
            for node in interleave.by_stage(run):
                self.exprs.value(node)
            for statement in run:
                self.statement(statement)
            self.exprs.forget_data()

    def statement(self, statement: Stmt) -> None:
        match statement:
            case Store(tensor, (address,), Traced() as trace):
                status, result = call_action(self.exprs, _FRAME, trace)
                self.code.do(f"store {result}, {self.exprs.pointer(tensor, address)}")
                self.keep_failure(status)
            case Store():
                self.store(statement)
            case Prefetch() if self.module.is_wasm:
                pass  # it has no such instruction, and the address may lie past the tensor
            case Prefetch(tensor, address):
                to_read_from_level2 = [Value("i32", "0"), Value("i32", "2"), Value("i32", "1")]
                self.code.call("void", "llvm.prefetch.p0", [self.exprs.pointer(tensor, address), *to_read_from_level2])
            case For(_, LoopKind.PARALLEL):
                self.parallel(statement)
            case _:
                with self.exprs.scope():
                    self.compound(statement)
        self.exprs.note_writes([statement.tensor] if isinstance(statement, Store) else written((statement,)))

    def compound(self, statement: For | If | Let | Allocate) -> None:
        code, exprs = self.code, self.exprs
        match statement:
            case For(var, _, body):
                with code.loop(exprs.value(statement.count)) as exprs.named[var]:
                    exprs.note_writes(written(body))
                    self.statements(body)
            case If(condition, body):
                code.branch(exprs.value(condition), lambda: self.statements(body))
            case Let(var, value, body):
                exprs.named[var] = exprs.value(value)
                self.statements(body)
            case Allocate(tensor, None, body):
                element = self.module.type_of(tensor.dtype, in_memory=True)
                local = exprs.named[tensor] = code.local(element, self.function.views[tensor].span, 16)
                # The copies that peeling makes can then share their stack.
                code.call("void", "llvm.lifetime.start.p0", [local])
                self.statements(body)
                code.call("void", "llvm.lifetime.end.p0", [local])
            case Allocate(tensor, Expr() as offset, body):
                exprs.named[tensor] = code.offset(_SCRATCH, "i8", exprs.value(offset))
                self.statements(body)

    def store(self, store: Store) -> None:
        (address,), dtype = store.indices, store.tensor.dtype
        value = self.exprs.value(store.value, store.width)
        if dtype == "bool":
            value = self.code.let(vector_of("i8", store.width), f"zext {value} to {vector_of('i8', store.width)}")
        writes = [(value, address, store.width)]
        if isinstance(address, Op) and address.name == "stack":
            writes = [(self.exprs.lane(value, number), place, 1) for number, place in enumerate(address.args)]
        for part, place, lanes in writes:
            pointer, is_masked = self.exprs.pointer(store.tensor, place), (store.tensor, lanes) in self.function.masked
            memory.store(self.code, dtype, pointer, part, lanes, is_masked)

    def parallel(self, loop: For) -> None:
        """The body becomes a function of its own, which the runtime calls through a task that unpacks a closure."""
        name = f"{self.function.name}.part{len(self.module.definitions)}"
        part_symbol, task_symbol = f"@{quoted(name)}", f"@{quoted(name + '.task')}"
        captured = list(self.exprs.named.items())
        part = _Kernel(self.module, self.function)
        keys: list[Tensor | Expr] = [*(key for key, _ in captured), loop.var, THREAD]
        part.define(f"internal i32 {part_symbol}", [part.parameter(key, n) for n, key in enumerate(keys)], loop.body)

        values = [_FRAME, _SCRATCH, *(value for _, value in captured)]
        closure = self.code.local("i64", len(values))
        task, size = FunctionText(self.module), self.module.size_type
        unpacked = []
        for slot, value in enumerate(values):
            self.code.do(f"store {value}, {self.code.offset(closure, 'i64', self.module.size(slot))}")
            source = task.offset(Value("ptr", "%closure"), "i64", self.module.size(slot))
            unpacked.append(task.let_here(value.type, f"load {value.type}, {source}"))
        arguments = ", ".join([*map(str, unpacked), f"{size} %index", f"{size} %thread"])
        # Inlining would lose what "noalias" says of the arguments.
        task.do(f"ret {task.let_here('i32', f'call i32 {part_symbol}({arguments}) noinline')}")
        task.define(f"internal i32 {task_symbol}(ptr %closure, {size} %index, {size} %thread)")

        count, function = self.exprs.value(loop.count), Value("ptr", task_symbol)
        self.keep_failure(self.code.call("i32", "netbake_parallel", [_FRAME, count, function, closure]))

    def keep_failure(self, result: Value) -> None:
        failed = self.code.let("i1", f"icmp ne {result}, 0")
        so_far = self.code.let_here("i32", f"load i32, {self.status}")
        self.code.do(f"store {self.code.let('i32', f'select {failed}, {result}, {so_far}')}, {self.status}")
