"""Paths and commands, and writing files whole or not at all: a killed build must leave nothing that looks finished."""

from __future__ import annotations

import contextlib
import json
import os
import posixpath
import shlex
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

# Windows replaces no file that is open, as it may briefly be in a virus scanner or in a build that shares the cache.
_PATIENCE_SECONDS = 2 if os.name == "nt" else 0


def normalized(path: str, start: Path = Path()) -> str:
    """A path from `start` with no inner "..", for tools that take paths as text. "link/.." is the target's parent."""
    result = ""
    for part in PurePosixPath(path).parts:
        if part == ".." and os.name == "posix" and os.path.islink(start / result):  # noqa: PTH114
            real = os.path.realpath(start / result)
            result = real if posixpath.isabs(result) else os.path.relpath(real, start.resolve())
        result = posixpath.normpath(posixpath.join(result, part))
    return result


def relative(path: str | Path, start: str | Path = ".") -> str:
    """With forward slashes. It is absolute if the two are on different drives."""
    try:
        return Path(os.path.relpath(path, start)).as_posix()
    except ValueError:
        return Path(path).absolute().as_posix()


def split_words(command: str) -> list[str]:
    """By this system's rules, since on Windows a backslash is part of a path. Elsewhere it may raise ValueError."""
    if sys.platform == "win32":
        import ctypes

        split, count = ctypes.WinDLL("shell32").CommandLineToArgvW, ctypes.c_int()
        split.restype = ctypes.POINTER(ctypes.c_wchar_p)
        array = split(f"program {command}", ctypes.byref(count))  # the first word has rules of its own
        words = array[1 : count.value]
        ctypes.WinDLL("kernel32").LocalFree(array)
        return words
    return shlex.split(command)


def join_words(words: Iterable[str]) -> str:
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def move(path: Path, place: Path) -> None:
    """Replaces `place` in one step."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(PermissionError):
            path.replace(place)
            return
        time.sleep(0.02)
    path.replace(place)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a place to write to, which becomes `path` if all goes well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(6).hex()}.partial")
    try:
        yield partial
        move(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_bytes(text.encode())


def write_json(path: Path, data: object, indent: int | None = None) -> None:
    write_text(path, json.dumps(data, indent=indent) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())
