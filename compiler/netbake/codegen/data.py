"""Read-only data, as back ends are given it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import BinaryIO, Literal, NamedTuple, TypeAlias

from netbake.te import dtypes
from netbake.te.dtypes import Array

ByteOrder: TypeAlias = Literal["<", ">"]

# Compilers are slow with large constants, so a back end compiles only zeros behind this, and then writes over them.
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


def write_segments(
    file: BinaryIO, start: int, segments: Sequence[Segment], values: Iterable[Array], order: ByteOrder
) -> None:
    """Floats go as integers, since converting one may change a NaN."""
    for segment, array in zip(segments, values, strict=True):
        file.seek(start + segment.offset)
        file.write(array.view(f"u{array.itemsize}").astype(f"{order}u{array.itemsize}", copy=False).data)
