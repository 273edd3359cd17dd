"""Traces: a schedule as data, which can be stored and replayed."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from netbake.errors import blame
from netbake.schedule.instruction import Argument, BlockHandle, Handle, Instruction, LoopHandle, ValueHandle, find_kind

if TYPE_CHECKING:
    from netbake.schedule.schedule import Schedule

VERSION = 1
_PREFIXES: dict[type[Handle], str] = {BlockHandle: "b", LoopHandle: "l", ValueHandle: "v"}


class Trace:
    def __init__(self, instructions: Iterable[Instruction] = ()) -> None:
        self.instructions = list(instructions)

    def append(self, instruction: Instruction) -> None:
        self.instructions.append(instruction)

    def apply_to_schedule(self, schedule: Schedule) -> None:
        handles: dict[Handle, Handle] = {}
        for number, step in enumerate(self.instructions):
            with blame(place=f"step {number} ({step.kind.name})"):
                inputs = _map_handles(step.inputs, handles.__getitem__)
                attributes = {name: _map_handles(value, handles.__getitem__) for name, value in step.attributes.items()}
                getattr(schedule, step.kind.name)(*inputs, **attributes)
                handles.update(zip(step.outputs, schedule.trace.instructions[-1].outputs, strict=True))

    def as_json(self) -> str:
        outputs = (handle for step in self.instructions for handle in step.outputs)
        names = {handle: f"{_PREFIXES[type(handle)]}{number}" for number, handle in enumerate(outputs)}

        def encode(argument: Argument) -> Any:
            return _map_handles(argument, lambda handle: {"handle": names[handle]})

        steps = [
            [
                s.kind.name,
                encode(s.inputs),
                {k: encode(v) for k, v in s.attributes.items()},
                [*map(names.get, s.outputs)],
            ]
            for s in self.instructions
        ]
        return json.dumps({"version": VERSION, "steps": steps})

    @staticmethod
    def from_json(text: str) -> Trace:
        handles: dict[str, Handle] = {}
        types = {prefix: handle_type for handle_type, prefix in _PREFIXES.items()}

        def decode(item: Any) -> Argument:
            if isinstance(item, dict):
                return handles[item["handle"]]
            return [decode(element) for element in item] if isinstance(item, list) else item

        trace = Trace()
        for name, inputs, attributes, outputs in json.loads(text)["steps"]:
            handles.update((output, types[output[0]]()) for output in outputs)
            attributes = {key: decode(value) for key, value in attributes.items()}
            results = tuple(handles[output] for output in outputs)
            trace.append(Instruction(find_kind(name), tuple(decode(inputs)), attributes, results))
        return trace


def _map_handles(argument: Argument, convert: Callable[[Handle], Any]) -> Any:
    if isinstance(argument, list | tuple):
        return [_map_handles(element, convert) for element in argument]
    return convert(argument) if isinstance(argument, Handle) else argument
