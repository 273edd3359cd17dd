"""Decides which operands of a reduction to copy into a better layout, and where."""

from __future__ import annotations

import itertools
import math

from netbake.autoschedule.nest import Access, Nest
from netbake.schedule.instruction import BlockHandle
from netbake.te.expr import Var
from netbake.te.size import typical

# A copy pays once each element is read this often. In benchmarks/rules.py, 3 gains nothing and 24 loses 20%.
PACKING_REUSE = 6
GAPS_REUSE = 128  # and one that only closes gaps. With AVX2, attention gains 1% at 257 tokens, and 9% at 500


def operands_to_copy(nest: Nest, vector_loop: Var | None) -> list[str]:
    reused = [access for access in nest.operands if is_reused(nest, access)]
    worth = {access.tensor.name for access in reused if is_worth_packing(nest, access, vector_loop)}
    worth |= {access.tensor.name for access in reused if _has_gaps(nest, access, vector_loop)}
    names = dict.fromkeys(access.tensor.name for access in reused)
    return [name for name in names if nest.choose(f"pack {name}", name in worth, [True, False])]


def place_copy(nest: Nest, copy: BlockHandle, moving: frozenset[Var]) -> None:
    """Inside as many of the chain's loops as it can be without copying anything twice."""
    source = nest.state.producer(nest.schedule.stage(copy).block.inputs[0])
    if source is not None and source.attach_point is not None:
        attach_points = [source.attach_point]  # it exists nowhere else
    else:
        attach_points = list(itertools.takewhile(lambda loop: loop.var in moving, nest.around))
    if attach_points and nest.stage.block.step is None:
        nest.schedule.compute_at(copy, Nest(nest.schedule, attach_points[-1].stage.name).handles[attach_points[-1].var])


def is_worth_packing(nest: Nest, access: Access, vector_loop: Var | None) -> bool:
    """Whether to give an operand the layout of the loops: for free, or to spare each use a gather."""
    if access.can_pack:
        return True
    if vector_loop is None or access.stride(vector_loop) is None or access.is_in_one_piece(vector_loop):
        return False
    if access.tensor in nest.state.function.constants or nest.lanes == 1:
        return False
    source = nest.state.producer(access.tensor)
    if source is not None and (source.block.reduction is not None or source.block.step is not None):
        return False  # its producer would have to scatter its vectors instead
    is_one_axis = sum(vector_loop in at.variables for at in access.indices) <= 1
    return is_one_axis and is_reused(nest, access)


def _has_gaps(nest: Nest, access: Access, vector_loop: Var | None) -> bool:
    """Whether its vectors come from short pieces of long rows, as those of one attention head's values do."""
    if vector_loop is None or nest.core.caches is None or access.stride(vector_loop) != 1 or nest.state.function.dims:
        return False
    steps = [access.stride(var) or 0 for var in nest.reduction_loops]
    is_large = access.bytes_over(nest.loops) > nest.core.caches.level1_bytes
    is_input = nest.state.producer(access.tensor) is None and nest.group == 1
    reuse = math.prod(var.extent for var in nest.loops) / copied_elements(nest, access)
    return is_input and is_large and len(steps) == 1 and steps[0] >= 2 * vector_loop.extent and reuse >= GAPS_REUSE


def copied_elements(nest: Nest, access: Access) -> float:
    """One copy serves all iterations of the outer loops that do not move the operand."""
    moving = frozenset().union(*(at.variables for at in access.indices))
    copies_saved = math.prod(loop.var.extent for loop in nest.around if loop.var not in moving)
    share = math.prod(typical(var.size) / var.extent for var in nest.loops if var in moving)
    return access.elements_over(nest.loops) * share / copies_saved


def is_reused(nest: Nest, access: Access) -> bool:
    """Whether a copy of an operand could ever pay."""
    is_settled = access.tensor in nest.state.function.constants or access.tensor in nest.state.packed_for
    return not is_settled and _reuse(nest, access) >= PACKING_REUSE


def _reuse(nest: Nest, access: Access) -> float:
    """How many times each element is read."""
    return math.prod(var.extent for var in nest.loops) * nest.group / access.elements_over(nest.loops)
