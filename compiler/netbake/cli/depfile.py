"""Writes a depfile that Make and Ninja read alike. They share few escapes, so some names cannot be written."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path

import netbake
from netbake.errors import NetbakeError
from netbake.files import relative

_MISREAD = re.compile(
    r"""[\x00-\x1f\x7f;|'"`&*?^<>]  # Ninja ends a name there, and keeps any backslash that Make would want before it
    | \\(?!\w) | [ :]$  # the two disagree on what is escaped
    | ^~ | \)$ | ^[+!]?=  # to Make, a home folder, a member of an archive and an assignment""",
    re.VERBOSE,
)
# Before the colon, these make an assignment or a pattern of the rule.
_MISREAD_IN_TARGET = re.compile("[=%]")


def make_rules(target: Path, sources: Sequence[Path]) -> str:
    """As `cc -MD -MP` writes them: an empty rule for each source lets a build go on once it is gone."""
    name = target.as_posix()
    if fault := _fault(name) or "".join(_MISREAD_IN_TARGET.findall(name)[:1]):
        raise _refusal(name, fault)
    names = [*map(_source_name, sources)]
    if "=" in names[0]:
        # Make takes "target: a=b" for an assignment, but not if another name comes first.
        first = next((name for name in names if "=" not in name), None) or _source_name(Path(netbake.__file__), "=")
        names = [*dict.fromkeys([first, *names])]
    listed = "".join(f" \\\n  {_escaped(name)}" for name in names)
    empty = "".join(f"\n{_escaped(name)}:\n" for name in names if not _MISREAD_IN_TARGET.search(name))
    return f"{_escaped(target.as_posix())}:{listed}\n{empty}"


def _source_name(path: Path, avoided: str = "\0") -> str:
    """Any way to the file will do, and another may lack the trouble, as when that is in the working directory."""
    real = path.resolve()
    for way in (path, Path(relative(real)), real):
        if not _fault(name := way.as_posix()) and avoided not in name:
            return name
    raise _refusal(path.as_posix(), _fault(path.as_posix()) or avoided)


def _fault(name: str) -> str:
    if found := _MISREAD.search(name):
        return found[0]
    # Make takes brackets as they are only if they match no other file.
    others = "[" in name and ("\\" in name or set(glob.glob(name)) - {name})  # noqa: PTH207 (it may be absolute)
    return "[" if others else ""


def _refusal(name: str, fault: str) -> NetbakeError:
    return NetbakeError(
        f"a depfile cannot name {name!r}, because Make or Ninja would misread the {fault!r}",
        hint="Rename it, or run netbake from inside the folder that has this character, with relative paths.",
    )


def _escaped(name: str) -> str:
    drive, rest = os.path.splitdrive(name)
    return drive + re.sub("([ #:])", r"\\\1", rest).replace("$", "$$")
