"""Reads YAML into a document. Scalars stay text until the schema says what they are.

YAML's own guesses would read the name `no` as a boolean, `1.10` as 1.1, `010` as 8 and `1e-5` as text.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import yaml

from netbake.errors import NetbakeError
from netbake.frontend.spec.document import Fields, Items, Text, Value, check_depth

_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_NULLS = ("", "~", "null", "Null", "NULL")
_PLAIN_TAGS = {None, "!", *(f"tag:yaml.org,2002:{name}" for name in ("str", "int", "float", "bool", "seq", "map"))}
# A key's value that is written as in Python, such as `kernel: (3, 3)`.
_TUPLE = re.compile(r"(:[ \t]+)\(([-+\w.$ ]+,[-+\w.$ ,]*)\)(?=[ \t]*(?:[,}#\r\n]|$))")
_GLOB_HINT = 'If it is a name that starts with "*", put it in quotes.'
_CONTROL_CHARACTER = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffe\uffff]")


def parse(data: bytes, shown: str) -> Value:
    text = _decode(data, shown)
    if control := _CONTROL_CHARACTER.search(text):
        line, column = text.count("\n", 0, control.start()) + 1, control.start() - text.rfind("\n", 0, control.start())
        cause = f"the control character U+{ord(control[0]):04X} cannot be in a spec"
        raise NetbakeError(cause, place=f"{shown}:{line}:{column}", hint="Is this a text file, and is it whole?")
    try:
        # Copying from a web page brings no-break spaces. Neither replacement moves a character, so places hold.
        plain = _TUPLE.sub(r"\1[\2]", text.replace("\xa0", " "))
        events = yaml.parse(plain, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        return _Composer(events, text, shown).document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, shown) from None


def _decode(data: bytes, shown: str) -> str:
    encoding = _encoding_of(data)
    try:
        return data.decode(encoding).replace("\ufeff", "")  # joining files brings byte-order marks
    except UnicodeDecodeError:
        raise NetbakeError(f"the file is not {encoding.upper()} text", place=shown, hint="Save it as UTF-8.") from None


def _encoding_of(data: bytes) -> str:
    if b"\0" not in data:  # UTF-16 and UTF-32 may pass for UTF-8, but have zeros
        with contextlib.suppress(UnicodeDecodeError):
            data.decode("utf-8")
            return "utf-8"
    import chardet  # it takes a tenth of a second to load its tables

    # A binary file is read as Latin-1, so that `parse` can point out its first control character.
    return chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)["encoding"] or "latin-1"


def _place(shown: str, mark: Any) -> str:
    return f"{shown}:{mark.line + 1}:{mark.column + 1}"


def _syntax_error(error: yaml.MarkedYAMLError, text: str, shown: str) -> NetbakeError:
    mark = error.problem_mark
    assert mark is not None
    line = [*text.splitlines(), ""][mark.line : mark.line + 1]
    if line and "\t" in line[0][: mark.column + 1]:
        return NetbakeError("YAML does not allow a tab here", place=_place(shown, mark), hint="Indent with spaces.")
    hint = ""
    if "cannot start any token" in str(error.problem) and line:
        hint = f'A value that starts with "{line[0][mark.column : mark.column + 1]}" needs quotes. Is this line YAML?'
    elif "alias" in str(error.context):
        hint = _GLOB_HINT
    elif error.context and error.context_mark:
        hint = f"Found {error.context} that starts on line {error.context_mark.line + 1}."
    if mark.index >= len(text.rstrip()):
        hint += " The file ends here: is it truncated, or is a bracket or quote left open?"
    return NetbakeError(f"invalid YAML: {error.problem}", place=_place(shown, mark), hint=hint.strip())


class _Composer:
    def __init__(self, events: Iterator[yaml.Event], text: str, shown: str) -> None:
        self._events, self._text, self._shown = events, text, shown
        self._anchors: dict[str, Value] = {}

    def document(self) -> Value:
        found: Value = None
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent) and (value := self._value(next(self._events), 1)) is not None:
                if found is not None:
                    raise NetbakeError("a spec is one YAML document, but another starts here", place=value.place)
                found = value
        return found

    def _value(self, event: yaml.Event, depth: int, *, is_name: bool = False) -> Value:
        assert isinstance(event, yaml.NodeEvent) and event.start_mark and event.end_mark
        place = _place(self._shown, event.start_mark)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise NetbakeError(
                    f'the alias "*{event.anchor}" has no finished anchor before it', place=place, hint=_GLOB_HINT
                )
            return self._anchors[event.anchor]
        if (tag := getattr(event, "tag", None)) not in _PLAIN_TAGS:
            raise NetbakeError(f'the tag "{tag}" is not supported', place=place, hint="Write a plain value.")
        value: Value
        if isinstance(event, yaml.ScalarEvent):
            is_null = event.implicit[0] and event.value in _NULLS and not (is_name and event.value)
            # A path needs its no-break spaces back. Spaces after an anchor or a tag come before the scalar's own.
            source = self._text[event.start_mark.index : event.end_mark.index]
            spaces = iter(re.findall("[ \xa0]", source)[-event.value.count(" ") :])
            value = None if is_null else Text(re.sub(" ", lambda _: next(spaces, " "), event.value), place)
        else:
            check_depth(depth, place)
            if isinstance(event, yaml.SequenceStartEvent):
                value = Items((self._value(item, depth + 1) for item in self._children()), place)
            else:
                value = self._fields(place, depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value
        return value

    def _children(self) -> Iterator[yaml.Event]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _fields(self, place: str, depth: int) -> Fields:
        own: dict[str, Value] = {}
        for event in self._children():
            key = self._value(event, depth, is_name=True)
            if not isinstance(key, Text):
                raise NetbakeError("a key must be a name", place=_place(self._shown, event.start_mark))
            if key in own:
                first = Fields(own.items(), place).place_of(key)
                raise NetbakeError(f'the key "{key}" is repeated', place=key.place, hint=f"The first is at {first}.")
            own[key] = self._value(next(self._events), depth, is_name=key == "name")
        if "<<" not in own:
            return Fields(own.items(), place)
        merged = own.pop("<<")
        for base in merged if isinstance(merged, Items) else [merged]:
            if not isinstance(base, Fields):
                raise NetbakeError('"<<" merges a mapping, or a list of mappings', place=place)
            own.update((key, value) for key, value in base.items() if key not in own)
        return Fields(own.items(), place)
