"""Links objects with the C runtime, and loads them into this process."""

from __future__ import annotations

import ctypes
import functools
import os
import shlex
import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from netbake.driver.jobs import runtime_job
from netbake.driver.pipeline import Driver
from netbake.errors import NetbakeError
from netbake.run import bridge
from netbake.target import Target
from netbake.target.cores import ALIGNMENT
from netbake.target.toolchain import Toolchain, variable
from netbake.te.dtypes import Array


class Context(ctypes.Structure):
    """netbake_context."""

    _fields_ = (
        ("arena", ctypes.c_void_p),
        ("arena_bytes", ctypes.c_size_t),
        ("pool", ctypes.c_void_p),
        ("state", ctypes.c_void_p),
        ("state_bytes", ctypes.c_size_t),
        ("params", ctypes.c_void_p),
        ("params_bytes", ctypes.c_size_t),
        ("params_table_", ctypes.c_void_p),
    )


class Pool:
    """Threads that last as long as this object."""

    def __init__(self, threads: int) -> None:
        self.address = runtime().netbake_pool_create(threads) if threads > 1 else None
        weakref.finalize(self, runtime().netbake_pool_destroy, self.address)


@functools.cache
def _folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="netbake-")


@functools.cache
def runtime() -> Any:
    """One copy serves every model in the process."""
    check_can_load()
    Driver(_toolchain()).run([runtime_job("libnetbake.so")], Path(_folder().name))
    library = ctypes.CDLL(str(Path(_folder().name, "libnetbake.so")))
    library.netbake_status_text.restype = ctypes.c_char_p
    library.netbake_pool_create.argtypes, library.netbake_pool_create.restype = [ctypes.c_size_t], ctypes.c_void_p
    library.netbake_pool_destroy.argtypes, library.netbake_pool_destroy.restype = [ctypes.c_void_p], None
    bridge.attach(library)
    return library


def load(objects: Sequence[Path], symbols: Sequence[str], owner: object) -> list[int]:
    """The addresses of hidden `symbols`, which stay good for as long as `owner` lives."""
    with tempfile.TemporaryDirectory(prefix="netbake-") as folder:
        table, listing, path = (Path(folder, name) for name in ("table.c", "objects.txt", "model.so"))
        declarations = "".join(f"extern const char {symbol}[];\n" for symbol in symbols)
        table.write_text(f"{declarations}const void *const netbake_table[] = {{{', '.join(symbols)}}};\n")
        listing.write_text("\n".join(shlex.quote(str(file)) for file in objects))
        _toolchain().link(path, "-shared", "-fPIC", "-w", "-O2", table, f"@{listing}", runtime()._name)
        try:
            library = ctypes.CDLL(str(path))
        except OSError as error:
            raise NetbakeError(f"the linked code cannot be loaded: {str(error).removeprefix(f'{path}: ')}") from None
    weakref.finalize(owner, _unload, library._handle).atexit = False
    return list((ctypes.c_void_p * len(symbols)).in_dll(library, "netbake_table"))


def check_can_load() -> None:
    if os.name == "nt":
        hint = "`netbake compile` and the build rules work here. Link what they write into a program or a DLL."
        raise NetbakeError("compiled code cannot be loaded into Python on Windows", hint=hint)


def check_runs_here(target: Target) -> None:
    check_can_load()
    if not target.runs_on(Target("native")):
        raise NetbakeError(f'this machine cannot run code for "{target}"', hint='Use target="native".')


def check_status(status: int) -> None:
    if status:
        raise bridge.explain(status, runtime().netbake_status_text(status).decode())


def aligned_bytes(size: int) -> Array:
    memory = np.zeros(size + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:size]


def _toolchain() -> Toolchain:
    """Without $CFLAGS, which are for the user's programs, and may name another machine."""
    return Toolchain(variable("CC") or ["cc"])


def _unload(handle: int) -> None:
    ctypes.CDLL(None).dlclose(ctypes.c_void_p(handle))
