"""An executor made of the workers of a Dask cluster."""

from __future__ import annotations

import contextlib
import functools
import logging
import threading
import time
import uuid
import warnings
from concurrent.futures import CancelledError
from typing import Any

import netbake
from netbake.errors import NetbakeError
from netbake.target import Target
from netbake.tuning.builder import Setup
from netbake.tuning.executor import LocalExecutor, Trial, matches
from netbake.worker import Json

POLL_SECONDS = 0.25
CONNECT_SECONDS = 10
ATTEMPTS = 3  # on other workers, when one is lost

_executors: dict[tuple[str, str], LocalExecutor] = {}  # on a worker, by the tuner's token and the worker's address


class Cluster:
    """Workers may come and go."""

    def __init__(self, address: str) -> None:
        try:
            import distributed
        except ImportError:
            raise NetbakeError("--scheduler needs Dask", hint="Install netbake[dask].") from None
        logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
        warnings.filterwarnings("ignore", "Sending large graph")  # a whole model, twice in a run
        try:
            self.client: Any = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise NetbakeError(f'cannot reach the scheduler "{address}": {error}') from None
        self._hosts: dict[str, Target | str] = {}

    def workers(self) -> list[str]:
        try:
            return list(self.client.nthreads())
        except (OSError, RuntimeError, AttributeError):  # the last, once the client has given up
            raise NetbakeError("the connection to the scheduler was lost") from None

    def hosts(self) -> dict[str, Target | str]:
        """Each worker's CPU, or else why it is of no use."""
        workers = self.workers()
        for worker in (worker for worker in workers if worker not in self._hosts):
            try:
                version, target = self.client.run(describe_host, workers=[worker])[worker]
                self._hosts[worker] = Target(target) if version == netbake.__version__ else f"netbake {version}"
            except Exception as error:  # whatever the worker raised, as when it has no netbake
                self._hosts[worker] = f"{type(error).__name__}: {error}"
        return {worker: self._hosts[worker] for worker in workers}

    def close(self) -> None:
        self.client.close()


class ClusterExecutor:
    """Each suitable worker runs one trial at a time. With a runner, a worker's own CPU does not matter."""

    def __init__(self, cluster: Cluster, setup: Setup) -> None:
        self._cluster, self._setup, self._token = cluster, setup, uuid.uuid4().hex
        self._target, self._lock = Target(setup.target), threading.Lock()
        self._busy: set[str] = set()
        self._used: set[str] = set()
        self._is_closed = False

    @property
    def size(self) -> int:
        with self._lock:
            return max(len(self._suitable()), 1)

    def call(self, trial: Trial) -> Json:
        for _ in range(ATTEMPTS):
            worker = self._take(trial.timeout)
            try:
                outcome = self._outcome(worker, trial)
            finally:
                self._busy.discard(worker)
            if isinstance(outcome, NetbakeError):
                raise outcome
            if outcome is not None:
                return outcome
        raise NetbakeError(f"{ATTEMPTS} workers in turn were lost")

    def close(self) -> None:
        self._is_closed = True
        with contextlib.suppress(NetbakeError, OSError, KeyError):
            if workers := [worker for worker in self._cluster.workers() if worker in self._used]:
                self._cluster.client.run(_close_executors, self._token, workers=workers, on_error="ignore")

    def _suitable(self) -> list[str]:
        hosts = {worker: host for worker, host in self._cluster.hosts().items() if isinstance(host, Target)}
        return [worker for worker, host in hosts.items() if self._setup.runner or matches(self._target, host)]

    def _take(self, patience: float) -> str:
        deadline = time.monotonic() + patience
        while time.monotonic() < deadline and not self._is_closed:
            with self._lock:
                if idle := [worker for worker in self._suitable() if worker not in self._busy]:
                    self._busy.add(idle[0])
                    self._used.add(idle[0])
                    return idle[0]
            time.sleep(POLL_SECONDS)
        raise NetbakeError("the cluster has no free worker whose CPU matches the target")

    def _outcome(self, worker: str, trial: Trial) -> Json:
        """None if the worker is lost. Dask itself would wait for ever for it to come back."""
        from distributed import KilledWorker

        key, is_done = f"netbake-{uuid.uuid4().hex}", threading.Event()
        # Dask looks inside tuples for tasks of its own, but leaves a partial alone.
        task = functools.partial(_run, self._token, worker, self._setup, trial)
        future = self._cluster.client.submit(task, key=key, workers=worker)
        future.add_done_callback(lambda _: is_done.set())
        while not is_done.wait(POLL_SECONDS):
            if self._is_closed or worker not in self._cluster.workers():
                future.cancel()
                return None
        try:
            return future.result(CONNECT_SECONDS)
        except (CancelledError, KilledWorker, TimeoutError):
            return None


def describe_host() -> tuple[str, str]:
    return netbake.__version__, str(Target("native"))


def _run(token: str, worker: str, setup: Setup, trial: Trial) -> Json:
    """A failure is returned, or the worker would log each one with all of its arguments."""
    if (token, worker) not in _executors:
        _executors[token, worker] = LocalExecutor(setup)
    try:
        return _executors[token, worker].call(trial)
    except NetbakeError as error:
        return NetbakeError(error.cause, hint=error.hint)


def _close_executors(token: str) -> None:
    for key in [key for key in _executors if key[0] == token]:
        _executors.pop(key).close()
