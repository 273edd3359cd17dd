"""Makes the shell of a large object from two small ones. LLVM would hold the large one in memory three times over.

ELF, Mach-O and COFF give sizes and offsets as integers of fixed width. Each page of data adds the same to each of
those, and so to the whole header, read as one long integer.
"""

from __future__ import annotations

import zlib
from collections.abc import Callable

from netbake.codegen.data import MARKER, ByteOrder, Shell

# Whole pages leave everything after them as aligned as it was.
_PAGE_BYTES = 4096


def grown_shell(blank: Callable[[int], bytes], size: int, object_format: str, order: ByteOrder) -> Shell:
    """`blank` gives the object whose one array has that many bytes: the marker, and then zeros."""

    def shell_of(length: int) -> Shell:
        image = blank(length)
        head, tail = Shell.around(image, [image.index(MARKER)], length, order).pieces
        return Shell((head, _without_checksum(tail, length) if object_format == "COFF" else tail), order)

    pages = size // _PAGE_BYTES - 1
    if pages < 2 or object_format not in ("ELF", "Mach-O", "COFF"):
        return shell_of(size)
    least = size - pages * _PAGE_BYTES
    pairs = zip(shell_of(least).pieces, shell_of(least + _PAGE_BYTES).pieces, strict=True)
    return Shell(tuple(_extrapolated(first, second, pages, order) for first, second in pairs), order)


def _extrapolated(first: bytes, second: bytes, steps: int, order: ByteOrder) -> bytes:
    assert len(first) == len(second)
    start, following = (int.from_bytes(piece, "big" if order == ">" else "little") for piece in (first, second))
    return (start + steps * (following - start)).to_bytes(len(first), "big" if order == ">" else "little")


def _without_checksum(tail: bytes, length: int) -> bytes:
    """COFF's symbol table has a CRC of each section, which only merging reads. That of the zeros would be wrong."""
    ones = 0xFFFFFFFF
    checksum = zlib.crc32(MARKER.ljust(length, b"\0"), ones) ^ ones
    return tail.replace(checksum.to_bytes(4, "little"), bytes(4), 1)
