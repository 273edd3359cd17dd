"""Paths, and writing files whole or not at all: a killed build must leave nothing that looks finished."""

from __future__ import annotations

import contextlib
import json
import os
import posixpath
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any


def normalized(path: str, start: Path = Path()) -> str:
    """A path from `start` with no inner "..", for tools that take paths as text. "link/.." is the target's parent."""
    result = ""
    for part in PurePosixPath(path).parts:
        if part == ".." and os.name == "posix" and os.path.islink(start / result):  # noqa: PTH114
            real = os.path.realpath(start / result)
            result = real if posixpath.isabs(result) else os.path.relpath(real, start.resolve())
        result = posixpath.normpath(posixpath.join(result, part))
    return result


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a place to write to, which becomes `path` if all goes well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(6).hex()}.partial")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_bytes(text.encode())


def write_json(path: Path, data: object, indent: int | None = None) -> None:
    write_text(path, json.dumps(data, indent=indent) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
