"""Instructions: recorded calls on a schedule, and the open registry of their kinds."""

from __future__ import annotations

import math
import numbers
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
    name = ""  # in the first trace that had it
    schedule: Any = None  # that gave it, if any did

    def __repr__(self) -> str:
        return self.name or f"<{type(self).__name__}>"


class BlockHandle(Handle):
    prefix = "b"


class LoopHandle(Handle):
    prefix = "l"


def _operator(symbol: str, *, is_reflected: bool = False) -> Callable[[ValueHandle, ValueHandle | int], ValueHandle]:
    def method(self: ValueHandle, other: ValueHandle | int) -> Any:
        if not isinstance(other, ValueHandle | numbers.Integral):
            return NotImplemented
        if self.schedule is None:
            raise NetbakeError(f"{self!r} has no value, since its trace was read and not replayed")
        return self.schedule.apply(
            "combine_values", *((other, symbol, self) if is_reflected else (self, symbol, other))
        )

    return method


class ValueHandle(Handle):
    """A sampled value. Instructions that are passed one see the value itself. Arithmetic on it is an instruction."""

    prefix = "v"
    __array_ufunc__ = None  # so that NumPy's integers leave the operation to us

    __add__, __radd__ = _operator("+"), _operator("+", is_reflected=True)
    __sub__, __rsub__ = _operator("-"), _operator("-", is_reflected=True)
    __mul__, __rmul__ = _operator("*"), _operator("*", is_reflected=True)
    __floordiv__, __rfloordiv__ = _operator("//"), _operator("//", is_reflected=True)
    __mod__, __rmod__ = _operator("%"), _operator("%", is_reflected=True)


@dataclass(frozen=True, repr=False)
class Code:
    """Text that stands for itself inside a repr."""

    text: str

    def __repr__(self) -> str:
        return self.text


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
    repair: Callable[..., Argument] | None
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
        """Its line of Python, but for the decision, which belongs to a trace."""
        return format_line(self.kind, self.inputs, self.attributes, self.results)


_KINDS: Registry[str, InstructionKind] = Registry()


def register_instruction(
    name: str,
    *,
    is_pure: bool = False,
    sample: Callable[..., Argument] | None = None,
    repair: Callable[..., Argument] | None = None,
    as_python: Callable[..., str] | None = None,
    attributes_as_json: Callable[[Attributes], Attributes] = dict,
    attributes_from_json: Callable[[Attributes], Attributes] = dict,
) -> Callable[[Callable[..., Any]], InstructionKind]:
    """Decorates `apply(schedule, *inputs, **attributes)`, which `schedule.apply(name, …)` then calls and records.

    It returns None, a handle or a value, or a list of them. A pure instruction changes no loop, so it can be dropped if
    nothing uses its results. `sample` takes the same arguments and draws the `decision` that `apply` is then given.
    `repair` takes them with a stale `decision`, and gives the nearest that fits, or None to have one drawn.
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
            repair=repair,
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


def format_line(kind: InstructionKind, inputs: Argument, attributes: Argument, results: Argument) -> str:
    inputs, attributes = map_leaves([inputs, attributes], _runnable)
    if kind.as_python is None:
        call = format_call("apply", kind.name, *inputs, **attributes)
    else:
        call = kind.as_python(*inputs, **attributes)
    return f"{results!r} = {call}" if results else call


def _runnable(leaf: Any) -> Any:
    return Code(f"float('{leaf}')") if isinstance(leaf, float) and not math.isfinite(leaf) else leaf


_NUMPY_TYPES = np.ndarray, np.generic


def map_leaves(argument: Argument, convert: Callable[[Any], Any] = lambda leaf: leaf) -> Any:
    """A converted copy, in which sequences are lists and numbers are Python's own, as they will be after JSON."""
    if (kind := type(argument)) in (list, tuple, range):
        return [map_leaves(item, convert) for item in argument]
    if kind in (dict, MappingProxyType):
        return {key: map_leaves(item, convert) for key, item in argument.items()}
    if isinstance(argument, _NUMPY_TYPES):
        return map_leaves(argument.tolist(), convert)
    return convert(argument)


def handles_in(argument: Argument) -> Iterator[Handle]:
    leaves: list[Any] = []
    map_leaves(argument, leaves.append)
    return (leaf for leaf in leaves if isinstance(leaf, Handle))
