"""Emits a model's entry in LLVM IR."""

from __future__ import annotations

import itertools
import re
from collections.abc import Callable

from netbake.codegen.abi import PARAMS_TABLE_MEMBER, RUN_SIZED, Status
from netbake.codegen.entry import Code, Entry, Field, Struct, Symbol, Zeros, table_places
from netbake.codegen.llvm.function import FunctionText
from netbake.codegen.llvm.text import ModuleText, Value, quoted
from netbake.codegen.names import body_symbol, core_symbol, params_symbol, profile_symbol
from netbake.errors import NetbakeError
from netbake.plan.memory import Address
from netbake.plan.plan import Plan, Variant
from netbake.target import Target, llvm
from netbake.target.machine import X86_LEVELS

_BODY_PARAMS = "ptr %frame, ptr %arena, ptr %params, ptr %inputs, ptr %outputs"


def emit_entry(entry: Entry) -> str:
    plan = entry.plan
    module = ModuleText(plan.base_target)
    _body(module, plan)
    symbol = params_symbol(plan.name)
    module.declare(symbol, f"@{symbol} = external hidden constant i8")
    if plan.has_sizing:
        module.declare(RUN_SIZED, f"declare i32 @{RUN_SIZED}(ptr, ptr, ptr, ptr, ptr, ptr)")
    for symbol, descriptor in entry.descriptors.items():
        _define(module, symbol, descriptor)
    # The structs of inputs and outputs are laid out as the arrays that netbake_run takes.
    if plan.is_ranged:
        _run_sized(module, plan)
    else:
        _forward(module, plan.name, "run", context="ptr", inputs="ptr", outputs="ptr")
    _forward(module, plan.name, "reset", context="ptr")
    if plan.is_random:
        _forward(module, plan.name, "seed", context="ptr", seed="i64")
    return str(module)


def _body(module: ModuleText, plan: Plan) -> None:
    code = FunctionText(module)
    if len(plan.variants) == 1:
        _calls(code, plan, plan.variants[0])
    else:
        level = code.call("i32", "netbake_x86_level", [])
        for variant in plan.variants:
            chosen, other = code.fresh("level"), code.fresh("lower")
            code.do(f"br {_runs_here(code, variant.target, level)}, label %{chosen}, label %{other}")
            code.begin(chosen)
            _calls(code, plan, variant)
            code.begin(other)
        code.do(f"ret i32 {Status.CPU}")
    code.define(f"internal i32 @{body_symbol(plan.name)}({_BODY_PARAMS})")


def _runs_here(code: FunctionText, target: Target, level: Value) -> Value:
    """`level` is the processor's. The only feature that a variant adds to its level is VNNI."""
    needed = X86_LEVELS.index(target.cpu) + 1
    if target.features:
        has_vnni = code.call("i32", "netbake_x86_has_vnni", [Value("i32", str(needed))])
        return code.let("i1", f"icmp ne {has_vnni}, 0")
    return code.let("i1", f"icmp sge {level}, {needed}")


def _calls(code: FunctionText, plan: Plan, variant: Variant) -> None:
    profile = Value("ptr", f"@{profile_symbol(plan.name)}")
    pointer_to = _addressing(code, plan)
    start = code.call("i64", "netbake_profile_begin", [profile]) if plan.profile else None
    for number, (call, symbol) in enumerate(zip(variant.calls, variant.symbols, strict=True)):
        pointers = [pointer_to(address) for address in (call.scratch, *call.arguments)]
        if plan.changes_mode(number):
            code.call("void", "netbake_flush_subnormals", [Value("i32", str(int(plan.flushes[number])))])
        status = code.call("i32", symbol, [Value("ptr", "%frame"), *pointers])
        failed, passed = code.fresh("failed"), code.fresh("passed")
        code.do(f"br {code.let('i1', f'icmp ne {status}, {Status.OK}')}, label %{failed}, label %{passed}")
        code.begin(failed)
        code.do(f"ret {status}")
        code.begin(passed)
        if start is not None:
            start = code.call("i64", "netbake_profile_record", [profile, code.module.size(number), start])
    code.do(f"ret i32 {Status.OK}")


def _addressing(code: FunctionText, plan: Plan) -> Callable[[Address], Value]:
    """External parameters are in the table of netbake_bind_params, if that is in force, and else in the file."""
    if not (places := table_places(plan)):
        return lambda address: _pointer(code, plan, address)
    frame = Value("ptr", "%frame")

    def element(array: Value, number: int, is_there: Value | None = None) -> Value:
        """Where there is no array it reads the frame instead, which spares a branch."""
        place = code.offset(array, "ptr", code.module.size(number))
        place = code.let("ptr", f"select {is_there}, {place}, {frame}") if is_there else place
        return code.let_here("ptr", f"load ptr, {place}")

    table = element(element(frame, 0), PARAMS_TABLE_MEMBER)
    is_bound = code.let("i1", f"icmp eq {element(table, 0, code.let('i1', f'icmp ne {table}, null'))}, %params")

    def pointer_to(address: Address) -> Value:
        usual = _pointer(code, plan, address)
        if address.space != "params":
            return usual
        return code.let("ptr", f"select {is_bound}, {element(table, places[address.offset], is_bound)}, {usual}")

    return pointer_to


