"""The schedule of layers that were joined to save memory or traffic: all of them run on one strip of rows at a time."""

from __future__ import annotations

from netbake.autoschedule.algorithm import Algorithm, Goal
from netbake.autoschedule.block import arrange_block
from netbake.autoschedule.choices import even_size
from netbake.autoschedule.integer import fold_zero_points
from netbake.autoschedule.integer_rule import prepare_copy, signal_of
from netbake.autoschedule.nest import Nest
from netbake.autoschedule.padding import inline_padding
from netbake.schedule.schedule import Schedule
from netbake.te import Function
from netbake.te.analysis import is_weighted
from netbake.te.strips import cached_strips, is_worth_caching, smallest_strips

STRIPS_PER_TASK = 64  # at most. Each task computes its first halo again, which for a 3 x 3 window is then 3%


def in_strips(function: Function, goal: Goal) -> Algorithm | None:
    """None for any other kernel: there, a product with weights shares it only with its padding."""
    layers = [block for block in function.blocks if block.padded_load is None]
    is_plain = not any(block.step is not None or block.is_update or block.dims for block in function.blocks)
    if len(layers) < 2 or not is_plain or not any(is_weighted(block, function.constants) for block in layers):
        return None
    if not goal.is_size and (len(function.outputs) > 1 or not all(is_worth_caching(x.output) for x in layers[:-1])):
        return None
    if (strips := (smallest_strips if goal.is_size else cached_strips)(function.blocks)) is None:
        return None
    place, given = function.blocks[-1].axes.index(strips.axis), {block.output.name for block in function.blocks}

    def rule(schedule: Schedule, goal: Goal) -> None:
        # A copy that fills the groups of a dot product looks like padding, but must be stored.
        inline_padding(schedule, (block for block in schedule.function.blocks if block.output.name in given))
        for stage in list(schedule.state.stages):
            if (copy := signal_of(schedule, stage)) is not None and copy.name not in given:
                prepare_copy(schedule, stage, copy)
        *names, last = (stage.name for stage in schedule.state.stages)
        nest = Nest(schedule, last)
        loop, _ = nest.split(nest.stage.loops[place], strips.rows)
        nest.reorder([loop, *(var for var in nest.stage.loops if var is not loop)])
        if goal.threads > 1 and not goal.is_size:
            tasks, loop = nest.split(loop, even_size(loop.extent, STRIPS_PER_TASK, goal.threads))
            schedule.parallel(nest.handles[tasks])
        for name in reversed(names):
            schedule.compute_at(block := schedule.get_block(name), nest.handles[loop])
            if strips.rolls and schedule.stage(block).ring:
                schedule.roll(block)
        for name in (last, *reversed(names)):
            _settle_rows(nest := Nest(schedule, name))
            arrange_block(nest, goal)

    return Algorithm("strips", fold_zero_points(function) or function, rule)


def _settle_rows(nest: Nest) -> None:
    """A ring buffer wraps around between any two rows, so no register tile should span them."""
    rolling = [(stage.block.output, stage.ring.axis) for stage in nest.state.stages if stage.rolls and stage.ring]
    if rolling:
        nest.split_quotients()
        accesses = [*nest.operands, *nest.sources, nest.destination]
        rows = [access.indices[axis] for access in accesses for tensor, axis in rolling if access.tensor is tensor]
        nest.settle([var for var in nest.output_loops if any(var in row.variables for row in rows)])
