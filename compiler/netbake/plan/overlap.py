"""Finds how far a kernel's output may overlap an input, so that results overwrite what has been consumed.

A kernel that walks through both from start to end is safe if the output starts a little before the input: by a tile
for elementwise work and a residual add, and by a few rows for a window.
"""

from __future__ import annotations

import itertools
import math
from typing import NamedTuple

import numpy as np

from netbake.schedule.state import LoopKind, Stage, State
from netbake.schedule.storage import address_of, view_of
from netbake.target.cores import USUAL_CACHES
from netbake.te import Expr, Tensor, dtypes, index
from netbake.te.dtypes import Array
from netbake.te.evaluator import run_blocks
from netbake.te.expr import Var
from netbake.te.tensor import Block

# Inner loops count as one step once the outer ones have this many, which bounds the time that it takes.
MAX_STEPS = 4096
# Smaller tensors stay in cache anyway. On Zen 3, ResNet-50's layers with a residual gain 3% to 9%.
MIN_EXACT_BYTES = USUAL_CACHES.level2_bytes // 4


class Overlap(NamedTuple):
    """Parameters by their places. The output may start anywhere that is `gap` bytes or more before the input."""

    output: int
    input: int
    gap: int
    is_exact: bool = False  # it may only start where the input does


def exact_overlaps(state: State) -> tuple[Overlap, ...]:
    """The inputs that are read only where a result goes, as a residual is. The store then finds its line in cache."""
    function, block = state.function, state.stages[-1].block
    output, place = block.output, tuple(map(index.simplified, block.axes))
    if output not in function.outputs or output.nbytes < MIN_EXACT_BYTES or function.dims or not _is_plain(state):
        return ()
    in_steps = () if block.reduction is None else block.reduction.loads
    return tuple(
        Overlap(function.tensors.index(output), function.tensors.index(x), 0, is_exact=True)
        for x in block.inputs
        if x in function.tensors and x not in function.constants and len(state.readers(x)) == 1
        if (x.shape, x.dtype, view_of(state, x)) == (output.shape, output.dtype, view_of(state, output))
        if all(load.indices == place and load not in in_steps for load in block.body.loads if load.tensor is x)
    )


def overlaps_of(state: State) -> tuple[Overlap, ...]:
    function, last = state.function, state.stages[-1]
    output, is_plain = last.block.output, _is_plain(state)
    if function.outputs != [output] or function.dims or not is_plain or LoopKind.PARALLEL in last.kinds.values():
        return ()
    loops, found = _outer_loops(last), []
    _, written = _reach(state, output, last.position, loops)
    # Other blocks are done before the first result is written.
    inside = [stage for stage in state.stages if stage is last or last in (loop.stage for loop in stage.enclosing())]
    for tensor in (tensor for tensor in function.tensors if tensor is not output and tensor not in function.constants):
        starts = [_reach(state, tensor, at, loops)[0] for stage in inside for at in stage.reads(tensor)]
        needed = np.minimum.accumulate(np.min(starts, axis=0)[::-1])[::-1] if starts else written
        if (gap := max(int((written - needed.clip(0)).max()), 0)) < output.nbytes:
            found.append(Overlap(function.tensors.index(output), function.tensors.index(tensor), gap))
    return tuple(found)


def _is_plain(state: State) -> bool:
    blocks = (stage.block for stage in state.stages)
    return not any(block.is_update or block.is_traced or block.step is not None for block in blocks)


def _outer_loops(stage: Stage) -> list[Var]:
    outside = stage.loops[: len(stage.loops) - len(stage.reduction_nest)]
    loops = list(itertools.takewhile(lambda var: not stage.kind(var).is_in_registers, outside))
    while math.prod(var.extent for var in loops[:-1]) >= MAX_STEPS:
        loops.pop()
    return loops


def _reach(state: State, tensor: Tensor, at: tuple[Expr, ...], loops: list[Var]) -> tuple[Array, Array]:
    """For each step of the loops, in order, the first byte that it may touch and the one after the last."""
    start, within = index.separate(address_of(state, tensor, at), loops)
    grid = Tensor("start", tuple(var.extent for var in loops), "int64")
    starts = run_blocks([Block(grid, tuple(loops), start.astype("int64"))], {}, [grid])[0].ravel()
    (low, high), size = within.bounds, dtypes.size_of(tensor.dtype)
    return (starts + float(low)) * size, (starts + float(high) + 1) * size
