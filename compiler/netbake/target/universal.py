"""Apple's universal files, which hold an object or an archive for each architecture."""

from __future__ import annotations

import struct
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

from netbake.errors import NetbakeError

T = TypeVar("T")

_MAGIC, _MACH_O = b"\xca\xfe\xba\xbe", (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe")
_ENTRY = struct.Struct(">8sIII")  # the processor, offset, size and power of two of the alignment
_ALIGNMENT_POWER = 3
_CHUNK_BYTES = 1 << 20


class Slice(NamedTuple):
    """Part of a file. `processor` is Mach-O's type and subtype, big-endian, and is empty for other formats."""

    path: Path
    processor: bytes
    offset: int
    size: int

    def copy_to(self, output: BinaryIO) -> None:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for left in range(self.size, 0, -_CHUNK_BYTES):
                output.write(file.read(min(left, _CHUNK_BYTES)))

    def read(self, size: int | None = None) -> bytes:
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.size if size is None else size)


def slices_of(path: Path) -> list[Slice]:
    """Any object that is not universal is one slice."""
    with path.open("rb") as file:
        head = file.read(8)
        if head.startswith(_MAGIC):
            table = file.read(_ENTRY.size * int.from_bytes(head[4:], "big"))
            return [Slice(path, *entry[:3]) for entry in _ENTRY.iter_unpack(table)]
        processor = head[:3:-1] + file.read(4)[::-1] if head.startswith(_MACH_O) else b""
    return [Slice(path, processor, 0, path.stat().st_size)]


def write_universal(
    path: Path, parts: Sequence[T], write: Callable[[Path, T], object], processors: Sequence[bytes] = ()
) -> None:
    """Calls `write` for each part, and joins the files if there are several. Only archives need `processors`."""
    if len(parts) == 1:
        write(path, parts[0])
        return
    with tempfile.TemporaryDirectory(prefix="netbake-") as folder:
        slices = []
        for number, part in enumerate(parts):
            write(thin := Path(folder, str(number)), part)
            slices += slices_of(thin)
        if sum(part.size for part in slices) >> 32:
            raise NetbakeError("a universal file cannot pass 4 GiB", hint='Use params="external".')
        _join(path, slices, processors or [part.processor for part in slices])


def _join(path: Path, slices: Sequence[Slice], processors: Sequence[bytes]) -> None:
    table = _MAGIC + len(slices).to_bytes(4, "big")
    with path.open("wb") as file:
        file.seek(len(table) + _ENTRY.size * len(slices))
        for part, processor in zip(slices, processors, strict=True):
            file.write(bytes(-file.tell() % (1 << _ALIGNMENT_POWER)))
            table += _ENTRY.pack(processor, file.tell(), part.size, _ALIGNMENT_POWER)
            part.copy_to(file)
        file.seek(0)
        file.write(table)
