"""An ahead-of-time neural-network compiler, used as build rules for SCons.

Names load on first use, so that a build with nothing to do never imports NumPy, ONNX or LLVM.
"""

import importlib
from typing import TYPE_CHECKING, Any

from netbake.errors import NetbakeError, NetbakeWarning

if TYPE_CHECKING:
    from netbake import te
    from netbake.lowering import PassContext, lower
    from netbake.run.function import build
    from netbake.run.model import Model, compile
    from netbake.schedule import Schedule, Trace
    from netbake.target import Target, generic_func

__version__ = "0.1.0"
__all__ = [
    "Model",
    "NetbakeError",
    "NetbakeWarning",
    "PassContext",
    "Schedule",
    "Target",
    "Trace",
    "build",
    "compile",
    "generic_func",
    "lower",
    "te",
]

_MODULES = ("onnx_backend", "te")
_HOMES = {
    "Model": "netbake.run.model",
    "PassContext": "netbake.lowering",
    "Schedule": "netbake.schedule",
    "Target": "netbake.target",
    "Trace": "netbake.schedule",
    "build": "netbake.run.function",
    "compile": "netbake.run.model",
    "generic_func": "netbake.target",
    "lower": "netbake.lowering",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"netbake.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'netbake' has no attribute {name!r}")
