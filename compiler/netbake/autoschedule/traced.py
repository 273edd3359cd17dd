"""The default schedule of a kernel with traces, where the order of the calls matters more than their speed."""

from __future__ import annotations

from netbake.autoschedule.algorithm import Goal
from netbake.autoschedule.block import arrange_block
from netbake.autoschedule.nest import Nest
from netbake.schedule.schedule import Schedule
from netbake.te.expr import Traced


def traced_schedule(schedule: Schedule, goal: Goal) -> None:
    """A traced block runs on one thread, counting through its elements as its first trace lists their indices."""
    for block in reversed(schedule.function.blocks):
        nest = Nest(schedule, block.output.name)
        if not block.is_traced:
            arrange_block(nest, goal)
            continue
        first = next(node for node in block.body.walk() if isinstance(node, Traced))
        listed = [node for arg in first.args[:-1] for node in arg.walk()]
        order = [nest.stage.values[axis] for axis in dict.fromkeys([*listed, *block.axes]) if axis in nest.stage.values]
        nest.reorder([*(var for at in order for var in nest.output_loops if var is at), *nest.reduction_loops])
