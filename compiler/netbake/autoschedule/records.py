"""Tuning files: a line of JSON that names the format, then a line for each record, sorted.

Blank lines part the records, so that version control can merge changes to neighbours.
"""

from __future__ import annotations

import hashlib
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from netbake.autoschedule.algorithm import Goal
from netbake.errors import NetbakeError, warn
from netbake.target import Target
from netbake.te import Function
from netbake.te.names import names_of, with_names
from netbake.te.serialize import function_to_json

FORMAT, VERSION = "netbake tuning", 1
_MEMBERS: dict[str, Any] = dict.fromkeys(("kernel", "structure", "optimize", "algorithm", "target", "form"), str)
_MEMBERS |= {"threads": int, "speed_up": int | float, "decisions": dict, "trace": dict, "names": list, "models": list}


class Key(NamedTuple):
    """What a record is for. A function holds neither the values of weights nor the names of layers."""

    digest: str
    threads: int
    optimize: str
    target: str


@dataclass(frozen=True, kw_only=True)
class Record:
    """A line of the file, member by member. docs/tuning.md says what each means."""

    kernel: str
    structure: str
    threads: int
    optimize: str
    speed_up: float = field(default=1, compare=False)
    algorithm: str
    decisions: Mapping[str, Any]
    target: str
    trace: str
    # Those that were written before these three existed lack them.
    form: str = ""
    names: Sequence[str] = ()
    models: Sequence[str] = field(default=(), compare=False)
    place: str = field(default="", compare=False)

    @property
    def key(self) -> Key:
        target = _without_features(self.target) if self.form else self.target
        return Key(self.form or self.structure, self.threads, self.optimize, target)

    def is_for(self, targets: Iterable[Target], goal: Goal) -> bool:
        is_for_target = _without_features(self.target) in [_without_features(str(target)) for target in targets]
        return is_for_target and (self.threads, self.optimize) == (goal.threads, goal.optimize)


Records: TypeAlias = Mapping[Key, Record]


def keys_of(function: Function, target: Target, goal: Goal) -> tuple[Key, Key]:
    """By `form`, which has no names and none of LLVM's features, since both change; and by `structure`."""
    nameless = with_names(function, [str(number) for number in range(len(names_of(function)))])
    form = _digest([{**function_to_json(nameless), "name": ""}, target.core.vector_bytes])
    released = {**function_to_json(function), "name": ""}
    # When `structure` was the only key, the max_pool layer had the combiner "max".
    released["nodes"] = [["reduce", "max", n[2]] if n[:2] == ["reduce", "max_nan"] else n for n in released["nodes"]]
    return (
        Key(form, goal.threads, goal.optimize, _without_features(str(target))),
        Key(_digest(released), goal.threads, goal.optimize, str(target.with_cflags([]))),
    )


def format_records(records: Iterable[Record]) -> str:
    lines = sorted(json.dumps(_to_json(record)) for record in records)
    return "\n\n".join([json.dumps({"format": FORMAT, "version": VERSION}), *lines]) + "\n"


def read_records(path: Path, shown: str) -> dict[Key, Record]:
    """Skips a damaged line with a warning, but refuses a file that is not a tuning file of this version."""
    try:
        text = path.read_bytes().decode("utf-8-sig", errors="replace")
    except OSError as error:
        raise NetbakeError(f"cannot read the tuning file: {error.strerror}", place=shown) from None
    lines = [(f"{shown}:{number}", _parsed(line)) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
    headers = {place: data for place, data in lines if isinstance(data, dict) and data.get("format") == FORMAT}
    if lines and not headers:
        raise NetbakeError("this is not a tuning file, or it has lost its first line", place=shown)
    for place, header in headers.items():
        if (version := header.get("version")) != VERSION:
            raise NetbakeError(f"the tuning file has version {version!r}; this netbake reads {VERSION}", place=place)
    records = []
    for place, data in lines:
        if record := _from_json(data, place):
            records.append(record)
        elif place not in headers:
            warn_unused(NetbakeError("this record is damaged", place=place))
    # A merge may leave two records for one kernel.
    return {record.key: record for record in sorted(records, key=lambda record: (record.speed_up, record.trace))}


def usable_records(path: Path, shown: str) -> Records:
    """For a build, which goes on without a file that it cannot use."""
    try:
        if not path.exists():
            raise NetbakeError("the tuning file does not exist until `netbake tune` writes it", place=shown)
        return read_records(path, shown)
    except NetbakeError as error:
        warn_unused(error)
        return {}


def warn_unused(reason: NetbakeError) -> None:
    """No tuning file can fail a build: without it the model is just as right."""
    warn(f"{reason.place}: {reason.cause}; default schedules are used instead")


def _parsed(line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data).encode()).hexdigest()[:16]


def _without_features(target: str) -> str:
    return re.sub(r" -(mattr|cflags)=\S+", "", target)


def _to_json(record: Record) -> dict[str, Any]:
    members = {name: value for name, value in vars(record).items() if name != "place" and value not in ("", ())}
    decisions = dict(sorted(record.decisions.items()))
    return members | {"speed_up": round(record.speed_up, 2), "decisions": decisions, "trace": json.loads(record.trace)}


def _from_json(data: Any, place: str) -> Record | None:
    given: Any = {"form": "", "names": [], "models": [], **data} if isinstance(data, dict) else {}
    members = {name: given[name] for name, kind in _MEMBERS.items() if isinstance(given.get(name), kind)}
    if len(members) < len(_MEMBERS) or not 0 < members["speed_up"] < math.inf:
        return None
    if not all(name and isinstance(name, str) for name in (*members["names"], *members["models"])):
        return None
    members.update(trace=json.dumps(members["trace"]), names=tuple(members["names"]), models=tuple(members["models"]))
    return Record(**members, place=place)
