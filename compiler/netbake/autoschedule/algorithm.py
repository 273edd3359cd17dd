"""What a rule is asked for, and what it answers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from netbake.schedule.schedule import Schedule
from netbake.te import Function


@dataclass(frozen=True)
class Goal:
    threads: int = 1
    is_size: bool = False  # small code and data, at the cost of speed
    is_frugal: bool = False  # speed, but with a budget that the quickest algorithms would pass
    has_state: bool = (
        False  # so a ranged size may be a piece of a signal, whose bits must not depend on where it is cut
    )

    @property
    def optimize(self) -> str:
        return "size" if self.is_size else "speed"


@dataclass(frozen=True)
class Algorithm:
    """One way to compute a kernel. Blocks that read only constants move to build time before `rule` sees the rest.

    `cycles` estimates a call on the current target, which need not be the one that the algorithm was chosen for.
    """

    name: str
    function: Function
    rule: Callable[[Schedule, Goal], None]
    cycles: Callable[[], float] | None = None
