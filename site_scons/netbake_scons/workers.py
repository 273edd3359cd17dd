"""The rules' pool of worker processes."""

from __future__ import annotations

import atexit
import contextlib
import os
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence

from netbake.errors import NetbakeError
from netbake.worker import Json, Worker, WorkerLostError, is_crash, is_interruption
from netbake_scons.errors import RuleError

_INSTALL = "NETBAKE_PYTHON, or else the Python that runs SCons, must be 3.11 or later and have netbake installed."


class Workers:
    """Starts a worker when every other one is busy, so there are never more than jobs at once."""

    def __init__(self, python: str, import_path: Sequence[str], folder: str) -> None:
        self._python, self._import_path, self._folder = python, import_path, folder
        self._idle: list[Worker] = []
        self._all: list[Worker] = []
        self._has_started = False
        # The standard library of a host's own Python would not fit another.
        self._unset = [] if python == sys.executable else ["PYTHONHOME"]
        atexit.register(self.stop)

    def call(self, method: str, **arguments: Json) -> Json:
        worker = self._take()
        try:
            return worker.call(method, arguments, show=lambda text: sys.stderr.write(f"netbake: warning: {text}\n"))
        except WorkerLostError as error:
            raise self._explained(error) from None
        except NetbakeError as error:
            raise RuleError(str(error), has_place=bool(error.place)) from None
        finally:
            self._has_started |= worker.process.poll() is None
            self._idle.append(worker)

    def run_command(self, arguments: Sequence[str], variables: Mapping[str, str]) -> int:
        """The status of `netbake ARGUMENTS`, which shares the build's terminal."""
        paths = filter(None, [*self._import_path, os.environ.get("PYTHONPATH")])
        with self._starting() as inherited:
            variables = {**inherited, **variables, "PYTHONPATH": os.pathsep.join(paths)}
            return subprocess.call([self._python, "-P", "-m", "netbake", *arguments], cwd=self._folder, env=variables)

    def stop(self) -> None:
        self._idle.clear()
        while self._all:
            self._all.pop().close()

    def _take(self) -> Worker:
        with contextlib.suppress(IndexError):
            while (worker := self._idle.pop()).process.poll() is not None:
                pass
            return worker
        with self._starting() as variables:
            worker = Worker("netbake.driver.service", self._python, self._import_path, cwd=self._folder, env=variables)
        self._all.append(worker)
        return worker

    @contextlib.contextmanager
    def _starting(self) -> Iterator[dict[str, str]]:
        try:
            yield {name: value for name, value in os.environ.items() if name not in self._unset}
        except OSError as error:
            raise RuleError(f'cannot run "{self._python}": {error.strerror}', hint=_INSTALL) from None

    def _explained(self, error: WorkerLostError) -> RuleError:
        if is_interruption(error.status):
            return RuleError("interrupted", has_place=True)
        if not is_crash(error.status):
            return RuleError(error.cause, hint="" if self._has_started else _INSTALL)
        if error.status == -9:
            return RuleError(error.cause, hint="It may have run out of memory: try a lower -j.")
        return RuleError(error.cause, hint="Any lines above are its last words.")
