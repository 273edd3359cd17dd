"""Default schedules. They go by the structure of blocks and by the target, never by the names of operators."""

from netbake.autoschedule.algorithm import Algorithm, Goal
from netbake.autoschedule.default import choose_algorithm, default_schedule, search_space

__all__ = ["Algorithm", "Goal", "choose_algorithm", "default_schedule", "search_space"]
