"""The phases of lowering, and the passes of each. docs/lowering.md has their contracts."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from netbake.errors import NetbakeError
from netbake.lowering.ir import LoopFunction
from netbake.scopes import Registry

Pass: TypeAlias = Callable[[LoopFunction], LoopFunction]

PHASES = ("raw loops", "flat storage", "vector loops", "clean-up")


class PhasedPass(NamedTuple):
    phase: int
    run: Pass

    @property
    def name(self) -> str:
        inner = getattr(self.run, "func", self.run)  # of a functools.partial
        return str(getattr(inner, "__name__", type(inner).__name__))

    @property
    def place(self) -> str:
        code = getattr(self.run, "__code__", None)
        return "" if code is None else f"{code.co_filename}:{code.co_firstlineno}"

    @property
    def is_built_in(self) -> bool:
        return getattr(self.run, "__module__", "").startswith("netbake.lowering.")


def checked_phase(phase: object) -> int:
    if type(phase) is not int or not 0 <= phase < len(PHASES):
        choices = ", ".join(f"{number} ({name})" for number, name in enumerate(PHASES))
        raise NetbakeError(f"there is no phase {phase!r}", hint=f"Choose from: {choices}.")
    return phase


def checked_passes(passes: Any) -> tuple[PhasedPass, ...]:
    if not isinstance(passes, list | tuple):
        raise NetbakeError(f"expected a list of (phase, pass), not {passes!r}")
    for pair in passes:
        if not (isinstance(pair, Sequence) and len(pair) == 2 and callable(pair[1])):
            raise NetbakeError(f"a pass is given as (phase, function), not {pair!r}")
    return tuple(PhasedPass(checked_phase(phase), run) for phase, run in passes)


_REGISTERED: Registry[object, PhasedPass] = Registry()


def register_pass(phase: int) -> Callable[[Pass], Pass]:
    """Decorates a pass that every `lower` is to run: in a plugin, every `lower` of that model."""
    checked_phase(phase)

    def register(run: Pass) -> Pass:
        _REGISTERED.add({object(): checked_passes([(phase, run)])[0]})
        return run

    return register


def registered_passes() -> list[PhasedPass]:
    return list(_REGISTERED.entries.values())
