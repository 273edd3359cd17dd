"""Instructions: recorded calls on a schedule, and the registry of their kinds."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from netbake.errors import NetbakeError, suggest


class Handle:
    """Stands for a result of an instruction. Replaying a trace makes new handles."""


class BlockHandle(Handle):
    pass


class LoopHandle(Handle):
    pass


class ValueHandle(Handle):
    """A sampled integer."""


# Handles, JSON's scalars, and lists of both.
Argument: TypeAlias = Any


@dataclass(frozen=True)
class InstructionKind:
    """A method of Schedule. A pure one changes no loop, so it can be dropped if nothing uses its results."""

    name: str
    is_pure: bool


@dataclass(frozen=True, eq=False)
class Instruction:
    kind: InstructionKind
    inputs: tuple[Argument, ...]
    attributes: Mapping[str, Argument]
    outputs: tuple[Handle, ...]


_KINDS: dict[str, InstructionKind] = {}


def register_kind(kind: InstructionKind) -> InstructionKind:
    if kind.name in _KINDS:
        raise NetbakeError(f'the instruction "{kind.name}" is already registered')
    _KINDS[kind.name] = kind
    return kind


def find_kind(name: str) -> InstructionKind:
    if name not in _KINDS:
        raise NetbakeError(f'unknown instruction "{name}"', hint=suggest(name, _KINDS))
    return _KINDS[name]
