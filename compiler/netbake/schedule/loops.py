"""Primitives that reshape one block's loops. Any order of iterations is right, but for an update's colliding loops."""

from __future__ import annotations

import math
from collections.abc import Sequence

from netbake.errors import NetbakeError
from netbake.schedule.state import Loop, LoopKind, Stage, State
from netbake.te import index
from netbake.te.expr import Var
from netbake.te.quantized import narrow_factors
from netbake.te.size import upper

# Past these, compiling takes minutes and nothing runs faster.
MAX_LANES = 1024
MAX_UNROLLED_COPIES = 4096
# Counters are 32 bits wide on some targets.
MAX_ITERATIONS = 2**31 - 1
DOT_GROUPS = (2, 4, 8, 16)


def split(state: State, loop: Loop, factors: Sequence[int | None]) -> list[Loop]:
    stage, var = _plain(state, loop)
    if not isinstance(factors, Sequence):
        raise NetbakeError(f"factors must be a list, such as [None, 4], not {factors!r}")
    given = [factor for factor in factors if factor is not None]
    if len(factors) < 2 or len(factors) - len(given) > 1 or not all(type(f) is int and f > 0 for f in given):
        raise NetbakeError(f"factors must be two or more positive integers, or None for one of them, not {factors}")
    rest = 1 if 0 < var.extent <= math.prod(given) else (var.size - 1) // math.prod(given) + 1
    sizes = [rest if factor is None else factor for factor in factors]
    extents = [*map(upper, sizes)]
    if math.prod(extents) < upper(var.size):
        raise NetbakeError(f'the factors {extents} do not cover the {var.extent} iterations of "{var.name}"')
    if math.prod(extents) > max(var.extent, MAX_ITERATIONS):
        raise NetbakeError(f'the factors {extents} are far too large for the {var.extent} iterations of "{var.name}"')
    parts = [state.new_loop(f"{var.name}.{number}", size) for number, size in enumerate(sizes)]
    value = index.ravel(parts, sizes)
    stage.redefine({var: value})
    stage.guards.append(value < var.size)
    _swap_loops(stage, [var], parts)
    return [Loop(stage, part) for part in parts]


def fuse(state: State, loops: Sequence[Loop]) -> Loop:
    stage, parts = _of_one_stage([_plain(state, loop) for loop in loops])
    first = stage.loops.index(parts[0])
    if stage.loops[first : first + len(parts)] != parts:
        raise NetbakeError("only neighbouring loops, outermost first, can be fused")
    if len({part in stage.reducing for part in parts}) > 1:
        raise NetbakeError("a reduction loop cannot be fused with an output loop")
    extents = [part.size for part in parts]
    fused = state.new_loop("_".join(part.name for part in parts), math.prod(extents))
    stage.redefine(dict(zip(parts, index.unravel(fused, extents), strict=True)))
    _swap_loops(stage, parts, [fused])
    return Loop(stage, fused)


def reorder(state: State, loops: Sequence[Loop]) -> None:
    stage, order = _of_one_stage(loops)
    moved = iter(order)
    arranged = [next(moved) if var in order else var for var in stage.loops]
    for old, new in zip(stage.loops, arranged, strict=True):
        if old is not new:
            _free(state, Loop(stage, old))
    colliding = [var for var in stage.loops if var in stage.colliding and var.extent > 1]
    if colliding != [var for var in arranged if var in colliding]:
        names = ", ".join(f'"{var.name}"' for var in colliding)
        raise NetbakeError(f"the loops {names} may write one element twice, so they must keep their order")
    _check_kinds(stage, arranged, stage.kinds)
    stage.loops, stage.is_untouched = arranged, False


def mark(state: State, loop: Loop, kind: LoopKind) -> None:
    stage, var = loop
    _check_serial(loop)
    if var in stage.colliding and kind is not LoopKind.UNROLLED:
        raise NetbakeError(f'"{var.name}" may write one element twice, so it cannot be {kind.value}')
    if kind in (LoopKind.VECTORIZED, LoopKind.DOT):
        _free(state, loop)
    if kind is LoopKind.DOT:
        _check_dot(loop)
    if kind is LoopKind.ALTERNATING and (stage.block.step is None or var.dims):
        raise NetbakeError(f'"{var.name}" cannot alternate, unless its size is fixed and its block is in a repeat')
    kinds = {**stage.kinds, var: kind}
    _check_kinds(stage, stage.loops, kinds)
    if kind is LoopKind.PARALLEL:
        inside = [other for other in state.stages if other is stage or stage in (o.stage for o in other.enclosing())]
        if runs_in_parallel(stage) or any(LoopKind.PARALLEL in other.kinds.values() for other in inside):
            raise NetbakeError("parallel loops cannot nest", hint="Fuse them into one.")
    stage.kinds, stage.is_untouched = kinds, False


