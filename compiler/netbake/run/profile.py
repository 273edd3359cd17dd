"""Reads the times of a model that was compiled with `profile=True`."""

from __future__ import annotations

import ctypes
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from netbake.errors import NetbakeError
from netbake.run import library


class Timing(NamedTuple):
    """One call of a kernel, over all runs since the last reset."""

    layers: tuple[str, ...]
    runs: int
    total_ns: int
    least_ns: int
    latest_ns: int


class _Timing(ctypes.Structure):
    """netbake_timing."""

    _fields_ = tuple(
        (name, ctypes.c_uint64) for name in ("runs", "total_ns", "least_ns", "latest_ns", "latest_start_ns")
    )


class Profile:
    """The time that each of a model's calls took."""

    def __init__(self, address: int, calls: Sequence[Mapping[str, Any]], owner: object) -> None:
        self._address, self._layers = ctypes.c_void_p(address), [tuple(call["layers"]) for call in calls]
        self._owner = owner  # the address is good for as long as this lives
        self._runtime = library.runtime()
        self._runtime.netbake_profile_timing.restype = _Timing
        self._runtime.netbake_profile_write_table.restype = ctypes.c_bool
        self._runtime.netbake_profile_write_trace.restype = ctypes.c_bool

    def timings(self) -> list[Timing]:
        """In the order of running, which is that of the report's "kernels"."""
        raw = (
            self._runtime.netbake_profile_timing(self._address, ctypes.c_size_t(n)) for n in range(len(self._layers))
        )
        return [
            Timing(layers, timing.runs, timing.total_ns, timing.least_ns, timing.latest_ns)
            for layers, timing in zip(self._layers, raw, strict=True)
        ]

    def reset(self) -> None:
        """Forgets all runs so far, such as those that warmed the caches."""
        self._runtime.netbake_profile_reset(self._address)

    def table(self) -> str:
        with tempfile.TemporaryDirectory(prefix="netbake-") as folder:
            self._write(self._runtime.netbake_profile_write_table, path := Path(folder, "table.txt"))
            return path.read_text(encoding="utf-8")

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the latest run as a file for Perfetto or chrome://tracing."""
        self._write(self._runtime.netbake_profile_write_trace, path)

    def _write(self, writer: Any, path: str | os.PathLike[str]) -> None:
        if not writer(self._address, os.fsencode(path)):
            raise NetbakeError("cannot write the profile", place=os.fspath(path))
