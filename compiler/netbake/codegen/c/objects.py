"""Turns C into object files, with the user's compiler."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

from netbake.codegen.c.text import FileText, string, type_of
from netbake.codegen.data import Blob, ByteOrder
from netbake.target import Target
from netbake.target.toolchain import Toolchain
from netbake.te import dtypes
from netbake.te.dtypes import Array

# These follow the user's flags: formulas such as exp's rely on each operation being rounded as it is written.
_EXACT = ("-fno-fast-math", "-ffp-contract=off", "-fno-math-errno")
_NUMBERS_IN_A_LINE = 16


def write_object(path: Path, source: Path, target: Target, cc: Sequence[str]) -> None:
    Toolchain(cc).compile(source, path, *_EXACT)


def byte_order(target: Target, cc: Sequence[str]) -> ByteOrder:
    return ">" if Toolchain(cc).macros.get("__BYTE_ORDER__") == "__ORDER_BIG_ENDIAN__" else "<"


def write_data_object(path: Path, blob: Blob, values: Iterable[Array], target: Target, cc: Sequence[str]) -> None:
    """Each element is written as an unsigned integer of its width, which keeps every bit in either byte order."""
    source = path.with_name(f"{blob.symbol}.c")
    try:
        with source.open("w", encoding="ascii") as file:
            file.write(_data_head(blob))
            for number, array in enumerate(values):
                _write_bits(file, f"p{number}", array)
            file.write("};\n" if any(segment.size for segment in blob.segments) else "0};\n")
        write_object(path, source, target, cc)
    finally:
        source.unlink(missing_ok=True)


def _data_head(blob: Blob) -> str:
    members, end = [], 0
    for number, segment in enumerate(blob.segments):
        if segment.offset > end:
            members.append(f"  uint8_t gap{number}[{segment.offset - end}];")
        if segment.size:
            bits, element = f"uint{8 * dtypes.size_of(segment.dtype)}_t", type_of(segment.dtype, in_memory=True)
            members.append(f"  union {{ {bits} bits[{segment.size}]; {element} values[{segment.size}]; }} p{number};")
        end = segment.end
    lines = [str(FileText()), f"struct {blob.symbol} {{", *(members or ["  uint8_t unused;"]), "};"]
    lines += ["#ifdef __GNUC__", f"__attribute__((aligned({blob.alignment})))", "#endif"]
    lines += [f"__attribute__((section({string(blob.section)})))"] if blob.section else []
    return "\n".join([*lines, f"NETBAKE_HIDDEN const struct {blob.symbol} {blob.symbol} = {{\n"])


def _write_bits(file: TextIO, member: str, tensor: Array) -> None:
    if not tensor.size:
        return
    bits = tensor.view(f"u{tensor.itemsize}")
    file.write(f"  .{member} = {{{{\n")
    for start in range(0, bits.size, _NUMBERS_IN_A_LINE):
        file.write(",".join(map(hex, bits[start : start + _NUMBERS_IN_A_LINE].tolist())) + ",\n")
    file.write("  }},\n")
