"""The one road from a schedule to a module of loops."""

from __future__ import annotations

import dataclasses
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from netbake.errors import NetbakeError
from netbake.lowering.approximate import approximate_math
from netbake.lowering.flatten import flatten_storage
from netbake.lowering.ir import LoopFunction, Module
from netbake.lowering.legalize import legalize
from netbake.lowering.nest import write_loops
from netbake.lowering.partition import partition_loops
from netbake.lowering.unroll import unroll_loops
from netbake.lowering.vectorize import vectorize_loops
from netbake.schedule import Schedule
from netbake.target import generic_func
from netbake.te import Function

Pass = Callable[[LoopFunction], LoopFunction]
PHASES = ("raw loops", "flat storage", "vector loops", "clean-up")


@generic_func
def lowering_passes() -> Sequence[tuple[int, Pass]]:
    return (
        (1, flatten_storage),
        (2, partition_loops),
        (2, unroll_loops),  # after partition_loops, so that the tests inside a tile fold
        (2, vectorize_loops),  # after unroll_loops, so that the length of each tail is known
        (3, legalize),
        (3, approximate_math),
    )


class _Scopes(threading.local):
    def __init__(self) -> None:
        self.stack: list[PassContext] = []


_scopes = _Scopes()


@dataclass(frozen=True, kw_only=True)
class PassContext:
    """Options for each `lower` in a `with` block. A pass runs after the built-in ones of its phase."""

    passes: Sequence[tuple[int, Pass]] = ()

    @staticmethod
    def current() -> PassContext:
        return _scopes.stack[-1] if _scopes.stack else PassContext()

    def __enter__(self) -> PassContext:
        _scopes.stack.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _scopes.stack.pop()


def lower(source: Schedule | Function | Module) -> Module:
    match source:
        case Function():
            return lower(Schedule(source))
        case Schedule():
            return lower(Module((write_loops(source.state),)))
        case Module(functions):
            return Module(tuple(map(_run_phases, functions)))
    raise NetbakeError(f"lower takes a Schedule, a function or a module, not {type(source).__name__}")


def _run_phases(function: LoopFunction) -> LoopFunction:
    passes = [*lowering_passes(), *PassContext.current().passes]
    for phase in range(function.phases, len(PHASES)):
        for run in (run for its_phase, run in passes if its_phase == phase):
            function = run(function)
        function = dataclasses.replace(function, phases=phase + 1)
    return function
