"""Runs a rule again under other decisions. A replay could not: what a rule does next depends on what it has chosen."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Mapping
from typing import Any

from netbake.schedule.instruction import Argument, Instruction, InstructionKind, StaleDecisionError, get_instruction
from netbake.schedule.schedule import Schedule
from netbake.te import Function


class OverrideSchedule(Schedule):
    """Puts `decisions` in place of a rule's own, where they fit. A decision of None is sampled.

    They go by the `name` of a choice, or else by the kind of instruction and its number, as in "sample_categorical 2".
    """

    def __init__(self, function: Function, decisions: Mapping[str, Argument], *, seed: int = 0) -> None:
        super().__init__(function, seed=seed)
        self.names: dict[Instruction, str] = {}  # of each instruction that samples
        self.overrides: dict[str, Argument] = {}  # the decisions that are not the rule's own
        self._wanted, self._counts = decisions, collections.Counter[str]()

    @property
    def decisions(self) -> dict[str, Argument]:
        return {name: self.trace.get_decision(instruction) for instruction, name in self.names.items()}

    def apply(
        self, kind: InstructionKind | str, /, *inputs: Argument, decision: Argument = None, **attributes: Argument
    ) -> Any:
        kind = get_instruction(kind) if isinstance(kind, str) else kind
        if kind.sample is None:
            return super().apply(kind, *inputs, decision=decision, **attributes)
        stem = str(attributes.get("name", kind.name))
        self._counts[stem] += 1
        name = stem if self._counts[stem] == 1 else f"{stem} {self._counts[stem]}"
        steps = len(self.trace.instructions)
        if name in self._wanted:
            with contextlib.suppress(StaleDecisionError):
                results = super().apply(kind, *inputs, decision=self._wanted[name], **attributes)
        if len(self.trace.instructions) == steps:
            results = super().apply(kind, *inputs, decision=decision, **attributes)
        instruction = self.trace.instructions[-1]
        self.names[instruction] = name
        if (made := self.trace.get_decision(instruction)) != decision:
            self.overrides[name] = made
        return results
