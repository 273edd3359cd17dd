"""Calls a module's functions in another process. LLVM holds one lock for a whole process, and can abort it.

A request is a line of JSON, [function, arguments]. A reply has "answer" or "error", and "warnings".
"""

from __future__ import annotations

import contextlib
import gc
import importlib
import json
import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TextIO, TypeAlias

from netbake.errors import NetbakeError, NetbakeWarning, warn

Json: TypeAlias = Any

_WINDOWS_CTRL_C = 0xC000013A

# Ctrl-C ends a worker at once and in silence, even inside LLVM.
_PROGRAM = """
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)
sys.path[:] = [*(path for path in sys.argv[3:] if path not in sys.path), *filter(None, sys.path)]
try:
    from netbake.worker import serve
    serve(*sys.argv[1:3])
except ImportError as error:
    sys.exit(f"{sys.executable}: {error}")
"""


class WorkerLostError(NetbakeError):
    def __init__(self, status: int) -> None:
        super().__init__(f"the compiler's worker process {how_it_ended(status)}")
        self.status = status


def how_it_ended(status: int) -> str:
    if status < 0:
        return f"crashed: {signal.strsignal(-status)} (signal {-status})"
    return f"crashed with exception 0x{status:X}" if is_crash(status) else f"exited with status {status}"


def is_crash(status: int) -> bool:
    """POSIX gives the negative of a signal, and Windows the code of an exception."""
    return status < 0 or status >> 28 == 0xC


def is_interruption(status: int) -> bool:
    return status in (-signal.SIGINT, _WINDOWS_CTRL_C)


class Worker:
    """It ends when its input does, even within a call. `options` are those of `subprocess.Popen`.

    With a `sandbox` folder, Ctrl-C does not reach it, and when it ends so do that folder and the programs it started.
    """

    def __init__(
        self, module: str, python: str = "", import_path: Sequence[str] | None = None, sandbox: str = "", **options: Any
    ) -> None:
        paths = map(os.path.abspath, sys.path) if import_path is None else import_path
        command, pipe = [python or sys.executable, "-c", _PROGRAM, module, sandbox, *paths], subprocess.PIPE
        if sys.platform == "win32" and sandbox:
            options["creationflags"] = subprocess.CREATE_NEW_PROCESS_GROUP
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=bool(sandbox), **options)
        self._sandbox = sandbox

    def call(self, function: str, arguments: Json, timeout: float = 0, show: Callable[[str], object] = warn) -> Json:
        """Raises the function's NetbakeError, and passes its warnings to `show`. A timeout ends the worker."""
        assert self.process.stdin is not None and self.process.stdout is not None
        timer, started = threading.Timer(timeout, self.kill), time.monotonic()
        if timeout:
            timer.start()
        with contextlib.suppress(OSError, ValueError):  # it has ended, which reading tells
            self.process.stdin.write(json.dumps([function, arguments]).encode() + b"\n")
            self.process.stdin.flush()
        try:
            line = self.process.stdout.readline()
        finally:
            timer.cancel()
        if not line.endswith(b"\n"):
            status = self.process.wait()
            if timeout and time.monotonic() - started >= timeout:
                raise NetbakeError(f"it took more than {timeout:g} seconds", hint="--timeout allows more.")
            raise WorkerLostError(status)
        reply = json.loads(line)
        for warning in reply["warnings"]:
            show(warning)
        if "error" in reply:
            raise NetbakeError(**reply["error"])
        return reply["answer"]

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            is_group = self._sandbox and os.name == "posix"
            os.killpg(self.process.pid, signal.SIGKILL) if is_group else self.process.kill()
        self.process.wait()

    def close(self) -> None:
        with contextlib.suppress(OSError), self.process:
            pass


def prepare_process() -> None:
    """For a process that only runs the compiler, before it loads NumPy."""
    gc.set_threshold(500_000)  # the compiler makes many small objects, and few cycles
    # The caller decides how many cores to use, and idle BLAS threads spin on the ones that others need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def serve(module: str, sandbox: str) -> None:
    prepare_process()
    with contextlib.suppress(ImportError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if sandbox:
        _bind_children()
    # Whatever a plugin or a library prints must stay out of the replies, and it must read no request.
    requests, replies = os.fdopen(os.dup(0), encoding="ascii"), os.fdopen(os.dup(1), "w", encoding="ascii")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    functions, lines = vars(importlib.import_module(module)), queue.SimpleQueue[str]()
    threading.Thread(target=_listen, args=(requests, lines, sandbox), daemon=True).start()
    while True:
        name, arguments = json.loads(lines.get())
        reply = _reply(functions[name], arguments)
        sys.stdout.flush()
        print(json.dumps(reply), file=replies, flush=True)


def _listen(requests: TextIO, lines: queue.SimpleQueue[str], sandbox: str) -> None:
    for line in requests:
        lines.put(line)
    if sandbox:
        shutil.rmtree(sandbox, ignore_errors=True)
        if os.name == "posix":
            os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(0)  # a later build may be writing the same files


def _bind_children() -> None:
    """Windows cannot kill a group of processes, but ends those of a job object when its last handle is closed."""
    if sys.platform == "win32":
        import ctypes

        kernel = ctypes.WinDLL("kernel32")
        kernel.CreateJobObjectW.restype = kernel.GetCurrentProcess.restype = ctypes.c_void_p
        job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        limits = (ctypes.c_uint32 * 36)()  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION, which is class 9
        limits[4] = 0x2000  # JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
        kernel.SetInformationJobObject(job, 9, limits, ctypes.sizeof(limits))
        kernel.AssignProcessToJobObject(job, ctypes.c_void_p(kernel.GetCurrentProcess()))


def _reply(function: Callable[..., Json], arguments: Mapping[str, Json]) -> Json:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", NetbakeWarning)
        try:
            reply = {"answer": function(**arguments)}
        except NetbakeError as error:
            reply = {"error": {key: getattr(error, key) for key in ("cause", "hint", "place", "layer")}}
        except OSError as error:
            reply = {"error": {"cause": f"{error.filename}: {error.strerror}" if error.filename else str(error)}}
        except MemoryError:
            reply = {"error": {"cause": "the compiler ran out of memory"}}
        except Exception:
            cause = "this is a bug in netbake; please report it with these lines"
            reply = {"error": {"cause": cause, "hint": traceback.format_exc()}}
    return {**reply, "warnings": [*dict.fromkeys(str(w.message) for w in caught if w.category is NetbakeWarning)]}
