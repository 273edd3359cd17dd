"""Where users add to the compiler. Everything built in is loaded first, so that lookups find it and clashes show."""

from netbake.autoschedule import Algorithm, Goal, default_schedule, search_space
from netbake.lowering import lowering_passes, register_pass
from netbake.ops import Static, operator
from netbake.target import get_generic_func

__all__ = [
    "Algorithm",
    "Goal",
    "Static",
    "default_schedule",
    "get_generic_func",
    "lowering_passes",
    "operator",
    "register_pass",
    "search_space",
]
