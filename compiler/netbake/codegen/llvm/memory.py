"""Emits reads and writes. One that is masked moves part of a vector whose length is the next power of two."""

from __future__ import annotations

from netbake.codegen.llvm.function import FunctionText
from netbake.codegen.llvm.text import Value, overload_for, vector_of
from netbake.te import dtypes


def load(code: FunctionText, dtype: str, pointer: Value, lanes: int, is_masked: bool, state: str) -> Value:
    """`state` names the contents of the memory, so that a read is shared and moved only while those last."""
    element, alignment = code.module.type_of(dtype, in_memory=True), dtypes.size_of(dtype)
    if not is_masked:
        kind = vector_of(element, lanes)
        return code.let(kind, f"load {kind}, {pointer}, align {alignment} ; {state}", may_trap=True)
    kind = vector_of(element, whole := 1 << lanes.bit_length())
    arguments = [pointer, Value("i32", str(alignment)), _mask(lanes, whole), Value(kind, "zeroinitializer")]
    call = code.declared_call(kind, f"llvm.masked.load.{overload_for(dtype, whole)}.p0", arguments)
    return code.shuffle(code.let(kind, f"{call} ; {state}", may_trap=True), range(lanes))


def store(code: FunctionText, dtype: str, pointer: Value, value: Value, lanes: int, is_masked: bool) -> None:
    alignment, whole = dtypes.size_of(dtype), 1 << lanes.bit_length()
    if not is_masked:
        code.do(f"store {value}, {pointer}, align {alignment}")
        return
    padded = code.shuffle(value, [*range(lanes), *["poison"] * (whole - lanes)])
    arguments = [padded, pointer, Value("i32", str(alignment)), _mask(lanes, whole)]
    code.call("void", f"llvm.masked.store.{overload_for(dtype, whole)}.p0", arguments)


def _mask(lanes: int, whole: int) -> Value:
    return Value(vector_of("i1", whole), f"<{', '.join(f'i1 {int(lane < lanes)}' for lane in range(whole))}>")
