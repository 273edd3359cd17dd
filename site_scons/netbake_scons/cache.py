"""A CacheDir that checks what it reads, in front of an optional HTTP server. Trouble with either is only a warning.

Both have the layout of `netbake.store`. An entry says which bytes a target's signature led to.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import sys
from pathlib import Path
from typing import Any

import SCons.Action
import SCons.CacheDir
import SCons.Node.FS
import SCons.Util

from netbake.store import FORMAT, Blob, DamagedError, Store, sealed, unsealed
from netbake_scons.errors import RuleError, blame, callers_place, stopping
from netbake_scons.internals import Env, Node, content_hash
from netbake_scons.server import Server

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


def _blob(text: str) -> Blob:
    if not (found := re.fullmatch(r"([0-9a-f]{64}) (\d{1,15}) ([01])", text)):
        raise DamagedError
    return Blob(found[1], int(found[2]), found[3] == "1")


def _text(blob: Blob) -> str:
    return f"{blob.sha256} {blob.size} {blob.is_executable:d}"


class CheckedCache(SCons.CacheDir.CacheDir):  # type: ignore[misc]
    server: Server | None = None

    def __init__(self, path: str | None) -> None:
        super().__init__(None)  # which would write a configuration, and stop the build if that were damaged
        self.path, self._store = path, Store(Path(path or ""))

    def cachepath(self, node: Node) -> tuple[str | None, str | None]:
        if not self.is_enabled():
            return None, None
        path = self._store.path("ac", _key(node))
        return str(path.parent), str(path)

    def get_cachedir_csig(self, node: Node) -> str:
        """For dry runs, in which a target that would have been retrieved is not there to be hashed."""
        with contextlib.suppress(OSError, DamagedError):
            blob = _blob(self._store.get_entry(_key(node)))
            return content_hash(node, self._store.path("cas", blob.sha256))
        return ""

    def retrieve(self, node: Node) -> bool:
        if not self.is_enabled():
            return False
        key = _key(node)
        self.requests += 1
        if SCons.Action.execute_actions:
            is_found = self._from_folder(node, key) or self._from_server(node, key)
        else:
            is_found = self._store.path("ac", key).exists()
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
        key, blob = _key(node), Blob.of(file)
        self.CacheDebug("CachePush(%s):  pushing to %s\n", node, key)
        self._to_folder(file, key, blob)
        if self.server and self.server.put(f"cas/{blob.sha256}", file):
            self.server.put(f"ac/{key}", sealed(key, _text(blob)))  # last, so that it never names absent bytes

    def _from_folder(self, node: Node, key: str) -> bool:
        try:
            self._store.get_file(_blob(self._store.get_entry(key)), Path(node.get_abspath()))
        except (FileNotFoundError, NotADirectoryError):
            return False
        except (OSError, DamagedError):
            _warn(f'the entry for "{node}" is damaged, and was not used')
            return False
        return True

    def _from_server(self, node: Node, key: str) -> bool:
        if self.server is None:
            return False
        file = Path(node.get_abspath())
        try:
            blob = self.server.get(f"ac/{key}", lambda reply: _blob(unsealed(key, reply.read(_LONGEST_ENTRY))))
            if blob is None or not self.server.get(f"cas/{blob.sha256}", lambda reply: blob.copy(reply, file)):
                return False
        except DamagedError:
            _warn(f'the server\'s entry for "{node}" is damaged, and was not used')
            return False
        if not self.is_readonly():
            self._to_folder(file, key, blob)
        return True

    def _to_folder(self, file: Path, key: str, blob: Blob) -> None:
        try:
            self._store.put_file(blob, file)
            self._store.put_entry(key, _text(blob))
        except OSError as error:
            _warn(f'cannot write to "{self.path}": {error.strerror}')


def _key(node: Node) -> str:
    return hashlib.sha256(f"{FORMAT} {node.get_cachedir_bsig()}".encode()).hexdigest()


_said: set[str] = set()


def _warn(text: str) -> None:
    if text not in _said:
        _said.add(text)
        sys.stderr.write(f"netbake: warning: cache: {text}\n")
