"""The default schedule of an integer product, with the blocks that prepare its operands."""

from __future__ import annotations

import itertools
import math

from netbake.autoschedule import integer_strassen, integer_winograd
from netbake.autoschedule.algorithm import Goal
from netbake.autoschedule.block import arrange_block
from netbake.autoschedule.choices import choose
from netbake.autoschedule.nest import Nest
from netbake.schedule.placement import box_at
from netbake.schedule.schedule import Schedule
from netbake.schedule.state import Loop, Stage
from netbake.target import current_core
from netbake.te import dtypes, index
from netbake.te.analysis import contraction_of
from netbake.te.expr import Load, Var
from netbake.te.size import upper

# Neighbouring windows overlap. A copy is made in strips if that writes each element at most this often.
MAX_COPIES = 4


def integer_schedule(schedule: Schedule, goal: Goal) -> None:
    """A copy of the input is made in strips, each just before the rows that use it."""
    last = schedule.state.stages[-1]
    if not goal.is_size and _try_fewer_products(schedule, goal):
        return
    if (copy := signal_of(schedule, last)) is not None:
        prepare_copy(schedule, last, copy)
    others = schedule.state.stages[:-1]
    arrange_block(product := Nest(schedule, last.name), goal)
    for stage in reversed(others):
        if stage is copy and (loops := _strip_loops(product, copy)) and product.choose("strips", True, [False]):
            schedule.compute_at(schedule.get_block(stage.name), product.handles[loops[-1]])
        arrange_block(Nest(schedule, stage.name), goal)


def _try_fewer_products(schedule: Schedule, goal: Goal) -> bool:
    """Schedules the whole function by Winograd's or Strassen's algorithm, if one of them is quicker."""
    core, others = current_core(), schedule.state.stages[:-1]
    # A core with no cache has no memory to spare for transformed operands either.
    if (dot := core.dot_for(["int16", "int16"])) is None or core.caches is None or schedule.function.dims:
        return False
    if (sizes := integer_winograd.choose_sizes(schedule, dot.group)) is not None:
        integer_winograd.arrange(schedule, goal, dot.group, sizes)
    elif integer_strassen.applies(schedule):
        integer_strassen.arrange(schedule, goal, dot.group)
    else:
        return False
    for stage in reversed(others):
        if stage in schedule.state.stages:
            arrange_block(Nest(schedule, stage.name), goal)
    return True


def signal_of(schedule: Schedule, product: Stage) -> Stage | None:
    """The block that makes the first factor of an integer product, if that is of bytes."""
    contraction = contraction_of(product.block, schedule.function.constants)
    if contraction is None or contraction.reduction.dtype != "int32":
        return None
    source = schedule.state.producer(contraction.left.loads[-1].tensor)
    return source if source is not None and source.block.output.dtype in dtypes.BYTES else None


def prepare_copy(schedule: Schedule, product: Stage, copy: Stage) -> None:
    dot = current_core().best_dot
    is_wide = dot is not None and dot.operands[0] == "int16" and not _is_depthwise(product)
    pick = "widened" if is_wide else "inlined" if _is_plain(copy) else "copied"
    match choose(schedule, copy.name, pick, ["widened", "copied", *["inlined"] * _is_plain(copy)]):
        case "widened":
            schedule.widen(schedule.get_block(copy.name))
        case "inlined":
            schedule.compute_inline(schedule.get_block(copy.name))


def _is_depthwise(product: Stage) -> bool:
    """Whether each weight meets its own channel. Widening the bytes beforehand would then spare nothing."""
    contraction = contraction_of(product.block)
    assert contraction is not None
    return all(axis in contraction.left.variables for axis in product.block.axes if axis.extent > 1)


def _is_plain(copy: Stage) -> bool:
    """Whether it has the elements of its source, in their order."""
    body, block = copy.block.body, copy.block
    place = index.ravel(block.axes, block.output.shape)
    return isinstance(body, Load) and index.ravel(body.indices, body.tensor.shape) is place


def _strip_loops(product: Nest, copy: Stage) -> list[Var]:
    """The outer loops at which the copy can be made without much being copied twice."""
    stage, tensor = product.stage, copy.block.output
    if product.state.readers(tensor) != [stage]:
        return []
    outer = stage.loops[: len(stage.loops) - len(stage.reduction_nest)]
    moving = {var for indices in stage.reads(tensor) for at in indices for var in at.variables}
    leading = list(itertools.takewhile(lambda var: var in moving or var.extent == 1, outer))

    def written(depth: int) -> int:
        box = box_at(product.state, copy, Loop(stage, leading[depth]))
        return math.prod(var.extent for var in leading[: depth + 1]) * math.prod(upper(extent) for _, extent in box)

    return [
        var for depth, var in enumerate(leading) if var.extent > 1 and written(depth) <= MAX_COPIES * tensor.capacity
    ]
