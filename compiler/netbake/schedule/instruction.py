"""Instructions: recorded calls on a schedule, and the open registry of their kinds."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, ClassVar, TypeAlias

import numpy as np

from netbake.errors import NetbakeError, suggest
from netbake.scopes import Registry


class Handle:
    """Stands for a result of an instruction. Replaying a trace makes new handles."""

    prefix: ClassVar[str]  # of its name in a trace's text


class BlockHandle(Handle):
    prefix = "b"


class LoopHandle(Handle):
    prefix = "l"


class ValueHandle(Handle):
    """A sampled value. Instructions that are passed one see the value itself."""

    prefix = "v"


class StaleDecisionError(NetbakeError):
    """A decision that is not among the choices of its instruction, as when the function has changed."""


# Handles, JSON's scalars, and lists and dicts of them. Anything else needs its kind's own printed and JSON forms.
Argument: TypeAlias = Any
Attributes: TypeAlias = Mapping[str, Argument]
Results: TypeAlias = Handle | list[Handle] | None


@dataclass(frozen=True, kw_only=True)
class InstructionKind:
    """What `register_instruction` makes."""

    name: str
    apply: Callable[..., Any]
    is_pure: bool
    sample: Callable[..., Argument] | None
    as_python: Callable[..., str] | None
    attributes_as_json: Callable[[Attributes], Attributes]
    attributes_from_json: Callable[[Attributes], Attributes]


@dataclass(frozen=True, eq=False)
class Instruction:
    kind: InstructionKind
    inputs: tuple[Argument, ...] = ()
    attributes: Attributes = field(default_factory=dict)
    results: Results = None  # as the call returned them

    def __post_init__(self) -> None:
        object.__setattr__(self, "attributes", MappingProxyType(dict(self.attributes)))

    @property
    def outputs(self) -> list[Handle]:
        return list(handles_in(self.results))

    def __repr__(self) -> str:
        return f"<instruction {self.kind.name}>"


_KINDS: Registry[str, InstructionKind] = Registry()


def register_instruction(
    name: str,
    *,
    is_pure: bool = False,
    sample: Callable[..., Argument] | None = None,
    as_python: Callable[..., str] | None = None,
    attributes_as_json: Callable[[Attributes], Attributes] = dict,
    attributes_from_json: Callable[[Attributes], Attributes] = dict,
) -> Callable[[Callable[..., Any]], InstructionKind]:
    """Decorates `apply(schedule, *inputs, **attributes)`, which `schedule.apply(name, …)` then calls and records.

    It returns None, a handle or a value, or a list of them. A pure instruction changes no loop, so it can be dropped if
    nothing uses its results. `sample` takes the same arguments and draws the `decision` that `apply` is then given.
    `as_python` takes them without the schedule, and formats the call; the repr of a handle is its variable.
    """
    if not isinstance(name, str) or not name.isidentifier():
        raise NetbakeError(f"the name of an instruction must be an identifier, not {name!r}")

    def register(apply: Callable[..., Any]) -> InstructionKind:
        if name in _KINDS.entries:
            raise NetbakeError(f'the instruction "{name}" is already registered', hint="Stored traces rely on it.")
        kind = InstructionKind(
            name=name,
            apply=apply,
            is_pure=is_pure,
            sample=sample,
            as_python=as_python,
            attributes_as_json=attributes_as_json,
            attributes_from_json=attributes_from_json,
        )
        _KINDS.add({name: kind})
        return kind

    return register


def get_instruction(name: str) -> InstructionKind:
    if not isinstance(name, str) or name not in _KINDS.entries:
        raise NetbakeError(f'unknown instruction "{name}"', hint=suggest(str(name), _KINDS.entries))
    return _KINDS.entries[name]


def format_call(method: str, /, *inputs: Argument, **attributes: Argument) -> str:
    arguments = [*map(repr, inputs), *(f"{name}={value!r}" for name, value in attributes.items())]
    return f"schedule.{method}({', '.join(arguments)})"


def map_leaves(argument: Argument, convert: Callable[[Any], Any] = lambda leaf: leaf) -> Any:
    """A converted copy, in which sequences are lists and numbers are Python's own, as they will be after JSON."""
    if isinstance(argument, np.ndarray | np.generic):
        argument = argument.tolist()
    if type(argument) in (list, tuple, range):
        return [map_leaves(item, convert) for item in argument]
    if type(argument) in (dict, MappingProxyType):
        return {key: map_leaves(item, convert) for key, item in argument.items()}
    return convert(argument)


def handles_in(argument: Argument) -> Iterator[Handle]:
    leaves: list[Any] = []
    map_leaves(argument, leaves.append)
    return (leaf for leaf in leaves if isinstance(leaf, Handle))
