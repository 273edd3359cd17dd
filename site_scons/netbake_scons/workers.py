"""The compiler's processes. LLVM holds one lock for a whole process and can abort it, so threads would not do."""

from __future__ import annotations

import atexit
import contextlib
import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence

from netbake_scons.errors import RuleError
from netbake_scons.memo import Json

# Ctrl-C ends a worker at once and in silence, even inside LLVM. The rules remove what it was writing.
_PROGRAM = """
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)
sys.path[:] = [*(path for path in sys.argv[1:] if path not in sys.path), *filter(None, sys.path)]
try:
    from netbake.driver.service import main
except ImportError as error:
    sys.exit(f"{sys.executable}: {error}")
main()
"""


class Workers:
    """Starts a worker when every other one is busy, so there are never more than jobs at once."""

    def __init__(self, python: str, import_path: Sequence[str], folder: str) -> None:
        self._python, self._import_path, self._folder = python, import_path, folder
        self._idle: list[subprocess.Popen[bytes]] = []
        self._all: list[subprocess.Popen[bytes]] = []
        self._has_started = False
        atexit.register(self.stop)

    def call(self, method: str, **arguments: Json) -> Json:
        worker = self._take()
        assert worker.stdin is not None and worker.stdout is not None
        with contextlib.suppress(OSError):
            worker.stdin.write(json.dumps([method, arguments]).encode() + b"\n")
            worker.stdin.flush()
        line = worker.stdout.readline()
        if not line.endswith(b"\n"):
            raise _death(worker.wait(), self._has_started)
        self._has_started = True
        self._idle.append(worker)
        reply = json.loads(line)
        sys.stderr.write("".join(f"netbake: warning: {warning}\n" for warning in reply["warnings"]))
        if "error" in reply:
            raise RuleError(reply["error"], has_place=reply.get("has_place", False))
        return reply["answer"]

    def run_command(self, arguments: Sequence[str], variables: Mapping[str, str]) -> int:
        """The status of `netbake ARGUMENTS`, which shares the build's terminal."""
        paths = filter(None, [*self._import_path, os.environ.get("PYTHONPATH")])
        variables = {**variables, "PYTHONPATH": os.pathsep.join(paths)}
        return self._start(["-P", "-m", "netbake", *arguments], variables, None).wait()

    def stop(self) -> None:
        """A worker ends when its input does."""
        self._idle.clear()
        while self._all:
            with contextlib.suppress(OSError), self._all.pop():
                pass

    def _take(self) -> subprocess.Popen[bytes]:
        with contextlib.suppress(IndexError):
            while (worker := self._idle.pop()).poll() is not None:
                pass
            return worker
        worker = self._start(["-c", _PROGRAM, *self._import_path], {}, subprocess.PIPE)
        self._all.append(worker)
        return worker

    def _start(self, words: Sequence[str], added: Mapping[str, str], pipe: int | None) -> subprocess.Popen[bytes]:
        # The standard library of a host's own Python would not fit another.
        is_other = self._python != sys.executable
        variables = {name: value for name, value in os.environ.items() if not (is_other and name == "PYTHONHOME")}
        try:
            command = [self._python, *words]
            return subprocess.Popen(command, stdin=pipe, stdout=pipe, cwd=self._folder, env={**variables, **added})
        except OSError as error:
            raise RuleError(f'cannot run "{self._python}": {error.strerror}', hint=_INSTALL) from None


_INSTALL = "NETBAKE_PYTHON, or else the Python that runs SCons, must be 3.11 or later and have netbake installed."


def _death(status: int, has_started: bool) -> RuleError:
    if status == -signal.SIGINT:
        return RuleError("interrupted", has_place=True)
    if status >= 0:
        cause = f"the compiler's worker process exited with status {status}"
        return RuleError(cause, hint="" if has_started else _INSTALL)
    hint = "It may have run out of memory: try a lower -j." if -status == 9 else "Any lines above are its last words."
    return RuleError(
        f"the compiler's worker process crashed: {signal.strsignal(-status)} (signal {-status})", hint=hint
    )
