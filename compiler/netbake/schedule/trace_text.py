"""A trace's steps as Python and as JSON. Handles are numbered in order, so equal traces give equal text."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

from netbake.errors import NetbakeError, blame
from netbake.schedule.instruction import (
    Argument,
    BlockHandle,
    Code,
    Handle,
    Instruction,
    LoopHandle,
    ValueHandle,
    format_line,
    get_instruction,
    map_leaves,
)

VERSION = 1

Step: TypeAlias = tuple[Instruction, Argument]  # with its decision, or None

_HANDLE_TYPES: dict[str, type[Handle]] = {kind.prefix: kind for kind in (BlockHandle, LoopHandle, ValueHandle)}
_STEP_KEYS = ("kind", "inputs", "attributes", "results", "decision")


def blame_step(number: int, name: object) -> AbstractContextManager[None]:
    return blame(place=f"step {number} ({name})")


def renamed(argument: Argument, names: Mapping[Handle, Any]) -> Any:
    def rename(leaf: Any) -> Any:
        if isinstance(leaf, Handle) and leaf not in names:
            raise NetbakeError("it uses a result that no earlier step gives")
        return names[leaf] if isinstance(leaf, Handle) else leaf

    return map_leaves(argument, rename)


def write_python(steps: Sequence[Step]) -> str:
    names: dict[Handle, Code] = {}
    lines = []
    for number, (instruction, decision) in enumerate(steps):
        kind, decided = instruction.kind, {} if decision is None else {"decision": decision}
        with blame_step(number, kind.name):
            arguments = renamed([instruction.inputs, {**instruction.attributes, **decided}], names)
            if kind.as_python is None:
                _encode(arguments)  # what JSON can hold has a repr that runs
            inputs, attributes = arguments
            lines.append(format_line(kind, inputs, attributes, _name_results(instruction, names)) + "\n")
    return "".join(lines)


def write_json(steps: Sequence[Step]) -> str:
    names: dict[Handle, Code] = {}
    written = []
    for number, (instruction, decision) in enumerate(steps):
        kind = instruction.kind
        with blame_step(number, kind.name):
            inputs, attributes = renamed([instruction.inputs, kind.attributes_as_json(instruction.attributes)], names)
            attributes = {name: _encode(value) for name, value in attributes.items()}
            results = map_leaves(_name_results(instruction, names), lambda name: name and name.text)
            values = (kind.name, _encode(inputs), attributes or None, results, _encode(decision))
        written.append({key: value for key, value in zip(_STEP_KEYS, values, strict=True) if value is not None})
    return json.dumps({"version": VERSION, "steps": written})


def read_json(text: str | bytes) -> Iterator[Step]:
    if not isinstance(text, str | bytes):
        raise NetbakeError(f"from_json takes the text that as_json gives, not {type(text).__name__}")
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise NetbakeError(f"the trace is not valid JSON: {error}") from None
    match document:
        case {"version": version} if version != VERSION:
            raise NetbakeError(f"the trace has version {version!r}, and this netbake reads version {VERSION}")
        case {"version": _, "steps": list(steps)}:
            handles: dict[str, Handle] = {}
            for number, step in enumerate(steps):
                with blame_step(number, step.get("kind", "?") if isinstance(step, dict) else "?"):
                    read = _read_step(step, handles)
                yield read
        case _:
            raise NetbakeError('a trace is a JSON object with a "version" and a list of "steps"')


def _read_step(step: Any, handles: dict[str, Handle]) -> Step:
    match {"attributes": {}, "results": None, "decision": None, **step} if isinstance(step, dict) else None:
        case {"kind": name, "inputs": list(inputs), "attributes": dict(stored), "results": results, **rest} if (
            rest.keys() == {"decision"} and "decision" not in stored
        ):
            kind = get_instruction(name)
            inputs, decision = _decode(inputs, handles), _decode(rest["decision"], {})
            try:
                attributes = kind.attributes_from_json({key: _decode(value, handles) for key, value in stored.items()})
            except (LookupError, TypeError, ValueError) as error:
                raise NetbakeError(f"its attributes cannot be read: {error!r}") from None
            if isinstance(results, list):
                results = [_define(result, handles) for result in results]
            elif results is not None:
                results = _define(results, handles)
            return Instruction(kind, tuple(inputs), attributes, results), decision
    raise NetbakeError(
        'a step has a "kind" and a list of "inputs", and may have "attributes", "results" and "decision"'
    )


def _name_results(instruction: Instruction, names: dict[Handle, Code]) -> Any:
    for handle in instruction.outputs:
        if handle in names:
            raise NetbakeError(f'the trace holds the same "{instruction.kind.name}" instruction twice')
        names[handle] = Code(f"{handle.prefix}{len(names)}")
    return renamed(instruction.results, names)


def _define(name: Any, handles: dict[str, Handle]) -> Handle:
    if not isinstance(name, str) or name[:1] not in _HANDLE_TYPES or name in handles:
        raise NetbakeError(f"a result needs a new name that starts with b, l or v, not {name!r}")
    return handles.setdefault(name, _HANDLE_TYPES[name[0]]())


def _encode(value: Any) -> Any:
    """Objects are tagged, so that no string or dict is ever taken for a handle."""
    match value:
        case Code(name):
            return {"handle": name}
        case float() if not math.isfinite(value):
            return {"float": str(value)}
        case list():
            return [*map(_encode, value)]
        case dict() if all(isinstance(key, str) for key in value):
            return {"dict": {key: _encode(item) for key, item in value.items()}}
    if value is None or type(value) in (bool, int, float, str):
        return value
    hint = "Register the instruction with as_python, attributes_as_json and attributes_from_json."
    raise NetbakeError(f"{value!r} has no form as text", hint=hint)


def _decode(item: Any, handles: Mapping[str, Handle]) -> Argument:
    match item:
        case {"handle": str(name)} if name in handles:
            return handles[name]
        case {"handle": name}:
            raise NetbakeError(f"it uses {name!r}, which no earlier step gives")
        case {"float": "inf" | "-inf" | "nan" as text}:
            return float(text)
        case {"dict": dict(items)}:
            return {key: _decode(value, handles) for key, value in items.items()}
        case dict():
            raise NetbakeError(f"{json.dumps(item)} is not an argument")
        case list():
            return [_decode(element, handles) for element in item]
    return item
