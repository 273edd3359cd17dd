"""A CacheDir that checks what it reads, in front of an optional HTTP server. Trouble with either is only a warning.

Both have the same layout: cas/SHA256 holds a file's bytes, and ac/KEY says which bytes a target's signature led to.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import SCons.Action
import SCons.CacheDir
import SCons.Node.FS
import SCons.Util

from netbake_scons.errors import RuleError, blame, callers_place, stopping
from netbake_scons.internals import Env, Node
from netbake_scons.server import Server

_FORMAT = "netbake-cache 1"
_LONGEST_ENTRY = 1024


def cache(
    env: Env,
    directory: str | os.PathLike[str] | Node,
    url: str | None = None,
    *,
    read_only: bool = False,
    timeout: float = 10,
) -> None:
    """Caches every target of `env`, and of its later clones, in `directory` and on the server at `url`.

    With `read_only` nothing is sent to the server. `timeout` is the most seconds of silence to wait for.
    """
    with stopping(), blame(callers_place()):
        if not isinstance(directory, str | os.PathLike | SCons.Node.FS.Base):
            raise RuleError(f"the cache's directory must be a path, not {directory!r}")
        remote = Server(url, os.environ.get("NETBAKE_CACHE_TOKEN", ""), timeout, read_only, _warn) if url else None
    path = str(_folder(env, directory)).replace("$", "$$")
    env.CacheDir(path, type("Cache", (CheckedCache,), {"server": remote}))


def _folder(env: Env, directory: Any) -> Path:
    """A relative path starts at the build file's source directory, so that all variants share the folder."""
    if isinstance(directory, SCons.Node.FS.Base):
        return Path(directory.get_abspath())
    path = env.subst(os.fspath(directory))
    if path.startswith("#"):
        return Path(env.fs.Top.get_abspath(), path[1:].lstrip("/\\"))
    return Path(env.fs.getcwd().srcnode().get_abspath(), Path(path).expanduser())


class Entry(NamedTuple):
    sha256: str
    size: int
    is_executable: bool

    def spell(self, key: str) -> bytes:
        """The checksum covers the key, so that no entry can pass for another's."""
        text = f"{_FORMAT} {key} {self.sha256} {self.size} {self.is_executable:d}"
        return f"{text} {hashlib.sha256(text.encode()).hexdigest()}\n".encode()

    @staticmethod
    def parse(data: bytes, key: str) -> Entry:
        if found := re.search(rb" ([0-9a-f]{64}) (\d{1,15}) ([01]) ", data):
            entry = Entry(found[1].decode(), int(found[2]), found[3] == b"1")
            if entry.spell(key) == data:
                return entry
        raise DamagedError


class DamagedError(Exception):
    pass


