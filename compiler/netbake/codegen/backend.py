"""What a back end does, and the one place where a target chooses its own."""

from __future__ import annotations

import importlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, Protocol, TypeAlias, cast

from netbake.graph.plan import Plan
from netbake.lowering.ir import Module
from netbake.target import Target
from netbake.te.dtypes import Array

# The user's C compiler with its flags, for the back ends that need one. Empty means $CC and $CFLAGS.
Command: TypeAlias = Sequence[str]
ByteOrder: TypeAlias = Literal["<", ">"]


class BackEnd(Protocol):
    """A package of `codegen`, named for a kind of target."""

    SUFFIX: str  # of its source files
    COMMENT: str  # starts a line that the source's compiler ignores

    def spell_module(self, module: Module, target: Target) -> str: ...

    def spell_entry(self, plan: Plan) -> str: ...

    def write_object(self, path: Path, source: Path, target: Target, cc: Command) -> None: ...

    def write_params_object(self, path: Path, plan: Plan, values: Iterable[Array], cc: Command) -> None:
        """`values` has each of the plan's parameters as it is stored."""

    def byte_order(self, target: Target, cc: Command) -> ByteOrder: ...


def back_end(target: Target) -> BackEnd:
    return cast(BackEnd, importlib.import_module(f"netbake.codegen.{target.kind}"))


def compile_text(path: Path, stem: str, text: str, target: Target, cc: Command) -> None:
    """For source that is not kept. `stem` names its file, which the object may record."""
    source = path.with_name(stem + back_end(target).SUFFIX)
    try:
        source.write_bytes(text.encode())
        back_end(target).write_object(path, source, target, cc)
    finally:
        source.unlink(missing_ok=True)
