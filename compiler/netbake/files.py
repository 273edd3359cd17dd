"""Writes files whole or not at all: a killed build must leave nothing that looks finished."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a place to write to, which becomes `path` if all goes well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def dumping(path: Path | None) -> Iterator[Callable[[str, object], None] | None]:
    """Gives a function that adds the IR after a pass to `path`. The file is kept if a later pass fails, to show why."""
    parts: list[str] = []
    try:
        yield None if path is None else lambda name, ir: parts.append(f"# after {name}\n{ir}\n\n")
    finally:
        if path is not None:
            write_text(path, "".join(parts))


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_bytes(text.encode())


def write_json(path: Path, data: object, indent: int | None = None) -> None:
    write_text(path, json.dumps(data, indent=indent) + "\n")