class CheckedCache(SCons.CacheDir.CacheDir):  # type: ignore[misc]
    server: Server | None = None

    def __init__(self, path: str | None) -> None:
        super().__init__(None)  # which would write a configuration, and stop the build if that were damaged
        self.path = path

    def cachepath(self, node: Node) -> tuple[str | None, str | None]:
        if not self.is_enabled():
            return None, None
        path = self._path("ac", _key(node))
        return str(path.parent), str(path)

    def get_cachedir_csig(self, node: Node) -> str:
        """For dry runs, in which a target that would have been retrieved is not there to be hashed."""
        with contextlib.suppress(OSError, DamagedError):
            entry = Entry.parse(self._path("ac", key := _key(node)).read_bytes(), key)
            return str(SCons.Util.hash_file_signature(str(self._path("cas", entry.sha256))))
        return ""

    def retrieve(self, node: Node) -> bool:
        if not self.is_enabled():
            return False
        key = _key(node)
        self.requests += 1
        if SCons.Action.execute_actions:
            is_found = self._from_folder(node, key) or self._from_server(node, key)
        else:
            is_found = self._path("ac", key).exists()
        self.hits += is_found
        self.CacheDebug(f"CacheRetrieve(%s):  %s {'retrieved' if is_found else 'not in cache'}\n", node, key)
        if is_found and SCons.CacheDir.cache_show:
            node.build(presub=0, execute=0)
        elif is_found and SCons.Action.print_actions:
            sys.stdout.write(f"Retrieved `{node.get_internal_path()}' from cache\n")
        return is_found

    def push(self, node: Node) -> None:
        file = Path(node.get_abspath())
        if not self.is_enabled() or self.is_readonly() or not SCons.Action.execute_actions:
            return
        if node.nocache or file.is_symlink() or not file.is_file():
            return
        with file.open("rb") as content:
            key, digest = _key(node), hashlib.file_digest(content, "sha256").hexdigest()
        entry = Entry(digest, file.stat().st_size, bool(file.stat().st_mode & 0o100))
        self.CacheDebug("CachePush(%s):  pushing to %s\n", node, key)
        self._to_folder(file, key, entry)
        if self.server and self.server.put(f"cas/{entry.sha256}", file):
            self.server.put(f"ac/{key}", entry.spell(key))  # last, so that it never names bytes that are not there

    def _from_folder(self, node: Node, key: str) -> bool:
        try:
            entry = Entry.parse(self._path("ac", key).read_bytes(), key)
            with self._path("cas", entry.sha256).open("rb") as content:
                _copy(content, Path(node.get_abspath()), entry)
        except (FileNotFoundError, NotADirectoryError):
            return False
        except (OSError, DamagedError):
            _warn(f'the entry for "{node}" is damaged, and was not used')
            return False
        for path in (self._path("ac", key), self._path("cas", entry.sha256)):
            with contextlib.suppress(OSError):
                os.utime(path)  # so that whoever prunes the folder by age keeps what is in use
        return True

    def _from_server(self, node: Node, key: str) -> bool:
        if self.server is None:
            return False
        file = Path(node.get_abspath())
        try:
            entry = self.server.get(f"ac/{key}", lambda reply: Entry.parse(reply.read(_LONGEST_ENTRY), key))
            if entry is None or not self.server.get(f"cas/{entry.sha256}", lambda reply: _copy(reply, file, entry)):
                return False
        except DamagedError:
            _warn(f'the server\'s entry for "{node}" is damaged, and was not used')
            return False
        if not self.is_readonly():
            self._to_folder(file, key, entry)
        return True

    def _to_folder(self, file: Path, key: str, entry: Entry) -> None:
        """Whatever is there is written over, which mends it if it was damaged."""
        try:
            with file.open("rb") as content:
                _copy(content, self._path("cas", entry.sha256), entry._replace(is_executable=False))
            with _replacing(self._path("ac", key), is_executable=False) as output:
                output.write(entry.spell(key))
        except (OSError, DamagedError) as error:
            _warn(f'cannot write to "{self.path}": {getattr(error, "strerror", "a target changed as it was copied")}')

    def _path(self, table: str, name: str) -> Path:
        return Path(self.path or "", table, name[:2], name)


def _key(node: Node) -> str:
    return hashlib.sha256(f"{_FORMAT} {node.get_cachedir_bsig()}".encode()).hexdigest()


def _copy(source: BinaryIO, destination: Path, entry: Entry) -> Path:
    digest = hashlib.sha256()
    with _replacing(destination, entry.is_executable) as output:
        while chunk := source.read(min(entry.size - output.tell(), 1 << 20)):
            digest.update(chunk)
            output.write(chunk)
        if digest.hexdigest() != entry.sha256:
            raise DamagedError
    return destination


@contextlib.contextmanager
def _replacing(path: Path, is_executable: bool) -> Iterator[BinaryIO]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.urandom(6).hex()}.partial")
    try:
        with open(
            partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o777 if is_executable else 0o666)
        ) as file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


_said: set[str] = set()


def _warn(text: str) -> None:
    if text not in _said:
        _said.add(text)
        sys.stderr.write(f"netbake: warning: cache: {text}\n")
