"""Tuning files: a line of JSON that names the format, then a line for each record, sorted.

Blank lines part the records, so that version control can merge changes to neighbours.
"""

from __future__ import annotations

import hashlib
import json
import math
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from netbake.autoschedule import Goal
from netbake.errors import NetbakeError, NetbakeWarning
from netbake.target import Target
from netbake.te import Function
from netbake.te.serialize import function_to_json

FORMAT, VERSION = "netbake tuning", 1


class Key(NamedTuple):
    """What a record is for. A function holds neither the values of weights nor the names of layers."""

    structure: str
    threads: int
    optimize: str
    target: str


@dataclass(frozen=True)
class Record:
    """Builds replay `trace` on `algorithm`. The rest is for people, and for the search to go on from."""

    kernel: str
    key: Key
    algorithm: str
    trace: str
    decisions: Mapping[str, Any]
    speed_up: float = field(default=1, compare=False)
    place: str = field(default="", compare=False)


Records: TypeAlias = Mapping[Key, Record]


def key_of(function: Function, target: Target, goal: Goal) -> Key:
    structure = hashlib.sha256(json.dumps({**function_to_json(function), "name": ""}).encode()).hexdigest()[:16]
    return Key(structure, goal.threads, "size" if goal.is_size else "speed", str(target))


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
    warnings.warn(f"{reason.place}: {reason.cause}; default schedules are used instead", NetbakeWarning, stacklevel=2)


def _parsed(line: str) -> Any:
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None


def _to_json(record: Record) -> dict[str, Any]:
    return {
        "kernel": record.kernel,
        "structure": record.key.structure,
        "threads": record.key.threads,
        "optimize": record.key.optimize,
        "speed_up": round(record.speed_up, 2),
        "algorithm": record.algorithm,
        "decisions": dict(sorted(record.decisions.items())),
        "target": record.key.target,
        "trace": json.loads(record.trace),
    }


def _from_json(data: Any, place: str) -> Record | None:
    match data:
        case {
            "kernel": str(kernel),
            "structure": str(structure),
            "threads": int(threads),
            "optimize": str(optimize),
            "speed_up": int() | float() as speed_up,
            "algorithm": str(algorithm),
            "decisions": dict(decisions),
            "target": str(target),
            "trace": dict(trace),
        } if 0 < speed_up < math.inf:
            key = Key(structure, threads, optimize, target)
            return Record(kernel, key, algorithm, json.dumps(trace), decisions, speed_up, place)
    return None
