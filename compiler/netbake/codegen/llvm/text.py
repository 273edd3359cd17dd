"""The text of an LLVM module: its types, constants and declarations, and the instructions of its functions."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from netbake.target import Target, llvm
from netbake.te import dtypes
from netbake.te.expr import Lookup

# Without the widths LLVM halves 512-bit vectors on Intel; "no-builtins" keeps loops as loops.
_ATTRIBUTES = 'nounwind "no-builtins" "min-legal-vector-width"="512" "prefer-vector-width"="512"'
_LEAST_WINS = 8  # how a module flag merges


class Value(NamedTuple):
    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def quoted(text: str | bytes) -> str:
    data = text.encode() if isinstance(text, str) else text
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in data) + '"'


def vector_of(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def overload_for(dtype: str, lanes: int) -> str:
    """How the name of an intrinsic gives a type, as in "v8f32"."""
    element = f"{'f' if dtype in dtypes.FLOATS else 'i'}{8 * dtypes.size_of(dtype)}"
    return element if lanes == 1 else f"v{lanes}{element}"


class ModuleText:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.size_type = f"i{llvm.pointer_bits(target.machine)}"
        self.is_wasm = target.architecture.startswith("wasm")
        self.definitions: list[str] = []
        self._declarations: dict[str, str] = {}
        self._constants: dict[str, str] = {}
        self._tables: dict[tuple[bytes, str], Value] = {}

    def type_of(self, dtype: str, *, in_memory: bool = False) -> str:
        """16-bit floats are only ever moved, so they go as integers."""
        if dtype == dtypes.INDEX:
            return self.size_type
        if dtype == "bool" and not in_memory:
            return "i1"
        return {"float32": "float", "float64": "double"}.get(dtype, f"i{8 * dtypes.size_of(dtype)}")

    def number(self, value: float, dtype: str, *, in_memory: bool = False) -> Value:
        if dtype in dtypes.HALVES:
            text = str(np.asarray(value).astype(dtypes.to_numpy(dtype)).view(np.uint16))
        elif dtype in dtypes.FLOATS:
            text = "0x" + struct.pack(">d", value).hex().upper()
        else:
            text = str(int(value))
        return Value(self.type_of(dtype, in_memory=in_memory), text)

    def size(self, value: int) -> Value:
        return Value(self.size_type, str(value))

    def constant(self, value: Value) -> Value:
        """The address of read-only data that is private to the module."""
        return Value("ptr", self._constants.setdefault(str(value), f"@.data.{len(self._constants)}"))

    def table(self, lookup: Lookup) -> Value:
        if (key := (lookup.data, lookup.dtype)) not in self._tables:
            entries = [self.number(x, lookup.dtype, in_memory=True) for x in lookup.table.tolist()]
            array = Value(f"[{len(entries)} x {entries[0].type}]", f"[{', '.join(map(str, entries))}]")
            self._tables[key] = self.constant(array)
        return self._tables[key]

    def declare(self, symbol: str, declaration: str) -> None:
        self._declarations.setdefault(symbol, declaration)

    def __str__(self) -> str:
        effect = self.target.machine.effect
        flags = {f"!{n}": f'!{{i32 {_LEAST_WINS}, !"{name}", i32 1}}' for n, name in enumerate(effect.module_flags)}
        return "\n".join(
            [
                f'target datalayout = "{llvm.target_machine(self.target.machine).target_data}"',
                f'target triple = "{self.target.triple}"',
                *(f"{name} = private unnamed_addr constant {value}" for value, name in self._constants.items()),
                *self._declarations.values(),
                *self.definitions,
                f"attributes #0 = {{ {' '.join([_ATTRIBUTES, *effect.attributes])} }}",
                *([f"!llvm.module.flags = !{{{', '.join(flags)}}}"] if flags else []),
                *(f"{name} = {flag}" for name, flag in flags.items()),
                "",
            ]
        )


class FunctionText:
    def __init__(self, module: ModuleText) -> None:
        self.module = module
        self.block = "entry"
        self._prologue: list[str] = []
        self._lines: list[str] = []
        self._count = 0

    def fresh(self, hint: str) -> str:
        self._count += 1
        return f"{hint}{self._count}"

    def do(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    def let(self, result_type: str, instruction: str) -> Value:
        name = self.fresh("%v")
        self._lines.append(f"  {name} = {instruction}")
        return Value(result_type, name)

    def begin(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self.block = label

    def local(self, element: str, count: int = 1, alignment: int = 8) -> Value:
        """Stack memory. It is taken on entry, or a loop would take more on every turn."""
        name = self.fresh("%local")
        self._prologue.append(f"  {name} = alloca [{count} x {element}], align {alignment}")
        return Value("ptr", name)

    def offset(self, pointer: Value, element: str, count: Value) -> Value:
        return pointer if count.name == "0" else self.let("ptr", f"getelementptr {element}, {pointer}, {count}")

    def broadcast(self, scalar: Value, lanes: int) -> Value:
        wide = vector_of(scalar.type, lanes)
        first = self.let(wide, f"insertelement {wide} poison, {scalar}, i32 0")
        return self.let(wide, f"shufflevector {first}, {wide} poison, <{lanes} x i32> zeroinitializer")

    def shuffle(self, vector: Value, picks: Iterable[int | str], second: Value | None = None) -> Value:
        """Places past the first vector's last are in the `second`."""
        order, element = [f"i32 {pick}" for pick in picks], vector.type.split(" x ")[1][:-1]
        shuffle = (
            f"shufflevector {vector}, {second or f'{vector.type} poison'}, <{len(order)} x i32> <{', '.join(order)}>"
        )
        return self.let(vector_of(element, len(order)), shuffle)

    def in_pieces(self, vectors: Sequence[Value], lanes: int, width: int, emit: Callable[..., Value]) -> Value:
        """Applies an instruction that takes `width` lanes, as often as it needs. The last piece may be part empty."""
        result = Value(vectors[0].type, "poison")
        for start in range(0, lanes, width):
            part = emit(*(self.shuffle(x, [min(start + n, lanes - 1) for n in range(width)]) for x in vectors))
            spread = self.shuffle(part, [n % width for n in range(lanes)])
            result = self.shuffle(result, [n + lanes * (n >= start) for n in range(lanes)], spread)
        return result

    def call(self, result_type: str, symbol: str, args: Sequence[Value], flags: str = "") -> Value:
        """Calls a function of another object, or an intrinsic."""
        self.module.declare(symbol, f"declare {result_type} @{symbol}({', '.join(arg.type for arg in args)})")
        instruction = f"call {flags}{result_type} @{symbol}({', '.join(map(str, args))})"
        if result_type != "void":
            return self.let(result_type, instruction)
        self.do(instruction)
        return Value("void", "")

    def define(self, signature: str) -> None:
        lines = [f"\ndefine {signature} #0 {{", "entry:", *self._prologue, *self._lines, "}"]
        self.module.definitions.append("\n".join(lines))
