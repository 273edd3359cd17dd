"""Read-only data, as back ends are given it."""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, TypeAlias

from netbake.te import dtypes
from netbake.te.dtypes import Array

ByteOrder: TypeAlias = Literal["<", ">"]

# Compilers are slow with large constants, so a back end compiles only zeros behind this, and cuts them out.
MARKER = b"\x01netbake params\x02"


class Segment(NamedTuple):
    offset: int
    dtype: str
    size: int  # in elements

    @property
    def end(self) -> int:
        return self.offset + self.size * dtypes.size_of(self.dtype)


class Blob(NamedTuple):
    """Read-only data under one symbol, with zeros between its segments."""

    symbol: str
    segments: tuple[Segment, ...]
    alignment: int
    section: str | None

    @property
    def size(self) -> int:
        return self.segments[-1].end if self.segments else 0


class Shell(NamedTuple):
    """An object without its blob, which goes between each two `pieces`. Only a universal object has over two."""

    pieces: tuple[bytes, ...]
    order: ByteOrder

    @staticmethod
    def around(image: bytes | mmap.mmap, places: Sequence[int], size: int, order: ByteOrder) -> Shell:
        """`image` has the marker at each of `places`, in a blob of `size` bytes that may be shorter than that."""
        starts = (place + max(size, len(MARKER)) for place in places)
        later = (image[start:end] for start, end in zip(starts, [*places[1:], None], strict=True))
        return Shell((image[: places[0]], *(bytes(max(len(MARKER) - size, 0)) + piece for piece in later)), order)

    def fill(self, path: Path, segments: Sequence[Segment], values: Callable[[], Iterable[Array]]) -> None:
        """`values` gives a flat array for each segment."""
        with path.open("wb") as file:
            file.write(self.pieces[0])
            for piece in self.pieces[1:]:
                write_segments(file, start := file.tell(), segments, values(), self.order)
                file.seek(start + (segments[-1].end if segments else 0))
                file.write(piece)


def write_segments(
    file: BinaryIO, start: int, segments: Sequence[Segment], values: Iterable[Array], order: ByteOrder
) -> None:
    """Floats go as integers, since converting one may change a NaN."""
    for segment, array in zip(segments, values, strict=True):
        file.seek(start + segment.offset)
        file.write(array.view(f"u{array.itemsize}").astype(f"{order}u{array.itemsize}", copy=False).data)
