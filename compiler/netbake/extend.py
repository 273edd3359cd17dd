"""Where users add to the compiler. Everything built in is loaded first, so that lookups find it and clashes show."""

from netbake.lowering import lowering_passes, register_pass
from netbake.ops import Static, operator
from netbake.schedule.rules import Goal, default_schedule
from netbake.target import get_generic_func

__all__ = ["Goal", "Static", "default_schedule", "get_generic_func", "lowering_passes", "operator", "register_pass"]
