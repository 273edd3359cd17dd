"""A bench made of the workers of a Dask cluster."""

from __future__ import annotations

import contextlib
import logging
import threading
import time
import uuid
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from typing import Any, NamedTuple, TypeVar

import netbake
from netbake.errors import NetbakeError
from netbake.target import Target
from netbake.tuning.bench import matches
from netbake.tuning.sandbox import Sandbox
from netbake.tuning.workshop import Setup

T = TypeVar("T")

POLL_SECONDS = 0.25
CONNECT_SECONDS = 10
ATTEMPTS = 3  # on other workers, when one is lost

_sandboxes: dict[tuple[str, str], Sandbox] = {}  # on a worker, by the tuner's token and the worker's address


class _Request:
    """Dask looks inside tuples and dataclasses for tasks of its own, but leaves other objects alone."""

    def __init__(self, setup: Setup, trial: Callable[..., Any], arguments: Sequence[Any], timeout: float) -> None:
        self.setup, self.trial, self.arguments, self.timeout = setup, trial, arguments, timeout


class _Outcome(NamedTuple):
    answer: Any
    failure: str = ""
    hint: str = ""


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


class ClusterBench:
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

    def call(self, trial: Callable[..., T], *arguments: Any, timeout: float) -> T:
        for _ in range(ATTEMPTS):
            worker = self._take(timeout)
            try:
                outcome = self._outcome(worker, _Request(self._setup, trial, arguments, timeout))
            finally:
                self._busy.discard(worker)
            if outcome is not None:
                if outcome.failure:
                    raise NetbakeError(outcome.failure, hint=outcome.hint)
                answer: T = outcome.answer
                return answer
        raise NetbakeError(f"{ATTEMPTS} workers in turn were lost")

    def close(self) -> None:
        self._is_closed = True
        with contextlib.suppress(NetbakeError, OSError, KeyError):
            if workers := [worker for worker in self._cluster.workers() if worker in self._used]:
                self._cluster.client.run(_close_sandboxes, self._token, workers=workers, on_error="ignore")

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

    def _outcome(self, worker: str, request: _Request) -> _Outcome | None:
        """None if the worker is lost. Dask itself would wait for ever for it to come back."""
        from distributed import KilledWorker

        key, is_done = f"netbake-{uuid.uuid4().hex}", threading.Event()
        future = self._cluster.client.submit(_run, self._token, worker, request, key=key, workers=worker)
        future.add_done_callback(lambda _: is_done.set())
        while not is_done.wait(POLL_SECONDS):
            if self._is_closed or worker not in self._cluster.workers():
                future.cancel()
                return None
        try:
            outcome: _Outcome = future.result(CONNECT_SECONDS)
        except (CancelledError, KilledWorker, TimeoutError):
            return None
        return outcome


def describe_host() -> tuple[str, str]:
    return netbake.__version__, str(Target("native"))


def _run(token: str, worker: str, request: _Request) -> _Outcome:
    """A failure is returned, or the worker would log each one with all of its arguments."""
    if (token, worker) not in _sandboxes:
        _sandboxes[token, worker] = Sandbox(request.setup)
    try:
        return _Outcome(_sandboxes[token, worker].call(request.trial, request.arguments, request.timeout))
    except NetbakeError as error:
        return _Outcome(None, error.cause, error.hint)


def _close_sandboxes(token: str) -> None:
    for key in [key for key in _sandboxes if key[0] == token]:
        _sandboxes.pop(key).close()
