"""Emits reads and writes. LLVM would move a tail of 15 lanes in four pieces, where AVX-512 needs one and a mask."""

from __future__ import annotations

from collections.abc import Iterable

from netbake.codegen.llvm.text import FunctionText, Value, overload_for, vector_of
from netbake.te import dtypes
from netbake.te.tensor import Tensor

# A tail that LLVM can move in two pieces gains nothing from a mask.
MIN_PIECES = 3


class Memory:
    def __init__(self, code: FunctionText) -> None:
        self.code = code
        self.on_stack: set[Tensor] = set()  # LLVM keeps these in registers, unless a mask hides what touches them

    def load(self, tensor: Tensor, pointer: Value, lanes: int) -> Value:
        element, alignment = self._element(tensor), dtypes.size_of(tensor.dtype)
        if (whole := self._masked_width(tensor, lanes)) is None:
            return self.code.let(kind := vector_of(element, lanes), f"load {kind}, {pointer}, align {alignment}")
        kind = vector_of(element, whole)
        arguments = [pointer, Value("i32", str(alignment)), _mask(lanes, whole), Value(kind, "zeroinitializer")]
        return self._lanes(self.code.call(kind, _intrinsic("load", tensor, whole), arguments), element, range(lanes))

    def store(self, tensor: Tensor, pointer: Value, value: Value, lanes: int) -> None:
        alignment = dtypes.size_of(tensor.dtype)
        if (whole := self._masked_width(tensor, lanes)) is None:
            self.code.do(f"store {value}, {pointer}, align {alignment}")
            return
        padded = self._lanes(value, self._element(tensor), [*range(lanes), *["poison"] * (whole - lanes)])
        arguments = [padded, pointer, Value("i32", str(alignment)), _mask(lanes, whole)]
        self.code.call("void", _intrinsic("store", tensor, whole), arguments)

    def _element(self, tensor: Tensor) -> str:
        return self.code.module.type_of(tensor.dtype, in_memory=True)

    def _masked_width(self, tensor: Tensor, lanes: int) -> int | None:
        has_masks = "avx512" in self.code.module.target.implied_keys and dtypes.size_of(tensor.dtype) >= 4
        is_worth = has_masks and lanes.bit_count() >= MIN_PIECES and tensor not in self.on_stack
        return 1 << lanes.bit_length() if is_worth else None

    def _lanes(self, vector: Value, element: str, picks: Iterable[int | str]) -> Value:
        order = [f"i32 {pick}" for pick in picks]
        shuffle = f"shufflevector {vector}, {vector.type} poison, <{len(order)} x i32> <{', '.join(order)}>"
        return self.code.let(vector_of(element, len(order)), shuffle)


def _mask(lanes: int, whole: int) -> Value:
    return Value(vector_of("i1", whole), f"<{', '.join(f'i1 {int(lane < lanes)}' for lane in range(whole))}>")


def _intrinsic(name: str, tensor: Tensor, lanes: int) -> str:
    return f"llvm.masked.{name}.{overload_for(tensor.dtype, lanes)}.p0"
