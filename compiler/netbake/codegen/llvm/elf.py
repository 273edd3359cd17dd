"""Makes room in an ELF object, whose one array LLVM would otherwise hold in memory several times over."""

from __future__ import annotations

import struct
from typing import NamedTuple

MAGIC = b"\x7fELF"
# A gap of whole pages leaves everything after it as aligned as it was.
PAGE_BYTES = 4096
_SYMBOL_TABLE = 2


class _Class(NamedTuple):
    """Where the fields are in 32-bit or 64-bit files. Offsets and sizes are of the type `word`."""

    word: str
    e_shoff: int
    e_shentsize: int
    sh_offset: int
    sh_size: int
    symbol_bytes: int
    st_size: int


_CLASSES = {1: _Class("I", 32, 46, 16, 20, 16, 8), 2: _Class("Q", 40, 58, 24, 32, 24, 16)}


def with_gap(image: bytes, position: int, gap: int) -> bytes:
    """The object as it must read once `gap` bytes are put in at `position`, which is within its only sized symbol."""
    layout, order, result = _CLASSES[image[4]], "<" if image[5] == 1 else ">", bytearray(image)

    def read(at: int, kind: str = layout.word) -> int:
        return int(struct.unpack_from(order + kind, image, at)[0])

    def grow(at: int) -> None:
        struct.pack_into(order + layout.word, result, at, read(at) + gap)

    table, entry_bytes, count = read(layout.e_shoff), read(layout.e_shentsize, "H"), read(layout.e_shentsize + 2, "H")
    assert table > position
    grow(layout.e_shoff)
    for section in range(table, table + count * entry_bytes, entry_bytes):
        start, size = read(section + layout.sh_offset), read(section + layout.sh_size)
        if start > position:
            grow(section + layout.sh_offset)
        elif start + size > position:
            grow(section + layout.sh_size)
        if read(section + 4, "I") == _SYMBOL_TABLE:
            [field] = (at for at in range(start + layout.st_size, start + size, layout.symbol_bytes) if read(at))
            grow(field)
    return bytes(result)
