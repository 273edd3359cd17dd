"""What the commands print. Names come from users' files, so none may act as markup or as an escape sequence."""

from __future__ import annotations

import contextlib
import io
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn

from netbake.errors import NetbakeError, NetbakeWarning

_WIDTH_OF_A_PIPE = 10_000  # a row stays on one line, for grep


def plain(text: object) -> str:
    """Escapes control characters, other than the end of a line."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], str(text))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]], *, numbers: Sequence[str] = ()) -> None:
    """The columns whose headings are among `numbers` are set to the right."""
    from rich import box  # it is slow to load, and builds print no table
    from rich.console import Console
    from rich.table import Table

    output = Console(
        markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else _WIDTH_OF_A_PIPE
    )
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for heading in headings:
        table.add_column(heading, justify="right" if heading in numbers else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(plain, row))
    with output.capture() as captured:
        output.print(table)
    print(*(line.rstrip() for line in captured.get().splitlines()), "", sep="\n")


@contextlib.contextmanager
def reporting() -> Iterator[None]:
    """Prints warnings as plain lines, and ends the process at a user's mistake. Our own bugs keep their traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    shown: set[str] = set()

    def show(message: Warning | str, *_: Any, **__: Any) -> None:
        if (line := f"netbake: warning: {plain(message)}") not in shown:
            shown.add(line)
            print(line, file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("always", NetbakeWarning)
        warnings.showwarning = show
        try:
            yield
        except NetbakeError as error:
            # Editors find a place only at the start of a line.
            _fail(str(error) if error.place else f"netbake: {error}")
        except OSError as error:
            _fail(f"netbake: {error.filename}: {error.strerror}" if error.filename else f"netbake: {error}")
        except MemoryError:
            _fail("netbake: the compiler ran out of memory")


def _fail(message: str) -> NoReturn:
    print(plain(message), file=sys.stderr)
    sys.exit(1)
