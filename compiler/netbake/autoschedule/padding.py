"""Decides whether a padded input is stored, or read through a guard."""

from __future__ import annotations

from collections.abc import Iterable

from netbake.autoschedule.borders import MAX_INLINED_PADDING
from netbake.autoschedule.choices import choose
from netbake.autoschedule.nest import Nest
from netbake.autoschedule.tile import ranked_tiles
from netbake.schedule.schedule import Schedule
from netbake.te import Function
from netbake.te.size import upper
from netbake.te.tensor import Block


def inline_padding(schedule: Schedule, blocks: Iterable[Block]) -> None:
    function = schedule.function
    for block in (block for block in blocks if is_padding(function, block)):
        if choose(schedule, f"{block.output.name}.inline", _is_better_inline(function, block), [True, False]):
            schedule.compute_inline(schedule.get_block(block.output.name))


def is_padding(function: Function, block: Block) -> bool:
    is_read_once = sum(block.output in other.inputs for other in function.blocks) == 1
    return block.padded_load is not None and is_read_once and block.output not in function.params and block.step is None


def _is_better_inline(function: Function, block: Block) -> bool:
    """Padding that is inlined is never stored, and its taps are skipped. That needs vectors to lie along the border."""
    source = block.padded_load
    readers = [other for other in function.blocks if block.output in other.inputs]
    assert source is not None
    if source.tensor.ndim == block.output.ndim:
        growth = (padded - plain for padded, plain in zip(block.output.shape, source.tensor.shape, strict=True))
        if max(map(upper, growth)) > MAX_INLINED_PADDING:
            return False
    trial = Schedule(function)
    nest = Nest(trial, readers[0].output.name)
    nest.canonicalize_loops()
    if (vector := ranked_tiles(nest)[0].vector_loop) is None:
        return True
    tails = {*nest.non_address_indices}  # of loops that were split to follow another target's packing
    trial.compute_inline(trial.get_block(block.output.name))
    is_gathered = any(a.tensor is source.tensor and a.stride(vector) not in (0, 1) for a in nest.operands)
    return not is_gathered and not any(vector in at.variables for at in {*nest.non_address_indices} - tails)
