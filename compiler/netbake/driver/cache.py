"""The step cache of `netbake compile`, `netbake.compile` and the tuner. Trouble with it is at most a warning.

Only running a step tells which of the user's files it reads. So a job's key leads to a list of those files, and the key
together with their content leads to the results.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import platformdirs

from netbake.errors import NetbakeError, warn
from netbake.store import Blob, DamagedError, Store

DEFAULT_LIMIT = 5 * 10**9
# The file "written" grows by a byte for this many, so that the folder need not be listed after every build.
_TALLY_UNIT = 1 << 16
_INTERMEDIATES = (".o", ".bin")  # large, and never handed to the user
_IN_USE = [PermissionError] if os.name == "nt" else []  # Windows deletes no file that another build has open


class Result(NamedTuple):
    """What a step did, besides writing its files."""

    read: Sequence[str]
    warnings: Sequence[str]


def digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()


def parse_size(text: str, name: str) -> int:
    import pydantic

    with contextlib.suppress(pydantic.ValidationError):
        if re.fullmatch(r"\d+(\.\d+)? *[A-Za-z]*", text.strip()):
            return int(pydantic.TypeAdapter(pydantic.ByteSize).validate_python(text))
    raise NetbakeError(f'{name} takes a size such as 500M or 2G, not "{text}"')


def _stamp(path: Path) -> tuple[int, int, int]:
    """Steps write by renaming, so a new file differs in this even within one tick of the clock."""
    return (status := path.stat()).st_ino, status.st_size, status.st_mtime_ns


class StepCache:
    def __init__(self) -> None:
        self.folder = Path(os.environ.get("NETBAKE_CACHE") or platformdirs.user_cache_dir("netbake")).expanduser()
        limit = os.environ.get("NETBAKE_CACHE_SIZE")
        self.limit = parse_size(limit, "NETBAKE_CACHE_SIZE") if limit else DEFAULT_LIMIT
        self._store, self._is_writable = Store(self.folder), True
        self._outputs: dict[Path, tuple[object, str]] = {}

    def get(self, key: str, outputs: Mapping[str, Path], content: Callable[[str], object]) -> Result | None:
        """Writes the outputs, if it has them all. `content` identifies what one of the user's files now holds."""
        with contextlib.suppress(OSError, DamagedError):
            read = json.loads(self._store.get_entry(key))
            blobs, warnings = json.loads(self._store.get_entry(digest([key, read, [*map(content, read)]])))
            for name, path in outputs.items():
                self._store.get_file(blob := Blob(*blobs[name]), path)
                self._outputs[path] = _stamp(path), blob.sha256
            return Result(read, warnings)
        return None

    def put(self, key: str, outputs: Mapping[str, Path], content: Callable[[str], object], result: Result) -> None:
        if not self._is_writable:
            return
        blobs, read = {name: Blob.of(path) for name, path in outputs.items()}, result.read
        try:
            for name, path in outputs.items():
                self._store.put_file(blobs[name], path, may_link=path.suffix in _INTERMEDIATES)
                self._outputs[path] = _stamp(path), blobs[name].sha256
            self._store.put_entry(digest([key, read, [*map(content, read)]]), json.dumps([blobs, result.warnings]))
            self._store.put_entry(key, json.dumps(read))
            self.note_written(sum(blob.size for blob in blobs.values()))
        except OSError as error:
            self._is_writable = False
            warn(f'cannot write to the cache "{self.folder}": {error.strerror}; NETBAKE_CACHE can name another folder')

    def known_content(self, path: Path) -> str | None:
        """The hash of an output that has passed through here, which spares the next step reading it for its key."""
        stamp, sha256 = self._outputs.get(path, (None, None))
        return sha256 if stamp and path.exists() and stamp == _stamp(path) else None

    def note_written(self, size: int) -> None:
        with (self.folder / "written").open("ab") as tally:
            tally.write(b"." * (size // _TALLY_UNIT + 1))

    def keep_within_limit(self) -> None:
        """Each time that a tenth of the limit has been written, it makes room for the next tenth."""
        with contextlib.suppress(OSError):
            if (self.folder / "written").stat().st_size * _TALLY_UNIT > self.limit // 10:
                (self.folder / "written").unlink()
                self.trim(self.limit - self.limit // 10)

    def files(self) -> list[tuple[Path, int]]:
        """Each with its size, the least recently used first. Whatever else the folder holds is not ours."""
        found = []
        for path in (path for pattern in ("ac/??/*", "cas/??/*", "downloads/*") for path in self.folder.glob(pattern)):
            with contextlib.suppress(FileNotFoundError):
                if re.fullmatch(r"\.?[0-9a-f]{64}(\..*partial)?", path.name):
                    found.append(((status := path.stat()).st_mtime_ns, path, status.st_size))
        return [(path, size) for _, path, size in sorted(found)]

    def trim(self, limit: int) -> None:
        files = self.files()
        excess = sum(size for _, size in files) - limit
        for path, size in files:
            if excess > 0 or not limit:
                with contextlib.suppress(*_IN_USE):
                    path.unlink(missing_ok=True)
                    excess -= size
