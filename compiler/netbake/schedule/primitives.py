"""The built-in instructions, registered as users register theirs. `Schedule` has a method for each."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from netbake.errors import NetbakeError
from netbake.schedule import loops, placement, sampling, storage
from netbake.schedule.instruction import BlockHandle, InstructionKind, LoopHandle, format_call, register_instruction
from netbake.schedule.sampling import Place
from netbake.schedule.state import LoopKind

if TYPE_CHECKING:
    from netbake.schedule.schedule import Schedule


def _method(name: str, apply: Callable[..., Any], **forms: Any) -> InstructionKind:
    return register_instruction(name, as_python=functools.partial(format_call, name), **forms)(apply)


def _marking(name: str, kind: LoopKind) -> InstructionKind:
    return _method(name, lambda s, loop: loops.mark(s.state, s.loop(loop), kind))


def _sampling(apply: Callable[..., Any], draw: Callable[..., Any], repair: Any = None) -> InstructionKind:
    return _method(apply.__name__, apply, is_pure=True, sample=draw, repair=repair)


def _compute_at(schedule: Schedule, block: BlockHandle, loop: LoopHandle) -> None:
    stage, place = schedule.stage(block), schedule.get(loop)
    if place is Place.INLINE:
        placement.compute_inline(schedule.state, stage)
    elif place is not Place.ROOT:
        placement.compute_at(schedule.state, stage, schedule.loop(loop))


def _checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise NetbakeError(f"expected the name of a tensor, not {name!r}")
    return name


# `s` is the schedule, which resolves handles.
get_block = _method("get_block", lambda s, name: s.state.stage_named(_checked_name(name)), is_pure=True)
get_loops = _method("get_loops", lambda s, block: s.stage(block).own_loops(), is_pure=True)
split = _method("split", lambda s, loop, factors: loops.split(s.state, s.loop(loop), factors))
fuse = _method("fuse", lambda s, *parts: loops.fuse(s.state, [*map(s.loop, parts)]))
reorder = _method("reorder", lambda s, *order: loops.reorder(s.state, [*map(s.loop, order)]))
unroll = _marking("unroll", LoopKind.UNROLLED)
vectorize = _marking("vectorize", LoopKind.VECTORIZED)
dot = _marking("dot", LoopKind.DOT)
parallel = _marking("parallel", LoopKind.PARALLEL)
alternate = _marking("alternate", LoopKind.ALTERNATING)
vectorize_store = _method("vectorize_store", lambda s, loop: storage.vectorize_store(s.loop(loop)))
compute_inline = _method("compute_inline", lambda s, block: placement.compute_inline(s.state, s.stage(block)))
compute_at = _method("compute_at", _compute_at)
roll = _method("roll", lambda s, block: placement.roll(s.stage(block)))
pack = _method("pack", lambda s, block, tensor: storage.pack(s.state, s.stage(block), _checked_name(tensor)))
widen = _method("widen", lambda s, block: storage.widen(s.state, s.stage(block)))
pad_rows = _method("pad_rows", lambda s, block: storage.pad_rows(s.state, s.stage(block)))
prefetch = _method("prefetch", lambda s, loop, tensor: storage.prefetch(s.state, s.loop(loop), _checked_name(tensor)))
enter_postproc = _method("enter_postproc", lambda s: None)  # only its place in the trace matters
sample_perfect_tile = _sampling(sampling.sample_perfect_tile, sampling.draw_perfect_tile, sampling.repair_perfect_tile)
sample_categorical = _sampling(sampling.sample_categorical, sampling.draw_categorical)
sample_choice = _sampling(sampling.sample_choice, sampling.draw_choice)
sample_compute_location = _sampling(
    sampling.sample_compute_location, sampling.draw_compute_location, sampling.repair_compute_location
)
# The operators of a sampled value call this, and it prints as they are written.
combine_values = register_instruction("combine_values", is_pure=True, as_python="{!r} {} {!r}".format)(
    sampling.combine_values
)
