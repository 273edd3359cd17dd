"""What one build remembers for the next: files' hashes and the compiler's answers. Losing it costs only time."""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import importlib
import json
import os
import time
import zlib
from collections.abc import Callable
from pathlib import Path

import SCons.Action
import SCons.SConsign
import SCons.Util
from SCons.Node.FS import get_default_fs

from netbake.worker import Json

_VERSION = 2
_SECOND = 10**9
_TICK = _SECOND // 50  # file times advance every 10 ms at most on Linux, and every 16 ms on Windows
_HASHED_IN_A_TICK = 10 * 10**6  # bytes
_LARGE_BYTES = 1 << 20


def stamp(path: str, tick: int = _TICK) -> list[int] | None:
    """Changes whenever the file does. Programs can restore a modification time, but not a change time.

    Python on Windows gives the time of creation in place of the latter.
    """
    try:
        status = os.stat(path)  # noqa: PTH116 (a build with nothing to do makes hundreds of these calls)
    except OSError:
        return []
    # The file system's clock ticks slowly, so a file that has just changed could change again unseen.
    tick = tick if status.st_ctime_ns % _SECOND else 2 * _SECOND
    if time.time_ns() - max(status.st_ctime_ns, status.st_mtime_ns if os.name == "nt" else 0) < tick:
        return None
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino]


def content_hash(path: str, *, may_be_quick: bool, is_target: bool) -> str:
    """The signature that SCons would give the file, or a quicker one if it is large and the user chose no format."""
    size, hash_format = Path(path).stat().st_size, SCons.Util.get_hash_format()
    is_large = size > _LARGE_BYTES
    # Only a later build would write a target again, and that is more than a tick away.
    if (seen := stamp(path, tick=0 if is_target and is_large else _TICK)) is None and size > _HASHED_IN_A_TICK:
        time.sleep(_TICK / _SECOND)  # so that the hash can be remembered
        seen = stamp(path)
    find = functools.partial(SCons.Util.hash_file_signature, path, _LARGE_BYTES)
    if may_be_quick and is_large and not hash_format:
        hash_format, find = "quick", functools.partial(_quick_hash, path)
    return str(memoize(f"hash {path}", None if seen is None else [*seen, hash_format], find))


def _quick_hash(path: str) -> str:
    """On Zen 3, MD5 takes 1.5 ms a megabyte, SHA-1 0.7 and XXH3 0.15."""
    try:
        digest = importlib.import_module("xxhash").xxh3_128
    except ImportError:  # SCons runs in a host's own Python
        digest = "sha1"
    with Path(path).open("rb") as file:
        return str(hashlib.file_digest(file, digest).hexdigest())


def memoize(slot: str, validity_key: Json, find: Callable[[], Json]) -> Json:
    """What `find` gave for this slot, if `validity_key` is as it was then. With None, it always runs."""
    store = _store()
    entry = store.entries.get(slot)
    if entry is None or validity_key is None or entry[0] != validity_key:
        entry = store.entries[slot] = [validity_key, find()]
        store.is_changed = True
    return entry[1]


def peek(slot: str) -> Json:
    """The slot's latest value, however old."""
    return _store().entries.get(slot, [None, None])[1]


class _Store:
    """A file beside the signature database: a checksum, then JSON."""

    def __init__(self) -> None:
        beside = Path(SCons.SConsign.DB_Name or "").parent
        self.path = Path(get_default_fs().Top.get_abspath(), beside, ".sconsign.netbake")
        self.entries: dict[str, Json] = {}
        self.is_changed = False
        with contextlib.suppress(OSError):
            head, _, body = self.path.read_bytes().partition(b"\n")
            if head == _head(body):
                self.entries = json.loads(body)
        atexit.register(self.save)

    def save(self) -> None:
        if self.is_changed and SCons.Action.execute_actions:
            kept = {s: e for s, e in self.entries.items() if not s.startswith("hash ") or Path(s[5:]).exists()}
            body = json.dumps(kept, separators=(",", ":")).encode()
            with contextlib.suppress(OSError):
                self.path.write_bytes(_head(body) + b"\n" + body)


def _head(body: bytes) -> bytes:
    return f"netbake {_VERSION} {zlib.crc32(body):08x}".encode()


@functools.cache
def _store() -> _Store:
    return _Store()
