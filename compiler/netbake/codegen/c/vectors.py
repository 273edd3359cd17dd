"""Vectors in C. Each operation is a macro: on vector types if the compiler has them, or else a loop over a struct.

A vector of bools is a mask, with an int32 of 0 or -1 in each lane.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from netbake.codegen.c.text import FunctionText, Value, type_of
from netbake.te import dtypes

REGISTER_BYTES = (16, 32, 64)
HAS_VECTORS = "NETBAKE_VECTORS"

# GCC has had __has_builtin since version 10, and Clang for longer.
_SUPPORT = """\
#ifdef __has_builtin
#define NETBAKE_HAS(builtin) __has_builtin(builtin)
#else
#define NETBAKE_HAS(builtin) 0
#endif
#ifndef NETBAKE_VECTORS
#if NETBAKE_HAS(__builtin_convertvector)
#define NETBAKE_VECTORS 1
#else
#define NETBAKE_VECTORS 0
#endif
#endif
#if NETBAKE_VECTORS
#define NETBAKE_VECTOR(name, element, lanes) \\
  typedef element name __attribute__((vector_size(lanes * sizeof(element)))); \\
  typedef struct __attribute__((packed, may_alias, aligned(sizeof(element)))) { name whole; } name##_in_memory
#define NETBAKE_LANE(vector, lane) vector[lane]
#define NETBAKE_STACK(...) {__VA_ARGS__}
#else
#define NETBAKE_VECTOR(name, element, lanes) typedef struct { element members[lanes]; } name
#define NETBAKE_LANE(vector, lane) vector.members[lane]
#define NETBAKE_STACK(...) {{__VA_ARGS__}}
#endif"""
# GCC's builtins are declared with a plain char, which is neither int8_t nor uint8_t.
_ELEMENTS = {"bool": "int32_t", "char": "char"}
_OPERANDS = "abc"


class Form(NamedTuple):
    """A way to compute a whole vector from `a`, `b` and `c`, where the preprocessor finds `condition` true."""

    text: str
    condition: str = ""
    is_statement: bool = False  # it assigns to `r`


def lane_bytes(dtype: str) -> int:
    return 4 if dtype == "bool" else dtypes.size_of(dtype)


class Vectors:
    def __init__(self, code: FunctionText) -> None:
        self.code, self.file = code, code.file
        self.known: dict[object, Value] = {}  # the results in scope, by their operations and operands

    def type(self, dtype: str, lanes: int) -> str:
        if lanes == 1:
            return type_of(dtype)
        self.file.declare(_SUPPORT)
        name = f"netbake_{dtype}x{lanes}"
        self.file.declare(f"NETBAKE_VECTOR({name}, {_ELEMENTS.get(dtype) or type_of(dtype)}, {lanes});")
        return name

    def variable(self, dtype: str, lanes: int, start: str = "") -> Value:
        """It starts as zeros by default. None is ever read, but a compiler cannot always see that, and would warn."""
        start = start or ("NETBAKE_STACK(0)" if lanes > 1 else "0")
        self.code.do(f"{self.type(dtype, lanes)} {(name := self.code.fresh())} = {start};")
        return Value(name, dtype, lanes)

    def lane(self, vector: Value, number: int | str) -> str:
        member = f"NETBAKE_LANE({vector}, {number})" if vector.lanes > 1 else vector.text
        return f"({member} != 0)" if vector.dtype == "bool" else member

    def operands(self, args: Sequence[Value], number: str = "lane") -> list[str]:
        """A lane of each, as a macro's definition names it."""
        return [self.lane(arg._replace(text=name), number) for name, arg in zip(_OPERANDS, args, strict=False)]

    def stack(self, scalars: Sequence[Value]) -> Value:
        if (key := tuple(scalars)) not in self.known:
            members = ", ".join(_as_lane(x.text, x.dtype) for x in scalars)
            self.known[key] = self.variable(scalars[0].dtype, len(scalars), f"NETBAKE_STACK({members})")
        return self.known[key]

    def load(self, pointer: str, dtype: str, lanes: int) -> Value:
        whole = Form(f"((const {self.type(dtype, lanes)}_in_memory *)(const void *)(a))->whole")
        macro = self._define(f"load_{dtype}x{lanes}", 1, dtype, lanes, [] if dtype == "bool" else [whole], "(a)[lane]")
        return self._call(macro, [pointer], dtype, lanes)

    def store(self, pointer: str, value: Value) -> None:
        whole = HAS_VECTORS, f"(({self.type(value.dtype, value.lanes)}_in_memory *)(void *)(p))->whole = a"
        each = f"{_for_each(value.lanes)} (p)[lane] = {self.operands([value])[0]}"
        macro = self.file.macro(
            f"store_{value.dtype}x{value.lanes}", "p, a", [] if value.dtype == "bool" else [whole], each
        )
        self.code.do(f"{macro}({pointer}, {value});")

    def apply(
        self, name: str, args: Sequence[Value], dtype: str, lanes: int, forms: Sequence[Form], each: str
    ) -> Value:
        """The first of the `forms` that the compiler has computes the result, or else `each` does for each `lane`."""
        name = f"{name}_{args[-1].dtype}x{args[-1].lanes}"
        if (key := (name, *args)) not in self.known:
            macro = self._define(name, len(args), dtype, lanes, forms, each)
            self.known[key] = self._call(macro, [*map(str, args)], dtype, lanes)
        return self.known[key]

    def _define(self, name: str, count: int, dtype: str, lanes: int, forms: Sequence[Form], each: str) -> str:
        kind = self.type(dtype, lanes)
        choices = [
            (
                " && ".join(filter(None, [HAS_VECTORS, condition])),
                f"{kind} r; {text}" if is_statement else f"{kind} r = ({kind})({text})",
            )
            for text, condition, is_statement in forms
        ]
        loop = f"{kind} r = NETBAKE_STACK(0); {_for_each(lanes)} NETBAKE_LANE(r, lane) = {_as_lane(each, dtype)}"
        return self.file.macro(name, ", ".join(["r", *_OPERANDS[:count]]), choices, loop)

    def _call(self, macro: str, args: Sequence[str], dtype: str, lanes: int) -> Value:
        self.code.do(f"{macro}({(name := self.code.fresh())}, {', '.join(args)});")
        return Value(name, dtype, lanes)


def _for_each(lanes: int) -> str:
    return f"for (int lane = 0; lane < {lanes}; lane++)"


def _as_lane(text: str, dtype: str) -> str:
    return f"-(int32_t)(bool)({text})" if dtype == "bool" else text
