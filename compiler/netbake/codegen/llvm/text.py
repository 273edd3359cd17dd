"""The text of an LLVM module: its types, constants and declarations."""

from __future__ import annotations

import functools
import struct
from typing import NamedTuple

import numpy as np

from netbake.target import Target, llvm
from netbake.te import dtypes
from netbake.te.expr import Lookup

# Without the widths LLVM halves 512-bit vectors on Intel; "no-builtins" keeps loops as loops.
_ATTRIBUTES = 'nounwind "no-builtins" "min-legal-vector-width"="512" "prefer-vector-width"="512"'
_LEAST_WINS = 8  # how a module flag merges
_TYPES = {dtype: "i" + dtype.rpartition("t")[2] for dtype in (*dtypes.INTEGERS, *dtypes.HALVES)}
_TYPES |= {"bool": "i8", "float32": "float", "float64": "double"}


class Value(NamedTuple):
    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


def quoted(text: str | bytes) -> str:
    data = text.encode() if isinstance(text, str) else text
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\%' else f"\\{b:02X}" for b in data) + '"'


def vector_of(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


@functools.cache
def overload_for(dtype: str, lanes: int) -> str:
    """How the name of an intrinsic gives a type, as in "v8f32"."""
    element = f"{'f' if dtype in dtypes.FLOATS else 'i'}{8 * dtypes.size_of(dtype)}"
    return element if lanes == 1 else f"v{lanes}{element}"


class ModuleText:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.size_type = f"i{llvm.pointer_bits(target.machine)}"
        self.is_wasm = target.architecture.startswith("wasm")
        self._types = {**_TYPES, dtypes.INDEX: self.size_type}
        self.definitions: list[str] = []
        self._declarations: dict[str, str] = {}
        self._constants: dict[str, str] = {}
        self._tables: dict[tuple[bytes, str], Value] = {}

    def type_of(self, dtype: str, *, in_memory: bool = False) -> str:
        """16-bit floats are only ever moved, so they go as integers."""
        return "i1" if dtype == "bool" and not in_memory else self._types[dtype]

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
