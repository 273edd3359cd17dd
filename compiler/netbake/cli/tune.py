"""netbake tune"""

from __future__ import annotations

import contextlib
import math
import signal
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from netbake.cli.flags import Spec, attribute_flags, options_for
from netbake.cli.terminal import plain, print_table
from netbake.errors import NetbakeError
from netbake.target.toolchain import split_command

if TYPE_CHECKING:
    from netbake.tuning.search import Search
    from netbake.tuning.tuner import Outcome, Row, Tuner

# A long search writes the file this often, in case the machine goes down.
SAVE_SECONDS = 600
LONGEST_TIMEOUT = 10_000


@attribute_flags(
    "name", "dims", "quantize", "target", "threads", "optimize", "plugins", "max_arena_bytes", "max_param_bytes"
)
def tune(
    spec: Spec,
    file: Annotated[Path, typer.Option("-o", "--output", metavar="FILE", help="The tuning file to write or add to.")],
    seconds: Annotated[float, typer.Option(metavar="N", help="How long to search.")] = 60,
    runner: Annotated[str, typer.Option(metavar="COMMAND", help="Run programs through this, as for a board.")] = "",
    scheduler: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Measure on this Dask cluster.")] = None,
    timeout: Annotated[float, typer.Option(metavar="N", help="The seconds that one candidate may take.")] = 30,
    imported: Annotated[Path | None, typer.Option(hidden=True)] = None,  # for the build rules
    **attributes: Any,
) -> None:
    """Search for faster schedules, and keep them in a tuning file.

    Builds that name the file, with the same target and threads, replay them. Ctrl-C ends the search early and keeps
    what it has found. Another run goes on from the file.
    """
    from netbake.tuning.tuner import MeasureOptions, open_tuner

    if not 0 <= seconds < math.inf:
        raise NetbakeError(f"--seconds must be a number from 0 up, not {seconds:g}")
    if not 0 < timeout <= LONGEST_TIMEOUT:
        raise NetbakeError(f"--timeout must be above 0 and at most {LONGEST_TIMEOUT}, not {timeout:g}")
    options, measuring = options_for(spec, attributes), MeasureOptions(split_command(runner), scheduler, timeout)
    _say(f"Building {options.name} and timing its kernels.")
    with open_tuner(spec.as_posix(), options, file, measuring, imported=imported) as tuner, _stoppable() as stop:
        outcome = _search(tuner, seconds, stop)
    _summarize(outcome, tuner.search, file)
    if stop.is_set():
        raise typer.Exit(128 + signal.SIGINT)


def _search(tuner: Tuner, seconds: float, stop: threading.Event) -> Outcome:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    _say(f"Searching for {seconds:g} s. Ctrl-C stops early, and keeps what was found.")
    search, spent = tuner.search, 0.0
    columns = BarColumn(), TaskProgressColumn(), TextColumn("{task.description}")
    with Progress(*columns, console=Console(stderr=True), auto_refresh=False) as progress:
        bar = progress.add_task("", total=seconds or 1)
        while True:
            start = time.monotonic()
            for _ in search.steps(min(seconds - spent, SAVE_SECONDS), stop):
                status = f"{search.measured} candidates, ahead in {search.improved} of {len(search.tasks)} kernels"
                progress.update(bar, completed=spent + time.monotonic() - start, description=status, refresh=True)
            spent += time.monotonic() - start
            progress.update(bar, description="timing the whole model", refresh=True)
            outcome = tuner.keep()
            if spent >= seconds or stop.is_set() or search.is_finished:
                progress.update(bar, completed=seconds or 1, description="done", refresh=True)
                return outcome


@contextlib.contextmanager
def _stoppable() -> Iterator[threading.Event]:
    """The first Ctrl-C sets the event, and the second has its usual effect."""
    stop = threading.Event()

    def interrupt(*_: object) -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        stop.set()

    before = signal.signal(signal.SIGINT, interrupt)
    try:
        yield stop
    finally:
        signal.signal(signal.SIGINT, before)


def _summarize(outcome: Outcome, search: Search, file: Path) -> None:
    def figures(group: Sequence[Row], speed_up: float | None = None) -> list[object]:
        before = sum(row.default for row in group)
        gain = (f"{before / speed_up * 1e6:,.1f}", f"{speed_up:.2f}") if speed_up else ("", "")
        return [sum(len(row.layers) for row in group), f"{before * 1e6:,.1f}", *gain]

    rows = outcome.rows
    table, others = [], [row for row in rows if row.record is None]
    for row in sorted(rows, key=lambda row: row.tuned - row.default):
        if row.record is not None:
            layers = ", ".join(row.layers[0]) or "(copy)"
            table.append([layers, *figures([row], row.default / row.tuned), row.record.algorithm])
    tuned = len(table)
    table += [["(other kernels)", *figures(others), ""]] if others and tuned else []
    numbers = ["Calls", "Default, us", "Tuned, us", "Speed-up"]
    table.append(["(whole model)", *figures(rows, outcome.speed_up), ""])
    print_table(["Layers", *numbers, "Algorithm"], table, numbers=numbers)
    if tuned and outcome.speed_up is None:
        print("A race of the two builds confirms no gain for the whole model.")
    for cause, count in search.failures.most_common(5):
        print(plain(f"Failed: {count} candidate{'s' * (count > 1)}: {cause}"))
    searched = "; the search found no more to try" if search.is_finished else ""
    print(plain(f"Measured {search.measured} candidates{searched}. {file} has {tuned} of the {len(rows)} kernels."))


def _say(text: str) -> None:
    print(plain(text), file=sys.stderr, flush=True)
