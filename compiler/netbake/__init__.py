"""An ahead-of-time neural-network compiler, used as build rules for SCons.

Names load on first use, so that a build with nothing to do never imports NumPy, ONNX or LLVM.
"""

import importlib
from typing import TYPE_CHECKING, Any

from netbake.errors import NetbakeError, NetbakeWarning

if TYPE_CHECKING:
    from netbake import ir, te
    from netbake.extend import (
        Algorithm,
        Goal,
        Static,
        default_schedule,
        get_generic_func,
        lowering_passes,
        operator,
        register_pass,
        search_space,
    )
    from netbake.lowering import PassContext, schedule_to_module
    from netbake.lowering.lower import lower
    from netbake.run.extension import load_extension
    from netbake.run.function import build
    from netbake.run.model import Model, compile
    from netbake.schedule import Instruction, Schedule, StaleDecisionError, Trace, get_instruction, register_instruction
    from netbake.target import Target, generic_func
    from netbake.target.funcs import register_func, remove_func
    from netbake_scons.cache import cache
    from netbake_scons.rules import tool

__version__ = "0.1.0"
__all__ = [
    "Algorithm",
    "Goal",
    "Instruction",
    "Model",
    "NetbakeError",
    "NetbakeWarning",
    "PassContext",
    "Schedule",
    "StaleDecisionError",
    "Static",
    "Target",
    "Trace",
    "build",
    "cache",
    "compile",
    "default_schedule",
    "generic_func",
    "get_generic_func",
    "get_instruction",
    "ir",
    "load_extension",
    "lower",
    "lowering_passes",
    "operator",
    "register_func",
    "register_instruction",
    "register_pass",
    "remove_func",
    "schedule_to_module",
    "search_space",
    "te",
    "tool",
]

_MODULES = ("ir", "onnx_backend", "te")
_HOMES = {
    "Algorithm": "netbake.extend",
    "Goal": "netbake.extend",
    "Instruction": "netbake.schedule",
    "Model": "netbake.run.model",
    "PassContext": "netbake.lowering",
    "Schedule": "netbake.schedule",
    "StaleDecisionError": "netbake.schedule",
    "Static": "netbake.extend",
    "Target": "netbake.target",
    "Trace": "netbake.schedule",
    "build": "netbake.run.function",
    "cache": "netbake_scons.cache",
    "compile": "netbake.run.model",
    "default_schedule": "netbake.extend",
    "generic_func": "netbake.target",
    "get_generic_func": "netbake.extend",
    "get_instruction": "netbake.schedule",
    "load_extension": "netbake.run.extension",
    "lower": "netbake.lowering",
    "lowering_passes": "netbake.extend",
    "operator": "netbake.extend",
    "register_func": "netbake.target.funcs",
    "register_instruction": "netbake.schedule",
    "register_pass": "netbake.extend",
    "remove_func": "netbake.target.funcs",
    "schedule_to_module": "netbake.lowering",
    "search_space": "netbake.extend",
    "tool": "netbake_scons.rules",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"netbake.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'netbake' has no attribute {name!r}")
