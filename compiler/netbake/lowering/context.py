"""Options for lowering, which hold in a `with` block on one thread."""

from __future__ import annotations

import copy
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from netbake.errors import NetbakeError
from netbake.lowering.ir import LoopFunction
from netbake.lowering.passes import PHASES, Pass, checked_passes, checked_phase
from netbake.scopes import pass_contexts


class PassContext:
    """The innermost context counts, and it alone.

    passes: each `(phase, pass)` runs after the other passes of its phase, in the order given.
    disabled_pass: the names of passes to skip.
    stop_after: the last phase to run. Lowering the result again goes on from there.
    check_bounds: makes a read or a write outside its tensor fail the run.
    dump: a folder for the text of the IR after each pass, or a function to call with the pass's name and the IR.
    time_passes: adds up each pass's seconds in `timings`.
    """

    def __init__(
        self,
        *,
        passes: Sequence[tuple[int, Pass]] = (),
        disabled_pass: Iterable[str] = (),
        stop_after: int = len(PHASES) - 1,
        check_bounds: bool = False,
        dump: str | os.PathLike[str] | Callable[[str, LoopFunction], object] | None = None,
        time_passes: bool = False,
    ) -> None:
        is_list = isinstance(disabled_pass, Iterable) and not isinstance(disabled_pass, str)
        self.disabled_pass = tuple(disabled_pass) if is_list else ()
        if not is_list or not all(isinstance(name, str) for name in self.disabled_pass):
            raise NetbakeError(f"disabled_pass must be a list of names, not {disabled_pass!r}")
        if not (dump is None or callable(dump) or isinstance(dump, str | os.PathLike)):
            raise NetbakeError(f"dump must be a folder, or a function such as print, not {dump!r}")
        self.passes, self.stop_after = checked_passes(passes), checked_phase(stop_after)
        self.check_bounds, self.dump, self.time_passes = check_bounds, dump, time_passes
        self.timings: dict[str, float] = {}

    @staticmethod
    def current() -> PassContext:
        return pass_contexts.innermost or PassContext()

    def __enter__(self) -> PassContext:
        pass_contexts.stack.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        pass_contexts.leave(self)

    def dumping_to(self, dump: Callable[[str, LoopFunction], object] | None) -> PassContext:
        """The same options and timings, with `dump` unless that is None."""
        context = copy.copy(self)
        context.dump = dump or self.dump
        return context

    def record(self, number: int, name: str, result: LoopFunction, seconds: float | None = None) -> None:
        """Times and dumps a pass that has run, as far as that is asked for."""
        if self.time_passes and seconds is not None:
            self.timings[name] = self.timings.get(name, 0) + seconds
        if callable(self.dump):
            self.dump(name, result)
        elif self.dump is not None:
            path = Path(self.dump, f"{result.name}.{number:02}.{name.strip('<>')}.txt")
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(f"{result}\n", encoding="utf-8")
            except OSError as error:
                raise NetbakeError(f"cannot write the dump: {error.strerror}", place=str(path)) from None
