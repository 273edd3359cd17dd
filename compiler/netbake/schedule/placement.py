"""Primitives that choose where a block is computed."""

from __future__ import annotations

from netbake.errors import NetbakeError
from netbake.schedule.state import Loop, LoopKind, Stage, State
from netbake.te import index
from netbake.te.expr import Expr, Op, Reduce
from netbake.te.tensor import Block


def compute_inline(state: State, stage: Stage) -> None:
    for reader, block in inlined(state, stage).items():
        reader.block = block
        if stage.block.reduction is not None:
            state.add_reduction_loops(reader)
    state.stages.remove(stage)
    state.packed_for = {t: by for t, by in state.packed_for.items() if t is not stage.block.output and by is not stage}


def inlined(state: State, stage: Stage) -> dict[Stage, Block]:
    """What the block of each reader would become, if `stage` can be inlined."""
    _check_movable(state, stage)
    readers = state.readers(stage.block.output)
    if any(load.is_traced and load.tensor is stage.block.output for r in readers for load in r.block.body.loads):
        raise NetbakeError(f'"{stage.name}" is read at a traced index, which inlining could drop')
    merged = [reader.block.inline(stage.block) for reader in readers]
    if stage.block.reduction is not None:
        for reader, block in zip(readers, merged, strict=True):
            if block.is_update:
                raise NetbakeError(f'the reduction "{stage.name}" cannot be inlined into the update "{reader.name}"')
            nodes = list(block.body.walk())
            is_guarded = any(isinstance(node, Op) and node.name == "guard" for node in reader.block.body.walk())
            if reader.block.reduction is not None or is_guarded or sum(isinstance(n, Reduce) for n in nodes) > 1:
                raise NetbakeError(f'the reduction "{stage.name}" can be inlined only where it is read just once')
            if not reader.is_untouched:
                raise NetbakeError(f'inline the reduction "{stage.name}" before changing the loops of "{reader.name}"')
    return dict(zip(readers, merged, strict=True))


def compute_at(state: State, stage: Stage, attach_point: Loop) -> None:
    check_attach_point(state, stage, attach_point)
    box = box_at(state, stage, attach_point)
    stage.attach_point = attach_point
    state.set_region(stage, tuple(start for start, _ in box), tuple(extent for _, extent in box))


def roll(stage: Stage) -> None:
    if stage.ring is None:
        raise NetbakeError(
            f'"{stage.name}" has no overlap to keep',
            hint="Compute it at a plain outer loop of a block that stands alone, which moves its box along one axis.",
        )
    stage.rolls = True


def box_at(state: State, stage: Stage, attach_point: Loop) -> list[tuple[Expr, int]]:
    """Along each axis of the output, the start and the length of what one iteration of the loop reads."""
    around = [attach_point.var, *attach_point.stage.loops[: attach_point.stage.loops.index(attach_point.var)]]
    around += [outer.var for outer in attach_point.stage.enclosing()]
    around += [] if stage.block.step is None else [stage.block.step]
    reads = [at for reader in state.readers(stage.block.output) for at in reader.reads(stage.block.output)]
    return [
        index.span([at[axis] for at in reads], extent, around) for axis, extent in enumerate(stage.block.output.shape)
    ]


def check_attach_point(state: State, stage: Stage, attach_point: Loop) -> None:
    """Refuses a loop at which `stage` cannot be computed."""
    _check_movable(state, stage)
    consumer, var = attach_point
    if not stage.is_untouched:
        raise NetbakeError(f'call compute_at on "{stage.name}" before changing its loops')
    if stage.block.step is not consumer.block.step:
        raise NetbakeError(f'"{stage.name}" and "{consumer.name}" are not in the same repeat')
    outer = consumer.loops[: consumer.loops.index(var) + 1]
    if any(consumer.kind(loop) in (LoopKind.VECTORIZED, LoopKind.DOT) for loop in outer):
        raise NetbakeError("nothing can be computed inside a vectorised loop")
    for reader in state.readers(stage.block.output):
        if reader is not consumer and attach_point not in reader.enclosing():
            raise NetbakeError(
                f'"{reader.name}" reads "{stage.name}" outside the loop "{var.name}"',
                hint="Place readers before what they read.",
            )
    is_read_after = any(load.tensor is stage.block.output for load in consumer.result().loads)
    if is_read_after and not consumer.reducing.isdisjoint(outer):
        raise NetbakeError(f'"{consumer.name}" reads "{stage.name}" after the reduction that holds "{var.name}"')


def _check_movable(state: State, stage: Stage) -> None:
    if stage.block.output in state.function.params or stage.block.is_history:
        raise NetbakeError(f'"{stage.name}" is a result, so all of it must be stored')
    if stage.block.is_update or state.is_base(stage.block.output):
        raise NetbakeError(f'"{stage.name}" is an update or the base of one, so all of it must be stored')
    if stage.block.is_traced:
        raise NetbakeError(f'"{stage.name}" is traced, so each of its elements must be computed just once')
    if stage.attach_point is not None:
        raise NetbakeError(f'"{stage.name}" is already computed at "{stage.attach_point.var.name}"')
    if state.attached_stages(stage):
        raise NetbakeError(f'"{stage.name}" cannot move, because another block is computed inside it')
