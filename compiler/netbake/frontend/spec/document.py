"""A spec's values, each of which knows its place."""

from __future__ import annotations

import json
import re
import unicodedata
from collections.abc import Iterable
from typing import Self, TypeAlias

from netbake.errors import NetbakeError
from netbake.frontend import limits


class Text(str):
    """A scalar. Accents and no-break spaces are normalised so that names compare equal. Paths use it as `written`."""

    written: str
    place: str

    def __new__(cls, text: str, place: str = "") -> Self:
        self = super().__new__(cls, unicodedata.normalize("NFC", text.replace("\xa0", " ")))
        self.written, self.place = text, place
        return self


class Items(list["Value"]):
    def __init__(self, items: Iterable[Value], place: str) -> None:
        super().__init__(items)
        self.place = place
        self.size, self.depth = _measure(self, place)


class Fields(dict[str, "Value"]):
    """A mapping. Its keys are `Text` too."""

    def __init__(self, fields: Iterable[tuple[str, Value]], place: str) -> None:
        super().__init__(fields)
        self.place = place
        self.size, self.depth = _measure(self.values(), place)

    def place_of(self, key: object) -> str:
        return next((own.place for own in self if own == key and isinstance(own, Text)), self.place)


Value: TypeAlias = Text | Items | Fields | None


def place_of(text: str) -> str:
    """Where the spec has a name, if it comes from a spec."""
    return text.place if isinstance(text, Text) else ""


def describe(value: object) -> str:
    match value:
        case None:
            return "empty"
        case list():
            return "a list"
        case dict():
            return "a mapping"
    return f'"{value}"' if len(str(value)) <= 80 else f'"{str(value)[:80]}…"'


def as_yaml(text: str) -> str:
    """Any text as a YAML scalar, in quotes if it needs them."""
    if re.fullmatch(r"[\w/][\w./-]*|\.\./[\w./-]+", text) and text.lower() != "null":
        return text
    quoted = json.dumps(text, ensure_ascii=False)
    return "".join(character if character.isprintable() else f"\\U{ord(character):08x}" for character in quoted)


def _measure(children: Iterable[Value], place: str) -> tuple[int, int]:
    """The size and depth of a collection. Aliases share their values, so these can be far past those of the file."""
    size = depth = 1
    for child in children:
        if isinstance(child, Items | Fields):
            size, depth = size + child.size, max(depth, child.depth + 1)
        else:
            size += 1
    if size > limits.SPEC_VALUES:
        cause = f"with aliases and arguments expanded, this is past the limit of {limits.SPEC_VALUES:,} values"
        raise NetbakeError(cause, place=place)
    check_depth(depth, place)
    return size, depth


def check_depth(depth: int, place: str) -> None:
    if depth > limits.NESTING:
        raise NetbakeError(f"nesting is past the limit of {limits.NESTING} levels", place=place)
