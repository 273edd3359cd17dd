"""Tells one compiler from another, so that no cache gives the results of the wrong one."""

from __future__ import annotations

import functools
import hashlib
import importlib.metadata
import os
from pathlib import Path

import netbake
from netbake.runtime_files import runtime_folder

LIBRARIES = ("chardet", "llvmlite", "ml_dtypes", "numpy", "onnx", "pydantic", "PyYAML", "safetensors", "tflite")


@functools.cache
def fingerprint() -> str:
    """Of its sources and its libraries' versions: the same wherever it is installed."""
    parts = [(name, hashlib.sha256(path.read_bytes()).hexdigest()) for name, path in sorted(_sources().items())]
    parts += [(name, importlib.metadata.version(name)) for name in LIBRARIES]
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]


def installed_files() -> list[Path]:
    """One of these changes whenever the fingerprint does."""
    files = [*_sources().values()]
    for library in map(importlib.metadata.distribution, LIBRARIES):
        record = library.read_text("RECORD") or ""
        listed = (line.partition(",")[0] for line in record.splitlines() if ".dist-info/METADATA," in line)
        files.append(Path(str(library.locate_file(next(listed, "")))))
    return files


def _sources() -> dict[str, Path]:
    """`Path.rglob` and `relative_to` would take three times as long."""
    sources: dict[str, Path] = {}
    for prefix, top in {"": Path(netbake.__file__).resolve().parent, "runtime/": runtime_folder()}.items():
        for folder, _, names in os.walk(top):
            start = prefix + Path(folder).relative_to(top).as_posix()
            sources |= {f"{start}/{name}": Path(folder, name) for name in names if name.endswith((".py", ".c", ".h"))}
    return sources
