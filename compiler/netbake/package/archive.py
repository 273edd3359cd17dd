"""Writes static libraries. `ar` would need to know the target, and puts times and owners in what it writes."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

from netbake.errors import NetbakeError, blame
from netbake.files import replacing
from netbake.target.universal import Slice, slices_of, write_universal

_MAGIC = b"!<arch>\n"
_HEADER_BYTES = 60
_COFF_I386 = b"\x4c\x01"


def write_archive(path: Path, members: Mapping[Path, Sequence[str]]) -> None:
    """`members` has, for each object, the names in C of the symbols that it is to be linked for.

    Mach-O objects for several processors give a universal file, with an archive for each.
    """
    by_processor: dict[bytes, dict[Slice, Sequence[str]]] = {}
    for member, symbols in members.items():
        for part in slices_of(member):
            by_processor.setdefault(part.processor, {})[part] = symbols
    with replacing(path) as partial, blame(place=path.name):
        write_universal(partial, [*by_processor.values()], _write_thin, [*by_processor])


def _write_thin(path: Path, members: Mapping[Slice, Sequence[str]]) -> None:
    first = next(iter(members))
    prefix = "_" if first.processor or first.read(2) == _COFF_I386 else ""
    symbols = [(f"{prefix}{name}".encode() + b"\0", n) for n, names in enumerate(members.values()) for name in names]
    layout = _Apple if first.processor else _Gnu
    names, sizes = [member.path.name.encode() for member in members], [member.size for member in members]
    heads, tails = layout.heads(names, sizes), [b"\n" * (-size % layout.alignment) for size in sizes]

    start = len(layout.front(names, [(symbol, 0) for symbol, _ in symbols]))
    spans = (len(head) + size + len(tail) for head, size, tail in zip(heads, sizes, tails, strict=True))
    offsets = list(itertools.accumulate(spans, initial=start))
    if offsets[-2] >> 32 or max(sizes) >= 10**10:
        raise NetbakeError("it would be too large for an archive")
    with path.open("wb") as file:
        file.write(layout.front(names, [(symbol, offsets[number]) for symbol, number in symbols]))
        for member, head, tail in zip(members, heads, tails, strict=True):
            file.write(head)
            member.copy_to(file)
            file.write(tail)


class _Gnu:
    """For ELF, COFF and WebAssembly. The index is the member "/", and the names are in the member "//"."""

    alignment = 2

    @staticmethod
    def front(names: Sequence[bytes], index: Sequence[tuple[bytes, int]]) -> bytes:
        numbers = struct.pack(f">{len(index) + 1}I", len(index), *(offset for _, offset in index))
        table = _padded(numbers + b"".join(symbol for symbol, _ in index), 2, b"\0")
        listing = _padded(b"".join(name + b"/\n" for name in names), 2, b"\n")
        return _MAGIC + _header("/", len(table)) + table + _header("//", len(listing)) + listing

    @staticmethod
    def heads(names: Sequence[bytes], sizes: Sequence[int]) -> list[bytes]:
        starts = itertools.accumulate((len(name) + 2 for name in names), initial=0)
        return [_header(f"/{start}", size) for start, size in zip(starts, sizes, strict=False)]


class _Apple:
    """For Mach-O. A name stands before its member's content, which the linker wants at a multiple of 8 bytes."""

    alignment = 8

    @staticmethod
    def front(names: Sequence[bytes], index: Sequence[tuple[bytes, int]]) -> bytes:
        starts = itertools.accumulate((len(symbol) for symbol, _ in index), initial=0)
        pairs = b"".join(struct.pack("<II", start, offset) for start, (_, offset) in zip(starts, index, strict=False))
        text = _padded(b"".join(symbol for symbol, _ in index), 8, b"\0")
        table = struct.pack("<I", len(pairs)) + pairs + struct.pack("<I", len(text)) + text
        return _MAGIC + _Apple.heads([b"__.SYMDEF"], [len(table)])[0] + table

    @staticmethod
    def heads(names: Sequence[bytes], sizes: Sequence[int]) -> list[bytes]:
        padded = [name + bytes(-(_HEADER_BYTES + len(name)) % 8) for name in names]
        return [_header(f"#1/{len(n)}", len(n) + size + -size % 8) + n for n, size in zip(padded, sizes, strict=True)]


def _header(name: str, size: int) -> bytes:
    return f"{name:<16}{0:<12}{0:<6}{0:<6}{644:<8}{size:<10}`\n".encode()


def _padded(data: bytes, multiple: int, filler: bytes) -> bytes:
    return data + filler * (-len(data) % multiple)
