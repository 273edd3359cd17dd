"""Turns C into object files, with the user's compiler."""

from __future__ import annotations

import functools
import os
import shlex
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TextIO

from netbake.codegen.backend import Blob, ByteOrder, Command
from netbake.codegen.c.text import FileText, string, type_of
from netbake.errors import NetbakeError
from netbake.runtime_files import runtime_folder
from netbake.target import Target
from netbake.target.probe import environment_cc
from netbake.te import dtypes
from netbake.te.dtypes import Array

# These follow the user's flags: formulas such as exp's rely on each operation being rounded as it is written.
_EXACT = ("-fno-fast-math", "-ffp-contract=off", "-fno-math-errno")
_NUMBERS_IN_A_LINE = 16


def write_object(path: Path, source: Path, target: Target, cc: Command) -> None:
    command, macros = _command(cc), _macros(_command(cc))
    level = [] if any(word.startswith("-O") for word in command) else ["-O2"]
    # Without an operating system there is no loader, but a linker that can drop the tables which nothing reads.
    placing = "-fPIC" if "__unix__" in macros or "__APPLE__" in macros else "-fdata-sections"
    include = f"-I{runtime_folder() / 'include'}"
    _run([*command, *level, placing, *_EXACT, include, "-c", "-o", str(path), str(source)])


def byte_order(target: Target, cc: Command) -> ByteOrder:
    return ">" if _macros(_command(cc)).get("__BYTE_ORDER__") == "__ORDER_BIG_ENDIAN__" else "<"


def write_data_object(path: Path, blob: Blob, values: Iterable[Array], target: Target, cc: Command) -> None:
    """Each element is written as an unsigned integer of its width, which keeps every bit in either byte order."""
    source = path.with_name(f"{blob.symbol}.c")
    try:
        with source.open("w", encoding="ascii") as file:
            file.write(_data_head(blob))
            for number, array in enumerate(values):
                _write_bits(file, f"p{number}", array)
            file.write("};\n" if any(piece.size for piece in blob.pieces) else "0};\n")
        write_object(path, source, target, cc)
    finally:
        source.unlink(missing_ok=True)


def _data_head(blob: Blob) -> str:
    members, end = [], 0
    for number, piece in enumerate(blob.pieces):
        if piece.offset > end:
            members.append(f"  uint8_t gap{number}[{piece.offset - end}];")
        if piece.size:
            bits, element = f"uint{8 * dtypes.size_of(piece.dtype)}_t", type_of(piece.dtype, in_memory=True)
            members.append(f"  union {{ {bits} bits[{piece.size}]; {element} values[{piece.size}]; }} p{number};")
        end = piece.end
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


def _command(cc: Command) -> tuple[str, ...]:
    return tuple(cc or environment_cc())


@functools.cache
def _macros(command: tuple[str, ...]) -> dict[str, str]:
    """What the compiler predefines."""
    lines = (line.split(maxsplit=2) for line in _run([*command, "-w", "-dM", "-E", "-x", "c", os.devnull]).splitlines())
    return {words[1]: words[-1] for words in lines if len(words) > 1}


def _run(command: Sequence[str]) -> str:
    try:
        return subprocess.run(command, check=True, capture_output=True, text=True, errors="replace").stdout
    except OSError as error:
        hint = "Targets of the kind `c` need one: install it, or name it in CC."
        raise NetbakeError(f'cannot run the C compiler "{command[0]}": {error.strerror}', hint=hint) from None
    except subprocess.CalledProcessError as error:
        raise NetbakeError(f"the C compiler failed: {shlex.join(command)}", hint=error.stderr) from None
