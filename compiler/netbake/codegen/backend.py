"""What a back end does, and the one place where a target chooses its own."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import BinaryIO, Literal, NamedTuple, Protocol, TypeAlias

from netbake.codegen.entry import Entry
from netbake.lowering.ir import Module
from netbake.target import Target
from netbake.te import dtypes
from netbake.te.dtypes import Array

# The user's C compiler with its flags, for the back ends that need one. Empty means $CC and $CFLAGS.
Command: TypeAlias = Sequence[str]
ByteOrder: TypeAlias = Literal["<", ">"]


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


class BackEnd(Protocol):
    """A package of `codegen`, named for a kind of target."""

    SUFFIX: str  # of its source files
    COMMENT: str  # starts a line that the source's compiler ignores

    def emit_module(self, module: Module, target: Target) -> str: ...

    def emit_entry(self, entry: Entry) -> str: ...

    def write_object(self, path: Path, source: Path, target: Target, cc: Command) -> None: ...

    def write_data_object(self, path: Path, blob: Blob, values: Iterable[Array], target: Target, cc: Command) -> None:
        """`values` has a flat array for each segment, and is read once."""

    def byte_order(self, target: Target, cc: Command) -> ByteOrder: ...


def back_end(target: Target) -> BackEnd:
    """Only the one that is asked for is loaded."""
    if target.kind == "c":
        from netbake.codegen import c

        return c
    from netbake.codegen import llvm

    return llvm


def write_segments(
    file: BinaryIO, start: int, segments: Sequence[Segment], values: Iterable[Array], order: ByteOrder
) -> None:
    """Floats go as integers, since converting one may change a NaN."""
    for segment, array in zip(segments, values, strict=True):
        file.seek(start + segment.offset)
        file.write(array.view(f"u{array.itemsize}").astype(f"{order}u{array.itemsize}", copy=False).data)


def compile_text(path: Path, stem: str, text: str, target: Target, cc: Command) -> None:
    """For source that is not kept. `stem` names its file, which the object may record."""
    source = path.with_name(stem + back_end(target).SUFFIX)
    try:
        source.write_bytes(text.encode())
        back_end(target).write_object(path, source, target, cc)
    finally:
        source.unlink(missing_ok=True)
