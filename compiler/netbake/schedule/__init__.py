"""Schedules say how a function's loops run. They never change what it computes."""

from netbake.schedule.schedule import Schedule
from netbake.schedule.trace import Trace

__all__ = ["Schedule", "Trace"]
