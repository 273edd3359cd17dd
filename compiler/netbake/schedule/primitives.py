"""The built-in instructions, registered as users register theirs. `Schedule` has a method for each."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from netbake.errors import NetbakeError
from netbake.schedule import loops, placement, sampling, storage
from netbake.schedule.instruction import BlockHandle, InstructionKind, LoopHandle, format_call, register_instruction
from netbake.schedule.sampling import Place
from netbake.schedule.state import Loop, LoopKind, Stage

if TYPE_CHECKING:
    from netbake.schedule.schedule import Schedule


def _method(**forms: Any) -> Callable[[Callable[..., Any]], InstructionKind]:
    def register(apply: Callable[..., Any]) -> InstructionKind:
        name = apply.__name__
        return register_instruction(name, as_python=functools.partial(format_call, name), **forms)(apply)

    return register


@_method(is_pure=True)
def get_block(schedule: Schedule, name: str) -> Stage:
    return schedule.state.stage_named(_checked_name(name))


@_method(is_pure=True)
def get_loops(schedule: Schedule, block: BlockHandle) -> list[Loop]:
    stage = schedule.stage(block)
    return [Loop(stage, var) for var in stage.loops]


@_method()
def split(schedule: Schedule, loop: LoopHandle, factors: list[int | None]) -> list[Loop]:
    return loops.split(schedule.state, schedule.loop(loop), factors)


@_method()
def fuse(schedule: Schedule, *parts: LoopHandle) -> Loop:
    return loops.fuse(schedule.state, [*map(schedule.loop, parts)])


@_method()
def reorder(schedule: Schedule, *order: LoopHandle) -> None:
    loops.reorder(schedule.state, [*map(schedule.loop, order)])


@_method()
def unroll(schedule: Schedule, loop: LoopHandle) -> None:
    loops.mark(schedule.state, schedule.loop(loop), LoopKind.UNROLLED)


@_method()
def vectorize(schedule: Schedule, loop: LoopHandle) -> None:
    loops.mark(schedule.state, schedule.loop(loop), LoopKind.VECTORIZED)


@_method()
def vectorize_store(schedule: Schedule, loop: LoopHandle) -> None:
    storage.vectorize_store(schedule.loop(loop))


@_method()
def parallel(schedule: Schedule, loop: LoopHandle) -> None:
    loops.mark(schedule.state, schedule.loop(loop), LoopKind.PARALLEL)


@_method()
def compute_inline(schedule: Schedule, block: BlockHandle) -> None:
    placement.compute_inline(schedule.state, schedule.stage(block))


@_method()
def compute_at(schedule: Schedule, block: BlockHandle, loop: LoopHandle) -> None:
    stage, place = schedule.stage(block), schedule.get(loop)
    if place is Place.INLINE:
        placement.compute_inline(schedule.state, stage)
    elif place is not Place.ROOT:
        placement.compute_at(schedule.state, stage, schedule.loop(loop))


@_method()
def pack(schedule: Schedule, block: BlockHandle, tensor: str) -> Stage | None:
    return storage.pack(schedule.state, schedule.stage(block), _checked_name(tensor))


@_method()
def prefetch(schedule: Schedule, loop: LoopHandle, tensor: str) -> None:
    storage.prefetch(schedule.loop(loop), _checked_name(tensor))


@_method()
def enter_postproc(schedule: Schedule) -> None:
    """Only its place in the trace matters."""


sample_perfect_tile = _method(is_pure=True, sample=sampling.draw_perfect_tile)(sampling.sample_perfect_tile)
sample_categorical = _method(is_pure=True, sample=sampling.draw_categorical)(sampling.sample_categorical)
sample_choice = _method(is_pure=True, sample=sampling.draw_choice)(sampling.sample_choice)
sample_compute_location = _method(is_pure=True, sample=sampling.draw_compute_location)(sampling.sample_compute_location)


def _checked_name(name: object) -> str:
    if not isinstance(name, str):
        raise NetbakeError(f"expected the name of a tensor, not {name!r}")
    return name
