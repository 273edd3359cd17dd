"""Runs trials in another process, so that a candidate that hangs or crashes LLVM takes nothing else with it."""

from __future__ import annotations

import contextlib
import os
import queue
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from netbake.errors import NetbakeError
from netbake.tuning.workshop import Setup, Workshop, how_it_ended

_PROGRAM = "import sys; sys.path[:] = sys.argv[3:]; from netbake.tuning.sandbox import serve; serve(*sys.argv[1:3])"
_START_SECONDS = 300  # to import the compiler and build the runtime, which is no candidate's fault


class Sandbox:
    """A process that is started when it is needed, and again after it has been lost. It runs one trial at a time."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._turn = setup, threading.Lock()
        self._folder = tempfile.mkdtemp(prefix="netbake-")
        self._child: tuple[subprocess.Popen[bytes], Connection] | None = None

    def call(self, trial: Callable[..., Any], arguments: Sequence[Any], timeout: float) -> Any:
        with self._turn:
            child = self._child
            if child is None:
                child = self._child = self._start()
                try:
                    self._ask(*child, Workshop.prepare, (), _START_SECONDS)
                except NetbakeError:
                    self._stop()
                    raise
            return self._ask(*child, trial, arguments, timeout)

    def close(self) -> None:
        self._stop()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _start(self) -> tuple[subprocess.Popen[bytes], Connection]:
        ours, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), self._folder, *map(str, sys.path)]
            # In a session of its own, Ctrl-C does not reach it, and all that it starts can be ended together.
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                env={**os.environ, "TMPDIR": self._folder},
            )
        return process, ours

    def _ask(
        self,
        process: subprocess.Popen[bytes],
        connection: Connection,
        trial: Callable[..., Any],
        arguments: Sequence[Any],
        timeout: float,
    ) -> Any:
        try:
            connection.send((self._setup, trial, arguments))
            if not connection.poll(timeout):
                self._stop()
                raise NetbakeError(f"it took more than {timeout:g} seconds", hint="--timeout allows more.")
            answer, failure = connection.recv()
        except (EOFError, OSError):
            self._stop()
            raise NetbakeError(f"the compiler's process {how_it_ended(process.wait())}") from None
        if failure:
            raise NetbakeError(failure[0], hint=failure[1])
        return answer

    def _stop(self) -> None:
        child, self._child = self._child, None
        if child is not None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(child[0].pid, signal.SIGKILL)
            child[0].wait()


def serve(descriptor: str, folder: str) -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    connection, requests, workshop = Connection(int(descriptor)), queue.SimpleQueue[Any](), None
    threading.Thread(target=_listen, args=(connection, requests, folder), daemon=True).start()
    while True:
        setup, trial, arguments = requests.get()
        workshop = workshop or Workshop(setup, Path(folder))
        try:
            reply: Any = trial(workshop, *arguments), None
        except NetbakeError as error:
            reply = None, (str(error).partition("\n")[0], error.hint)
        except Exception as error:
            reply = None, (f"{type(error).__name__}: {error}", "")
        connection.send(reply)


def _listen(connection: Connection, requests: queue.SimpleQueue[Any], folder: str) -> None:
    """If the tuner is killed, this process and those that it started must not run on."""
    try:
        while True:
            requests.put(connection.recv())
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.killpg(os.getpid(), signal.SIGKILL)
