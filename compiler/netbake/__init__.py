"""An ahead-of-time neural-network compiler, used as build rules for SCons.

__init__.pyi lists the public names. They load on first use, so that a build with nothing to do never imports NumPy,
ONNX or LLVM. No library does this for us, since the rules must load in a Python that has none installed.
"""

import importlib
import re
from pathlib import Path

__version__ = "0.1.0"

_HOMES = {
    name: module
    for module, name in re.findall(r"(?m)^from (\S+) import (\w+) as", Path(__file__).with_suffix(".pyi").read_text())
}
__all__ = sorted(_HOMES.keys() - {"onnx_backend"})


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'netbake' has no attribute {name!r}")
    if _HOMES[name] == "netbake":
        return importlib.import_module(f"netbake.{name}")
    return getattr(importlib.import_module(_HOMES[name]), name)