def runs_in_parallel(stage: Stage) -> bool:
    """Whether a loop of another stage around this one is parallel."""
    return any(consumer.kind(var) is LoopKind.PARALLEL for consumer, var in stage.enclosing())


def _check_kinds(stage: Stage, loops: Sequence[Var], kinds: dict[Var, LoopKind]) -> None:
    for position, var in enumerate(loops):
        inside = [inner for inner in loops[position + 1 :] if inner.extent > 1]
        if kinds.get(var) is LoopKind.DOT and inside:
            raise NetbakeError(f'the dot loop "{var.name}" must be the innermost one')
        if kinds.get(var) is LoopKind.VECTORIZED:
            if any(kinds.get(inner) is not LoopKind.DOT for inner in inside):
                raise NetbakeError(f'the vectorised loop "{var.name}" must be the innermost one')
            if var.extent > MAX_LANES:
                raise NetbakeError(f'"{var.name}" is too long for a vector of {MAX_LANES}', hint="Split it first.")
        around = [var, *(outer for outer in loops[:position] if outer.extent > 1)]
        if kinds.get(var) in (LoopKind.PARALLEL, LoopKind.ALTERNATING) and not stage.reducing.isdisjoint(around):
            raise NetbakeError(f'the {kinds[var].value} loop "{var.name}" must be an output loop outside the reduction')
    if math.prod(var.extent for var in loops if kinds.get(var) is LoopKind.UNROLLED) > MAX_UNROLLED_COPIES:
        raise NetbakeError(f'unrolling would copy "{stage.name}" more than {MAX_UNROLLED_COPIES} times')


def _check_dot(loop: Loop) -> None:
    stage, var = loop
    factors = None if (term := stage.term) is None or term.is_traced else narrow_factors(term)
    if factors is None or stage.block.reduction is None or stage.block.reduction.combiner != "add":
        hint = 'As in te.sum(a[i, k].astype("int32") * b[k, j].astype("int32"), k), with int8, uint8 or int16 tensors.'
        raise NetbakeError(f'"{stage.name}" is not a sum of products of small integers', hint=hint)
    if var not in stage.reducing or var.extent not in DOT_GROUPS:
        raise NetbakeError(f'"{var.name}" must be a reduction loop of 2, 4, 8 or 16 steps', hint="Split it first.")


def _free(state: State, loop: Loop) -> None:
    if loop.var not in state.free_loops(loop.stage):
        raise NetbakeError(
            f'"{loop.var.name}" cannot change, because another block is computed inside it',
            hint="Arrange a block's outer loops before compute_at.",
        )


def _check_serial(loop: Loop) -> None:
    if loop.var in loop.stage.kinds:
        raise NetbakeError(f'"{loop.var.name}" is already {loop.stage.kinds[loop.var].value}')


def _plain(state: State, loop: Loop) -> Loop:
    _free(state, loop)
    _check_serial(loop)
    if any(var is loop.var for var, _ in loop.stage.prefetches):
        raise NetbakeError(f'"{loop.var.name}" cannot change, because it prefetches')
    return loop


def _of_one_stage(loops: Sequence[Loop]) -> tuple[Stage, list[Var]]:
    if not loops or len({loop.stage for loop in loops}) > 1 or len(set(loops)) < len(loops):
        raise NetbakeError("expected distinct loops of one block")
    return loops[0].stage, [loop.var for loop in loops]


def _swap_loops(stage: Stage, old: Sequence[Var], new: Sequence[Var]) -> None:
    first = stage.loops.index(old[0])
    stage.loops[first : first + len(old)] = new
    if old[0] in stage.reducing:
        stage.reducing = stage.reducing.difference(old).union(new)
    if not stage.colliding.isdisjoint(old):
        stage.colliding = stage.colliding.difference(old).union(new)
