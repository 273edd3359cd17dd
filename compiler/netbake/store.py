"""A content-addressed folder that checks what it reads. The step cache and the build rules' cache are both one.

cas/SHA256 holds a file's bytes, and ac/KEY a line of text that names such files. Each is written by renaming, so any
number of processes may share the folder.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import shutil
from pathlib import Path
from typing import BinaryIO, NamedTuple

from netbake.files import replacing

FORMAT = "netbake-cache 1"


class DamagedError(Exception):
    pass


class Blob(NamedTuple):
    sha256: str
    size: int
    is_executable: bool

    @staticmethod
    def of(file: Path) -> Blob:
        with file.open("rb") as content:
            digest, status = hashlib.file_digest(content, "sha256").hexdigest(), os.fstat(content.fileno())
        return Blob(digest, status.st_size, bool(status.st_mode & 0o100))

    def copy(self, source: BinaryIO, destination: Path) -> Path:
        """Leaves `destination` alone unless `source` has the right bytes."""
        digest = hashlib.sha256()
        with replacing(destination) as partial:
            partial.touch(0o777 if self.is_executable else 0o666)
            with partial.open("wb") as output:
                while chunk := source.read(min(self.size - output.tell(), 1 << 20)):
                    digest.update(chunk)
                    output.write(chunk)
            if digest.hexdigest() != self.sha256:
                raise DamagedError
        return destination


def sealed(key: str, text: str) -> bytes:
    """An entry's bytes. The checksum covers the key, so that no entry can pass for another's."""
    line = f"{FORMAT} {key} {text}"
    return f"{line} {hashlib.sha256(line.encode()).hexdigest()}\n".encode()


def unsealed(key: str, entry: bytes) -> str:
    text = entry.decode(errors="replace").removeprefix(f"{FORMAT} {key} ").rpartition(" ")[0]
    if sealed(key, text) != entry:
        raise DamagedError
    return text


class Store:
    """Reading raises FileNotFoundError or DamagedError. Writing replaces what is there, which mends any damage."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, table: str, name: str) -> Path:
        return self.folder / table / name[:2] / name

    def get_entry(self, key: str) -> str:
        return unsealed(key, touched(self.path("ac", key)).read_bytes())

    def put_entry(self, key: str, text: str) -> None:
        with replacing(self.path("ac", key)) as partial:
            partial.write_bytes(sealed(key, text))

    def get_file(self, blob: Blob, destination: Path) -> None:
        with touched(self.path("cas", blob.sha256)).open("rb") as content:
            blob.copy(content, destination)

    def put_file(self, blob: Blob, file: Path, *, may_link: bool = False) -> None:
        """A link spares the copy, but shares the file's time, so it suits only a file that no build tool looks at."""
        with replacing(self.path("cas", blob.sha256)) as partial:
            with contextlib.suppress(OSError):  # as on another file system
                if may_link:
                    partial.hardlink_to(file)
            if not partial.exists():
                shutil.copyfile(file, partial)


def touched(path: Path) -> Path:
    """Marks a file as used, for whoever trims the folder by age."""
    with contextlib.suppress(OSError):
        os.utime(path)
    return path
