"""What a back end does, and the one place where a target chooses its own."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from netbake.codegen.data import Blob, ByteOrder, Shell
from netbake.codegen.entry import Entry
from netbake.codegen.names import SUFFIXES
from netbake.lowering.ir import Module
from netbake.target import Target


class BackEnd(Protocol):
    """A package of `codegen`, named for a kind of target."""

    COMMENT: str  # starts a line that the source's compiler ignores

    def emit_module(self, module: Module, target: Target) -> str: ...

    def emit_entry(self, entry: Entry) -> str: ...

    def write_object(self, path: Path, source: Path, target: Target, cc: Sequence[str]) -> None: ...

    def data_shell(self, blob: Blob, target: Target, cc: Sequence[str], scratch: Path) -> Shell:
        """It may write a file at `scratch`."""

    def byte_order(self, target: Target, cc: Sequence[str]) -> ByteOrder: ...


def back_end(target: Target) -> BackEnd:
    """Only the one that is asked for is loaded."""
    if target.kind == "c":
        from netbake.codegen import c

        return c
    from netbake.codegen import llvm

    return llvm


def compile_text(path: Path, stem: str, text: str, target: Target, cc: Sequence[str]) -> None:
    """For source that is not kept. `stem` names its file, which the object may record."""
    source = path.with_name(stem + SUFFIXES[target.kind])
    try:
        source.write_bytes(text.encode())
        back_end(target).write_object(path, source, target, cc)
    finally:
        source.unlink(missing_ok=True)
