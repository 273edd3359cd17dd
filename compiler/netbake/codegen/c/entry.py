"""Emits a model's entry in C."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from netbake.codegen.abi import RUN_SIZED, Status
from netbake.codegen.c.kernel import FRAME
from netbake.codegen.c.text import FileText, FunctionText, string
from netbake.codegen.entry import Code, Entry, Field, Struct, Symbol, Zeros, table_places
from netbake.codegen.names import body_symbol, core_symbol, params_symbol, profile_symbol
from netbake.plan.memory import Address
from netbake.plan.plan import Plan, Variant
from netbake.target.machine import X86_LEVELS

_BODY_PARAMS = f"{FRAME}, unsigned char *arena, const void *params, const void *const *inputs, void *const *outputs"
_PROFILING = """\
uint64_t netbake_profile_begin(const netbake_profile *profile);
uint64_t netbake_profile_record(const netbake_profile *profile, size_t call, uint64_t start);"""


def emit_entry(entry: Entry) -> str:
    plan = entry.plan
    file, name = FileText(), plan.name
    file.declare(entry.header)
    file.declare(f"extern NETBAKE_HIDDEN const struct {params_symbol(name)} {params_symbol(name)};")
    _body(file, plan)
    for symbol, descriptor in entry.descriptors.items():
        _define(file, symbol, descriptor)

    run = FunctionText(file)
    inputs = _array(run, "inputs", entry.members["inputs"], "const void *const")
    outputs = _array(run, "outputs", entry.members["outputs"], "void *const")
    if plan.is_ranged:
        dims, varying = _array(run, "inputs", entry.members["dims"], "const size_t "), iter(entry.members["shapes"])
        members = [next(varying) if output.is_ranged else None for output in plan.outputs]
        shapes = _array(run, "outputs", members, "size_t *const")
        run.do(f"return {RUN_SIZED}(&{core_symbol(name)}, context, {dims}, {inputs}, {outputs}, {shapes});")
    else:
        run.do(f"return netbake_run(&{core_symbol(name)}, context, {inputs}, {outputs});")
    tensors = f"const {name}_inputs *inputs, const {name}_outputs *outputs"
    run.define(f"NETBAKE_HIDDEN netbake_status {name}_run(const netbake_context *context, {tensors})")

    reset = FunctionText(file)
    reset.do(f"return netbake_reset(&{core_symbol(name)}, context);")
    reset.define(f"NETBAKE_HIDDEN netbake_status {name}_reset(const netbake_context *context)")

    if plan.is_random:
        file.declare("netbake_status netbake_seed(const netbake_model *, const netbake_context *, uint64_t);")
        seed = FunctionText(file)
        seed.do(f"return netbake_seed(&{core_symbol(name)}, context, seed);")
        seed.define(f"NETBAKE_HIDDEN netbake_status {name}_seed(const netbake_context *context, uint64_t seed)")
    return str(file)


def _body(file: FileText, plan: Plan) -> None:
    code = FunctionText(file)
    code.do("int32_t status = NETBAKE_OK;")
    if places := table_places(plan):
        code.do("const void *const *table = (*(const netbake_context *const *)(const void *)frame)->params_table_;")
        code.do("if (table && table[0] != params) table = NULL;")
    if plan.profile:
        file.declare(_PROFILING)
        code.do(f"uint64_t start = netbake_profile_begin(&{profile_symbol(plan.name)});")
    with code.declaring("frame", "arena", "params", "inputs", "outputs", *["start"] * plan.profile):
        if len(plan.variants) == 1:
            _calls(code, plan, plan.variants[0], places)
        else:
            file.declare("int32_t netbake_x86_level(void);")
            level = code.let("int32", "netbake_x86_level()")
            for variant in plan.variants:
                with code.block(f"if ({level} >= {X86_LEVELS.index(variant.target.cpu) + 1})"):
                    _calls(code, plan, variant, places)
            code.do(f"return {Status.CPU};")
    signature = f"static int32_t {body_symbol(plan.name)}({_BODY_PARAMS})"
    file.declare(f"{signature};")
    code.define(signature)


def _calls(code: FunctionText, plan: Plan, variant: Variant, places: Mapping[int, int]) -> None:
    for number, (call, symbol) in enumerate(zip(variant.calls, variant.symbols, strict=True)):
        pointers = [_pointer(plan, address, places) for address in (call.scratch, *call.arguments)]
        code.file.declare(f"NETBAKE_HIDDEN int32_t {symbol}({FRAME}{', void *' * len(pointers)});")
        if plan.changes_mode(number):
            code.file.declare("void netbake_flush_subnormals(int32_t flushes);")
            code.do(f"netbake_flush_subnormals({plan.flushes[number]:d});")
        code.do(f"if (!status) status = {symbol}(frame, {', '.join(pointers)});")
        if plan.profile:
            code.do(f"if (!status) start = netbake_profile_record(&{profile_symbol(plan.name)}, {number}, start);")
    code.do("return status;")


def _pointer(plan: Plan, address: Address, places: Mapping[int, int]) -> str:
    if address.space == "params" and places:
        return f"table ? (char *)table[{places[address.offset]}] : (char *)params + {address.offset}"
    base = f"{address.space}[{address.number}]" if address.space in ("inputs", "outputs") else address.space
    if address.space == "windows":
        base = f"((unsigned char **)(void *)(arena + {plan.memory.addresses}))[{address.number}]"
    return f"(char *){base} + {address.offset}" if address.offset else f"(char *){base}"


def _array(code: FunctionText, struct: str, identifiers: Sequence[str | None], element: str) -> str:
    """Members of the struct of inputs or outputs, as an array that the runtime takes."""
    if not identifiers:
        code.do(f"(void){struct};")
        return "NULL"
    members = ", ".join(f"{struct}->{member}" if member else "NULL" for member in identifiers)
    return f"{struct} ? ({element}[]){{{members}}} : NULL"


def _define(file: FileText, symbol: str, struct: Struct) -> None:
    file.definitions.append(f"\nNETBAKE_HIDDEN const {struct.type} {symbol} = {_data(file, struct)};")


def _data(file: FileText, field: Field) -> str:
    match field:
        case int(value) | Code(value):
            return f"{value:d}u"
        case Symbol(name):
            return f"&{name}"
        case Zeros(size):
            name = f"zeros{len(file.definitions)}"
            file.declare(f"static uint64_t {name}[{-(-size // 8)}];")
            return f"(void *){name}"
        case str():
            return file.constant("char", [string(field)])  # unlike a literal, it can have a section to itself
        case Struct(_, fields):
            return f"{{{', '.join(_data(file, member) for member in fields)}}}"
    if not field:
        return "NULL"
    element = field[0].type if isinstance(field[0], Struct) else "size_t"
    return file.constant(element, [_data(file, member) for member in field])
