"""What Winograd's and Strassen's algorithms share: both put a sum over transformed operands in place of a product's.

In float32 that makes a new function. For bytes, which are multiplied in int16, it is a step of the schedule.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Container, Sequence
from typing import NamedTuple

from netbake.autoschedule import cost
from netbake.autoschedule.algorithm import Algorithm
from netbake.autoschedule.nest import Nest
from netbake.schedule.schedule import Schedule
from netbake.schedule.state import Stage, State
from netbake.target import current_core
from netbake.te import Expr, Function, Tensor, dtypes
from netbake.te.analysis import contraction_of
from netbake.te.expr import Load, Var
from netbake.te.function import collect_blocks, rename_blocks, unique_name
from netbake.te.quantized import narrow_factors
from netbake.te.rewrite import replace
from netbake.te.size import typical
from netbake.te.tensor import Block


class Offer(NamedTuple):
    """An algorithm and its costs. Making one takes longer than estimating it, and most are never taken."""

    cycles: Callable[[], float]
    weight_bytes: int
    make: Callable[[], Algorithm]

    def algorithm(self) -> Algorithm:
        return dataclasses.replace(self.make(), cycles=self.cycles)


def float_factors(function: Function) -> tuple[Load, Load] | None:
    """The signal and the weight, if the function is one product of those, after any padding of the signal."""
    *padding, block = function.blocks
    contraction = contraction_of(block, function.constants)
    if contraction is None or not contraction.is_weighted or len(padding) > 1 or block.step is not None:
        return None
    _, signal, weight, *_ = contraction
    if not isinstance(signal, Load) or not isinstance(weight, Load) or signal.dtype != "float32":
        return None
    if not padding:
        return signal, weight
    is_read_again = any(load.tensor is signal.tensor for load in block.body.loads if load is not signal)
    if padding[0].output is not signal.tensor or padding[0].reduction is not None or is_read_again:
        return None
    return signal, weight


def with_padding(function: Function, signal: Expr) -> Expr:
    """A read of the signal, with the padding's formula in place of its tensor."""
    assert isinstance(signal, Load)
    return function.blocks[0].at(signal.indices) if len(function.blocks) > 1 else signal


def direct_cycles(block: Block, constants: Container[Tensor]) -> float:
    """Of the product that they would replace, on the scale of their own estimates."""
    contraction = contraction_of(block, constants)
    assert contraction is not None
    width, steps = (math.prod(axis.extent for axis in axes) for axes in (contraction.columns, contraction.depth))
    rows = typical(math.prod(axis.size for axis in block.axes if axis not in contraction.columns))
    vectors = math.ceil(width / (lanes := current_core().lanes(4)))
    # With very few columns, its vectors lie along another axis, and run at about half of the peak.
    products = steps * min(cost.product_cycles(rows, vectors).values()) * min(2 * width / lanes, 1)
    return cost.streamed(products, 4 * steps * width) + cost.map_cycles(rows * vectors, 0)


def with_sum(function: Function, total: Expr, tensors: Sequence[Tensor]) -> Function:
    """Its last block with `total` for its sum, after the blocks that compute `tensors`."""
    block = function.blocks[-1]
    assert block.reduction is not None
    result = block.with_body(replace(block.body, block.reduction, total))
    return dataclasses.replace(function, blocks=(*collect_blocks(tensors), result))


def byte_factors(stage: Stage) -> tuple[Expr, Load] | None:
    """The signal, which is one read that may be under a guard, and the weight."""
    contraction = contraction_of(stage.block)
    if contraction is None or not stage.is_untouched or stage.block.step is not None:
        return None
    match narrow_factors(contraction.reduction.value):
        case signal, Load(dtype="int8") as weight if signal.dtype in dtypes.BYTES and len(signal.loads) == 1:
            return signal, weight
    return None


def replace_sum(state: State, stage: Stage, total: Expr, tensors: Sequence[Tensor]) -> list[Stage]:
    """Gives the new stages, which compute `tensors` for `total`."""
    assert stage.block.reduction is not None
    result = stage.block.with_body(replace(stage.block.body, stage.block.reduction, total))
    blocks = collect_blocks(tensors, given=stage.block.inputs)
    taken = {*(param.name for param in state.function.params), *(other.name for other in state.stages)}
    own = {b.output: Tensor(unique_name(b.output.name, taken), b.output.shape, b.output.dtype) for b in blocks}
    *blocks, stage.block = rename_blocks([*blocks, result], own)
    state.set_region(stage, stage.origin, stage.extents)
    return [state.add_stage(new, state.stages.index(stage)) for new in blocks]


def inline_copies(schedule: Schedule, first: str) -> None:
    """The transforms, of which `first` is the first block, make any copy of the operands needless."""
    state = schedule.state
    for stage in state.stages[: state.stages.index(state.stage_named(first))]:
        if stage.block.reduction is None and len(state.readers(stage.block.output)) == 1:
            schedule.compute_inline(schedule.get_block(stage.name))


def weight_vectors(nest: Nest, groups: Var, output: Var, member: Var) -> tuple[list[Var], list[Var]]:
    """The loops over the vectors of a panel of weights, and those within a vector."""
    vector, lane = nest.split(output, nest.core.lanes(2) // member.extent)
    groups, pair = nest.split(groups, 2)  # weights that are packed for another target may come in fours
    nest.unroll(pair)
    return [groups, pair, vector], [lane, member]
