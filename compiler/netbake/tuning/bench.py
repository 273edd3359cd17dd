"""Where trials run."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from netbake.target import Target
from netbake.target.machine import X86_LEVELS
from netbake.tuning.sandbox import Sandbox
from netbake.tuning.workshop import Setup

T = TypeVar("T")


class Bench(Protocol):
    @property
    def size(self) -> int:
        """How many trials it can run at once."""

    def call(self, trial: Callable[..., T], *arguments: Any, timeout: float) -> T:
        """Waits for `trial(workshop, *arguments)`. However that fails, the error is a NetbakeError."""

    def close(self) -> None: ...


class LocalBench:
    """One trial at a time, since building one candidate would disturb the timing of another."""

    size = 1

    def __init__(self, setup: Setup) -> None:
        self._sandbox = Sandbox(setup)

    def call(self, trial: Callable[..., T], *arguments: Any, timeout: float) -> T:
        answer: T = self._sandbox.call(trial, arguments, timeout)
        return answer

    def close(self) -> None:
        self._sandbox.close()


def matches(target: Target, host: Target) -> bool:
    """Whether times on `host` say something of `target`: it has the CPU that is named, or else the features."""
    is_named = target.cpu not in ("", "generic", *X86_LEVELS)
    return target.runs_on(host) and (not is_named or target.cpu == host.cpu)
