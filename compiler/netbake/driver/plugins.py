"""Runs a model's plugins afresh for each job, so that what they register lasts for that job alone."""

from __future__ import annotations

import itertools
import sys
import traceback
import types
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from netbake.errors import NetbakeError
from netbake.frontend import Locate
from netbake.scopes import isolated

_numbers = itertools.count()


@contextmanager
def plugged_in(files: Sequence[str], locate: Locate) -> Iterator[None]:
    """An error in a plugin's code, now or when the compiler calls it, is reported at the plugin's line."""
    with ExitStack() as stack:
        stack.enter_context(isolated())
        stack.enter_context(_blaming(files))
        for file in dict.fromkeys(files):
            module = types.ModuleType(f"netbake_plugin_{next(_numbers)}")
            module.__file__ = str(path := locate(file))
            sys.modules[module.__name__] = module  # where dataclasses and typing look for it
            stack.callback(sys.modules.pop, module.__name__, None)
            # Not through importlib, whose cached bytecode misses an edit within the same second.
            exec(compile(_source(file, path), file, "exec", dont_inherit=True), vars(module))
        yield


def _source(file: str, path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise NetbakeError(f'cannot read the plugin "{file}": {error.strerror}') from None


@contextmanager
def _blaming(files: Collection[str]) -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        frames = traceback.walk_tb(error.__traceback__)
        places = [f"{frame.f_code.co_filename}:{line}" for frame, line in frames if frame.f_code.co_filename in files]
        if isinstance(error, SyntaxError) and error.filename in files:
            raise NetbakeError(error.msg, place=f"{error.filename}:{error.lineno}") from None
        if not places:
            raise
        if not isinstance(error, NetbakeError):
            raise NetbakeError(f"{type(error).__name__}: {error}", place=places[-1]) from error
        if error.place:
            error.hint = f"{error.hint}\nIt comes from the plugin, at {places[-1]}.".strip()
        error.place = error.place or places[-1]
        raise
