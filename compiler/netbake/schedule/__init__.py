"""Schedules say how a function's loops run. They never change what it computes."""

from netbake.schedule.instruction import Instruction, StaleDecisionError, get_instruction, register_instruction
from netbake.schedule.schedule import Schedule
from netbake.schedule.trace import Trace

__all__ = ["Instruction", "Schedule", "StaleDecisionError", "Trace", "get_instruction", "register_instruction"]
