"""The text of a C file: its types, constants and declarations, and the statements of its functions."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from netbake.codegen.names import C_TYPES, c_names
from netbake.te import dtypes
from netbake.te.expr import Lookup

_PREAMBLE = """\
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__) && !defined(_WIN32)
#define NETBAKE_HIDDEN __attribute__((visibility("hidden")))
#else
#define NETBAKE_HIDDEN
#endif
#ifdef _MSC_VER
#define NETBAKE_RESTRICT __restrict
#else
#define NETBAKE_RESTRICT restrict
#endif
"""


class Value(NamedTuple):
    """C text that can be an operand as it is. That of a vector is the name of a variable."""

    text: str
    dtype: str = dtypes.INDEX
    lanes: int = 1

    def __str__(self) -> str:
        return self.text


def type_of(dtype: str, *, in_memory: bool = False) -> str:
    """A bool in memory is read as a byte, since the caller's may hold any value."""
    if dtype == dtypes.INDEX:
        return "ptrdiff_t"
    return "uint8_t" if dtype == "bool" and in_memory else C_TYPES[dtype]


def string(text: str) -> str:
    """A literal of the UTF-8 bytes, with no trigraphs."""
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in text.encode()) + '"'


class FileText:
    def __init__(self) -> None:
        self.definitions: list[str] = []
        self._declarations: dict[str, None] = {}
        self._constants: dict[tuple[str, str], str] = {}
        self._tables: dict[tuple[bytes, str], str] = {}

    def declare(self, text: str) -> None:
        self._declarations[text] = None

    def number(self, value: float, dtype: str) -> str:
        if dtype in dtypes.HALVES:
            return f"{np.asarray(value).astype(dtypes.to_numpy(dtype)).view(np.uint16).item():#x}u"
        if dtype in dtypes.FLOATS:
            text = "-" * (math.copysign(1, value) < 0) + self._magnitude(abs(value), dtype)
        elif dtype == "bool":
            text = "true" if value else "false"
        elif value == -(2**63):
            text = "INT64_MIN"  # C has no negative literals, and its magnitude is too large
        else:
            text = f"{value}{'u' * (dtype in dtypes.UNSIGNED)}"
        return f"({text})" if text.startswith("-") else text

    def constant(self, element: str, entries: Iterable[str]) -> str:
        """The name of a read-only array that is private to the file."""
        return self._constants.setdefault((element, ", ".join(entries)), f"table{len(self._constants)}")

    def table(self, lookup: Lookup) -> str:
        if (key := (lookup.data, lookup.dtype)) not in self._tables:
            entries = (self.number(x, lookup.dtype) for x in lookup.table.tolist())
            self._tables[key] = self.constant(type_of(lookup.dtype), entries)
        return self._tables[key]

    def macro(self, name: str, params: str, forms: Sequence[tuple[str, str]], otherwise: str) -> str:
        """Defines it as the first of the forms whose condition holds for the preprocessor."""
        head = f"#define {(name := f'NETBAKE_{name.upper()}')}({params})"
        choices = "".join(f"#{'elif' if n else 'if'} {test}\n{head} {text}\n" for n, (test, text) in enumerate(forms))
        self.declare(f"{choices}#else\n{head} {otherwise}\n#endif" if forms else f"{head} {otherwise}")
        return name

    def _magnitude(self, value: float, dtype: str) -> str:
        if not math.isfinite(value):
            self.declare("#include <math.h>")
            return f"({type_of(dtype)}){'NAN' if math.isnan(value) else 'INFINITY'}"
        # Only hexadecimal is sure to be read exactly.
        text = repr(value) if value < 2**24 and value.is_integer() else re.sub(r"\.?0*p", "p", value.hex())
        return text + "f" * (dtype == "float32")

    def __str__(self) -> str:
        tables = [f"static const {kind} {name}[] = {{{entries}}};" for (kind, entries), name in self._constants.items()]
        return "\n".join([_PREAMBLE, *self._declarations, *tables, *self.definitions, ""])


class FunctionText:
    def __init__(self, file: FileText) -> None:
        self.file = file
        self._lines: list[str] = []
        self._depth, self._count = 1, 0

    def fresh(self, hint: str = "") -> str:
        """The number keeps users' names apart from each other, and from those of the C library."""
        self._count += 1
        return f"{c_names([hint.lower()])[0]}_{self._count}" if hint else f"v{self._count}"

    def do(self, statement: str) -> None:
        self._lines.append(f"{'  ' * self._depth}{statement}")

    def let(self, dtype: str, text: str) -> Value:
        """Each result gets a variable, which also rounds away any excess precision."""
        self.do(f"{type_of(dtype)} {(name := self.fresh())} = {text};")
        return Value(name, dtype)

    @contextlib.contextmanager
    def block(self, head: str = "") -> Iterator[None]:
        self.do(f"{head} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.do("}")

    @contextlib.contextmanager
    def declaring(self, *names: str) -> Iterator[None]:
        """Marks as unused, for the sake of warnings, those of the names that the statements inside never read."""
        start = len(self._lines)
        yield
        reads = " ".join(re.sub(r"^\s*\w+(\[| = )", "", line) for line in self._lines[start:])
        words = set(re.findall(r"\w+", reads))
        self._lines[start:start] = [f"{'  ' * self._depth}(void){name};" for name in names if name not in words]

    def define(self, signature: str) -> None:
        self.file.definitions.append("\n".join([f"\n{signature} {{", *self._lines, "}"]))
