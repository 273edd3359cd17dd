"""Reads `dims`: a size or a range for each named dimension."""

from __future__ import annotations

import numbers
import re
from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

from netbake import te
from netbake.errors import NetbakeError, blame, suggest
from netbake.frontend.spec.document import describe, place_of
from netbake.te.size import MAX_DIM

Dims: TypeAlias = Mapping[str, int | str]

_ENDS = re.compile(r"\s*(\d{1,100})\s*(?:\.\.\s*(\d{1,100})\s*)?", re.ASCII)
# How ranges are written elsewhere: 1-5, 1...5, 1:5, 1 to 5, 1..=5.
_TWO_ENDS = re.compile(r"(\d{1,10})\s*(?:\.{3,}|\.\.=|[-\u2013\u2026:~]|to)\s*(\d{1,10})", re.ASCII)


def read_dims(written: Mapping[Any, int | str], override: Dims) -> dict[str, int]:
    """`written` are the spec's. A range gives a ranged size."""
    return {name: _read(name, given) for dims in (written, override) for name, given in dims.items()}


def _read(name: str, given: object) -> int:
    with blame(place=place_of(given) if isinstance(given, str) else ""):
        low, high = _ends(name, given)
        if high > MAX_DIM:
            hint = "Memory is planned for that size, so give the largest that you need."
            raise NetbakeError(f'the dimension "{name}" must be at most {MAX_DIM:,}, but reaches {high:,}', hint=hint)
        if low > high:
            cause = f'the range of "{name}" is empty, because {low} is more than {high}'
            raise NetbakeError(cause, hint=f"Write {high}..{low}.")
        if high < 1:
            raise _malformed(name, given)
        return te.dim(name, low, high)


def _ends(name: str, given: object) -> tuple[int, int]:
    if isinstance(given, numbers.Integral) and not isinstance(given, bool):
        return int(given), int(given)
    if isinstance(given, str) and (found := _ENDS.fullmatch(given)):
        return int(found[1]), int(found[2] or found[1])
    raise _malformed(name, given)


def _malformed(name: str, given: object) -> NetbakeError:
    text, hint = str(given).strip(), ""
    if ends := _TWO_ENDS.fullmatch(text):
        hint = f"Write {ends[1]}..{ends[2]}. Both ends are included."
    elif text.startswith("..") or text.endswith("..") or text in ("-1", "?", "*", "None", "dynamic"):
        hint = "A range needs both ends, because memory is planned for the upper one."
    shown = describe(given) if isinstance(given, str) else repr(given)
    cause = f'the dimension "{name}" must be a whole number from 1 up, or a range such as 1..256, but is {shown}'
    return NetbakeError(cause, hint=hint)


def check_dims(given: Collection[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            cause = f'`dims` gives "{name}" a size, but the model has no such dimension'
            raise NetbakeError(cause, place=place_of(name), hint=suggest(name, known))
