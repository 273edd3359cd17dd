"""Applies primitives at random. The schedule itself says which calls are legal, by refusing the others."""

import contextlib
import math

from netbake import NetbakeError

MAX_COPIES = 64  # of a statement, by unrolling and by lanes: more would only take longer to compile


def schedule_at_random(schedule, rng):
    """Readers go first, since compute_at needs their loops. Before and after that come calls in any order."""
    _in_any_order(schedule, rng, rng.choice([0, 0, 4]))
    pending = [stage.name for stage in schedule.state.stages]
    while pending:
        block = schedule.get_block(pending.pop())
        if rng.random() < 0.15 and _attempt(schedule.compute_inline, block):
            continue
        stage = schedule.stage(block)
        if rng.random() < 0.8:
            _place(schedule, block, rng)
        if stage not in schedule.state.stages:
            continue
        for move in [_split, _tile, _fuse, _split, _reorder, _parallel, _vectorize, _unroll, _unroll, _prefetch]:
            if rng.random() < 0.6:
                _attempt(move, schedule, block, rng)
        for tensor in stage.block.inputs:
            with contextlib.suppress(NetbakeError):
                if rng.random() < 0.3 and (copy := schedule.pack(block, tensor.name)):
                    pending.append(schedule.stage(copy).name)
    _in_any_order(schedule, rng, rng.choice([0, 0, 8]))


def _in_any_order(schedule, rng, count):
    for _ in range(count):
        block = schedule.get_block(rng.choice(schedule.state.stages).name)
        moves = [_split, _fuse, _reorder, _parallel, _unroll, _vectorize, _prefetch, _place, _inline, _pack]
        _attempt(rng.choice(moves), schedule, block, rng)


def _attempt(call, *args):
    try:
        call(*args)
    except NetbakeError:
        return False
    return True


def _inline(schedule, block, rng):
    schedule.compute_inline(block)


def _pack(schedule, block, rng):
    if tensors := schedule.stage(block).block.inputs:
        schedule.pack(block, rng.choice(tensors).name)


def _place(schedule, block, rng):
    schedule.compute_at(block, schedule.sample_compute_location(block))
    if len(schedule.trace.instructions) % 3:
        _attempt(schedule.roll, block)


def _tile(schedule, block, rng):
    loop = rng.choice(schedule.get_loops(block))
    schedule.split(loop, factors=schedule.sample_perfect_tile(loop, n=rng.choice([2, 3]), max_innermost=8))


def _split(schedule, block, rng):
    loop, factor = rng.choice(schedule.get_loops(block)), schedule.sample_categorical([1, 2, 3, 4, 4, 8, 16])
    schedule.split(loop, factors=rng.choice([[None, factor], [None, factor], [factor, None], [2, None, factor]]))


def _fuse(schedule, block, rng):
    loops = schedule.get_loops(block)
    first = rng.randrange(len(loops))
    schedule.fuse(*loops[first : first + rng.choice([2, 2, 3])])


def _reorder(schedule, block, rng):
    loops = schedule.get_loops(block)
    schedule.reorder(*rng.sample(loops, rng.choice([len(loops), rng.randint(1, len(loops))])))


def _parallel(schedule, block, rng):
    schedule.parallel(rng.choice(schedule.get_loops(block)[:2]))


def _vectorize(schedule, block, rng):
    loop = schedule.get_loops(block)[-1]
    if _copies(schedule) * schedule.extent(loop) <= MAX_COPIES or rng.random() < 0.5:
        schedule.vectorize(loop)


def _unroll(schedule, block, rng):
    loop = rng.choice(schedule.get_loops(block)[-rng.choice([3, 9]) :])
    if _copies(schedule) * schedule.extent(loop) <= MAX_COPIES:
        schedule.unroll(loop)


def _prefetch(schedule, block, rng):
    if tensors := schedule.stage(block).block.inputs:
        schedule.prefetch(rng.choice(schedule.get_loops(block)), rng.choice(tensors).name)


def _copies(schedule):
    def around(stage):
        loops = [*((stage, var) for var in stage.loops), *stage.enclosing()]
        return math.prod(var.extent for owner, var in loops if owner.kind(var).is_in_registers)

    return max(map(around, schedule.state.stages))
