"""Where trials run: in a worker, so that a candidate that hangs or crashes LLVM takes nothing else with it."""

from __future__ import annotations

import os
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

from netbake.errors import NetbakeError
from netbake.target import Target
from netbake.target.machine import X86_LEVELS
from netbake.tuning.builder import Setup
from netbake.worker import Json, Worker

_START_SECONDS = 300  # to import the compiler and build the runtime, which is no candidate's fault


class Trial(NamedTuple):
    """A call of a function of `trials`. `files` are put in its builder's folder first."""

    name: str
    arguments: Sequence[Json]
    timeout: float
    files: Mapping[str, bytes] = {}


class Executor(Protocol):
    @property
    def size(self) -> int:
        """How many trials it can run at once."""

    def call(self, trial: Trial) -> Json:
        """However that fails, the error is a NetbakeError."""

    def close(self) -> None: ...


class LocalExecutor:
    """One trial at a time, since building one candidate would disturb the timing of another."""

    size = 1

    def __init__(self, setup: Setup) -> None:
        self._setup, self._turn, self._folder = setup, threading.Lock(), tempfile.mkdtemp(prefix="netbake-")
        self._worker: Worker | None = None

    def call(self, trial: Trial) -> Json:
        with self._turn:
            for name, content in trial.files.items():
                Path(self._folder, name).write_bytes(content)
            if self._worker is None or self._worker.process.poll() is not None:
                variables = {**os.environ, "TMPDIR": self._folder}
                self._worker = Worker(
                    "netbake.tuning.trials", sandbox=self._folder, stderr=subprocess.DEVNULL, env=variables
                )
                try:
                    self._worker.call("start", {"setup": self._setup, "folder": self._folder}, _START_SECONDS)
                except NetbakeError:
                    self._worker.kill()
                    raise
            return self._worker.call("run", {"name": trial.name, "arguments": trial.arguments}, trial.timeout)

    def close(self) -> None:
        if self._worker is not None:
            self._worker.kill()
        shutil.rmtree(self._folder, ignore_errors=True)


def matches(target: Target, host: Target) -> bool:
    """Whether times on `host` say something of `target`: it has the CPU that is named, or else the features."""
    return target.runs_on(host) and target.cpu in ("", "generic", *X86_LEVELS, host.cpu)
