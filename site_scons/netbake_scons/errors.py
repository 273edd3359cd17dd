"""Mistakes in build files, reported at their line and with no traceback."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from SCons.Errors import BuildError
from SCons.Node.FS import get_default_fs


class RuleError(BuildError):  # type: ignore[misc]
    """While targets are being built, SCons reports this against the target that raised it."""

    def __init__(self, cause: str, *, hint: str = "", has_place: bool = False) -> None:
        super().__init__(errstr="\n  ".join([cause, *hint.splitlines()]))
        self.has_place = has_place


@contextlib.contextmanager
def blame(place: str) -> Iterator[None]:
    """Gives errors raised inside a place, unless they have a more exact one."""
    try:
        yield
    except RuleError as error:
        if not error.has_place:
            error.errstr, error.has_place = f"{place}: {error.errstr}", True
        raise


@contextlib.contextmanager
def stopping() -> Iterator[None]:
    """Ends SCons on an error. Its own report would point into this package, and not at the build file."""
    try:
        yield
    except RuleError as error:
        print(f"scons: *** {error.errstr}", file=sys.stderr)
        raise SystemExit(2) from None


def callers_place() -> str:
    """The line of the build file that is calling a rule."""
    frame: Any = sys._getframe()
    while frame.f_globals.get("__package__") == __package__ or frame.f_code.co_filename.startswith(_SCONS_FOLDER):
        frame = frame.f_back
    fs = get_default_fs()
    file = fs.Top.File(frame.f_code.co_filename).srcnode()
    return f"{file.get_path(fs.Top)}:{frame.f_lineno}"


def suggest(word: str, choices: Iterable[str]) -> str:
    import difflib

    return "".join(f'Did you mean "{nearest}"?' for nearest in difflib.get_close_matches(word, [*choices], n=1))


_SCONS_FOLDER = sys.modules["SCons"].__path__[0] + os.sep
