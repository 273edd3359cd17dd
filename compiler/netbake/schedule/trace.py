"""Traces: a schedule as data, which can be edited, stored and replayed."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, TypeAlias

from netbake.errors import NetbakeError
from netbake.schedule import primitives, trace_text
from netbake.schedule.instruction import (
    Argument,
    Attributes,
    Handle,
    Instruction,
    StaleDecisionError,
    handles_in,
    map_leaves,
)
from netbake.schedule.trace_text import Step, blame_step, renamed

if TYPE_CHECKING:
    from netbake.schedule.schedule import Schedule

# (instruction, its inputs and attributes on the new schedule, the recorded decision or None) -> decision or None
DecisionProvider: TypeAlias = Callable[[Instruction, list[Argument], Attributes, Argument], Argument]


class Trace:
    """With `remove_postproc`, a method stops before the first `enter_postproc`."""

    def __init__(
        self, instructions: Iterable[Instruction] = (), decisions: Mapping[Instruction, Argument] | None = None
    ) -> None:
        self.instructions: list[Instruction] = []
        self._decisions: dict[Instruction, Argument] = {}
        self._result_count = 0
        for instruction in instructions:
            self.append(instruction, (decisions or {}).get(instruction))

    @property
    def decisions(self) -> dict[Instruction, Argument]:
        """A copy of them all, in order."""
        return {instruction: map_leaves(decision) for instruction, decision in self._decisions.items()}

    def append(self, instruction: Instruction, decision: Argument = None) -> None:
        if not isinstance(instruction, Instruction):
            raise NetbakeError(f"a trace holds instructions, not {type(instruction).__name__}")
        if decision is not None:
            if instruction.kind.sample is None:
                raise NetbakeError(f'"{instruction.kind.name}" does not sample, so it takes no decision')
            self._decisions[instruction] = map_leaves(decision)
        self.instructions.append(instruction)
        for handle in instruction.outputs:
            handle.name = handle.name or f"{handle.prefix}{self._result_count}"
            self._result_count += 1

    def pop(self) -> Instruction | None:
        """Removes the last instruction and its decision, if there is one. No schedule changes."""
        if not self.instructions:
            return None
        self._decisions.pop(self.instructions[-1], None)
        return self.instructions.pop()

    def get_decision(self, instruction: Instruction) -> Argument:
        return map_leaves(self._decisions.get(instruction))

    def with_decision(self, instruction: Instruction, decision: Argument, *, remove_postproc: bool = False) -> Trace:
        """A new trace with one decision changed. None leaves it to be sampled again."""
        if instruction not in self.instructions:
            raise NetbakeError("the instruction is not in this trace", hint="Take it from trace.instructions.")
        return Trace(self._kept(remove_postproc), {**self._decisions, instruction: decision})

    def simplified(self, *, remove_postproc: bool = False) -> Trace:
        """A new trace without the pure instructions on which no change to the loops depends."""
        used: set[Handle] = set()
        kept = []
        for instruction in reversed(self._kept(remove_postproc)):
            if not instruction.kind.is_pure or not used.isdisjoint(instruction.outputs):
                used.update(handles_in([instruction.inputs, instruction.attributes]))
                kept.append(instruction)
        return Trace(reversed(kept), self._decisions)

    def apply_to_schedule(
        self,
        schedule: Schedule,
        *,
        remove_postproc: bool = False,
        decision_provider: DecisionProvider | None = None,
        strict: bool = False,
    ) -> None:
        """Makes the same calls. Unless `strict`, a missing decision is sampled, and a stale one repaired."""
        if not isinstance(getattr(schedule, "trace", None), Trace):
            raise NetbakeError(f"a trace applies to a Schedule, not {type(schedule).__name__}")
        handles: dict[Handle, Handle] = {}
        for number, (instruction, decision) in enumerate(self._steps(remove_postproc)):
            kind = instruction.kind
            with blame_step(number, kind.name):
                inputs, attributes = renamed([instruction.inputs, instruction.attributes], handles)
                if kind.sample is not None and decision_provider is not None:
                    decision = decision_provider(instruction, inputs, attributes, decision)
                if kind.sample is not None and decision is None and strict:
                    raise NetbakeError("it has no decision", hint="Only a replay that is not strict samples one.")
                try:
                    results = schedule.apply(kind, *inputs, decision=decision, **attributes)
                except StaleDecisionError:
                    if strict or decision != self._decisions.get(instruction):
                        raise
                    args, keywords = schedule.with_values([inputs, attributes])
                    decision = kind.repair and kind.repair(schedule, *args, **keywords, decision=decision)
                    results = schedule.apply(kind, *inputs, decision=decision, **attributes)
                old, new = instruction.outputs, list(handles_in(results))
                if len(old) != len(new):
                    raise NetbakeError(f"it gives {len(new)} results here, but the trace has {len(old)}")
                handles.update(zip(old, new, strict=True))

    def as_python(self, *, remove_postproc: bool = False) -> str:
        """Statements that make the same calls on a variable called `schedule`."""
        return trace_text.write_python(self._steps(remove_postproc))

    def as_json(self, *, remove_postproc: bool = False) -> str:
        return trace_text.write_json(self._steps(remove_postproc))

    @staticmethod
    def from_json(text: str | bytes) -> Trace:
        trace = Trace()
        for number, (instruction, decision) in enumerate(trace_text.read_json(text)):
            with blame_step(number, instruction.kind.name):
                trace.append(instruction, decision)
        return trace

    def __str__(self) -> str:
        return self.as_python()

    def _kept(self, remove_postproc: bool) -> list[Instruction]:
        marker = primitives.enter_postproc if remove_postproc else None
        return list(itertools.takewhile(lambda instruction: instruction.kind is not marker, self.instructions))

    def _steps(self, remove_postproc: bool) -> list[Step]:
        return [(instruction, self.get_decision(instruction)) for instruction in self._kept(remove_postproc)]