def _pointer(code: FunctionText, plan: Plan, address: Address) -> Value:
    base = Value("ptr", f"%{address.space}")
    if address.space == "windows":
        base = code.offset(Value("ptr", "%arena"), "i8", code.module.size(plan.memory.addresses))
    if address.space in ("inputs", "outputs", "windows"):
        base = code.let_here("ptr", f"load ptr, {code.offset(base, 'ptr', code.module.size(address.number))}")
    return code.offset(base, "i8", code.module.size(address.offset))


def _run_sized(module: ModuleText, plan: Plan) -> None:
    """The dimensions follow the inputs, and the shapes that vary follow the outputs."""
    code, (context, inputs, outputs) = FunctionText(module), (Value("ptr", f"%{x}") for x in ("context", "in", "out"))
    shapes, members = code.local("ptr", len(plan.outputs)), itertools.count(len(plan.outputs))
    read, run = code.fresh("read"), code.fresh("run")
    for number in range(len(plan.outputs)):
        code.do(f"store ptr null, {code.offset(shapes, 'ptr', module.size(number))}")
    code.do(f"br {code.let('i1', f'icmp ne {outputs}, null')}, label %{read}, label %{run}")
    code.begin(read)
    for number in (number for number, output in enumerate(plan.outputs) if output.is_ranged):
        shape = code.let_here("ptr", f"load ptr, {code.offset(outputs, 'ptr', module.size(next(members)))}")
        code.do(f"store {shape}, {code.offset(shapes, 'ptr', module.size(number))}")
    code.do(f"br label %{run}")
    code.begin(run)
    model, dims = Value("ptr", f"@{core_symbol(plan.name)}"), code.offset(inputs, "ptr", module.size(len(plan.inputs)))
    code.do(f"ret {code.call('i32', RUN_SIZED, [model, context, dims, inputs, outputs, shapes])}")
    code.define(f"hidden i32 @{plan.name}_run({context}, {inputs}, {outputs})")


def _forward(module: ModuleText, model: str, verb: str, **params: str) -> None:
    code, values = FunctionText(module), [Value(kind, f"%{param}") for param, kind in params.items()]
    code.do(f"ret {code.call('i32', f'netbake_{verb}', [Value('ptr', f'@{core_symbol(model)}'), *values])}")
    code.define(f"hidden i32 @{model}_{verb}({', '.join(map(str, values))})")


def _define(module: ModuleText, symbol: str, struct: Struct) -> None:
    """Firmware gets a section for each symbol and what it points to, so that the linker can drop those not in use."""
    is_firmware = not module.target.machine.is_hosted and not re.search("wasm|apple|macho", module.target.triple)
    place = f', section ".rodata.{symbol}"' if is_firmware else ""
    module.definitions.append(f"@{symbol} = hidden constant {_data(module, struct, place)}{place}")


def _data(module: ModuleText, field: Field, place: str) -> Value:
    def address_of(value: Value) -> Value:
        return module.constant(Value(value.type, value.name + place))

    match field:
        case bool():
            return Value("i8", str(int(field)))
        case int():
            if field >> llvm.pointer_bits(module.target.machine) - 1:
                raise NetbakeError(f"the model needs {field:,} bytes in one piece, which the target cannot address")
            return module.size(field)
        case Code(value):
            return Value("i32", str(value))
        case Symbol(name):
            return Value("ptr", f"@{name}")
        case Zeros(size):
            name = f"@.zeros.{len(module.definitions)}"
            module.definitions.append(f"{name} = internal global [{size} x i8] zeroinitializer, align 8")
            return Value("ptr", name)
        case str():
            text = field.encode() + b"\0"
            return address_of(Value(f"[{len(text)} x i8]", f"c{quoted(text)}"))
        case Struct(_, fields):
            values = [_data(module, member, place) for member in fields]
            return Value(f"{{{', '.join(value.type for value in values)}}}", f"{{{', '.join(map(str, values))}}}")
    values = [_data(module, element, place) for element in field or ()]
    if not values:
        return Value("ptr", "null")
    return address_of(Value(f"[{len(values)} x {values[0].type}]", f"[{', '.join(map(str, values))}]"))
