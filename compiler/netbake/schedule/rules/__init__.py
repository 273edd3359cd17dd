"""Default schedules. They go by the structure of blocks and by the target, never by the names of operators."""

from netbake.schedule.rules.algorithm import Algorithm, Goal
from netbake.schedule.rules.default import choose_algorithm, default_schedule, search_space

__all__ = ["Algorithm", "Goal", "choose_algorithm", "default_schedule", "search_space"]
