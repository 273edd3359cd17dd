"""Primitives that choose how tensors are stored and fetched."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from netbake.errors import NetbakeError, suggest
from netbake.schedule.loops import MAX_LANES
from netbake.schedule.state import Loop, LoopKind, Stage, State
from netbake.target.cores import ALIGNMENT
from netbake.te import dtypes, index
from netbake.te.expr import Expr, Load, Op, Var
from netbake.te.function import unique_name
from netbake.te.rewrite import redirect, rewrite
from netbake.te.size import upper
from netbake.te.tensor import Block, Tensor
from netbake.te.view import View

# Rows a multiple of this apart fall in at most 4 of the 64 sets of a level-1 cache.
CONFLICTING_BYTES = 1024


def pack(state: State, stage: Stage, name: str) -> Stage | None:
    tensor = _input_named(stage, name)
    if tensor is stage.block.base:
        raise NetbakeError(f'"{name}" is updated where it lies, so it cannot be packed')
    if tensor in state.packed_for:
        raise NetbakeError(f'"{name}" is already packed for "{state.packed_for[tensor].name}"')
    if has_free_layout(state, tensor):
        state.packed_for[tensor] = stage
        if tensor in state.function.constants:
            state.views[tensor] = view_of(state, tensor)
        return None
    source = state.producer(tensor)
    if stage.block.step is not None and source is not None and source.block.step is stage.block.step:
        raise NetbakeError(f'"{name}" cannot be copied while its repeat is still writing it')
    taken = {param.name for param in state.function.params} | {other.name for other in state.stages}
    copy = Tensor(unique_name(f"{name}_packed", taken), tensor.shape, tensor.dtype)
    axes = index.axes_of(tensor.shape)
    stage.block = stage.block.with_body(redirect(stage.block.body, {tensor: copy}))
    state.packed_for[copy] = stage
    is_in_turn = [other.block.step is not None and other.block.step is stage.block.step for other in state.stages]
    position = is_in_turn.index(True) if any(is_in_turn) else state.stages.index(stage)
    return state.add_stage(Block(copy, axes, tensor[axes]), position)


def widen(state: State, stage: Stage) -> None:
    narrow = stage.block.output
    if narrow.dtype not in dtypes.BYTES or not has_free_layout(state, narrow):
        raise NetbakeError(f'"{stage.name}" is not an intermediate tensor of bytes', hint="Use pack to copy one.")
    if stage.block.is_update or state.is_base(narrow) or stage.block.is_history:
        raise NetbakeError(f'"{stage.name}" is written in several steps, so it keeps its type')
    wide = Tensor(narrow.name, narrow.shape, "int16")

    def read(node: Expr) -> Expr | None:
        match node:
            case Load(tensor, indices) if tensor is narrow:
                return wide[indices].astype(narrow.dtype)
            case Op("cast", (Op("cast", (Load(tensor) as load,)),), dtype) if tensor is wide:
                return load.astype(dtype)
        return None

    for reader in state.readers(narrow):
        reader.block = reader.block.with_body(rewrite(reader.block.body, read))
    stage.block = Block(wide, stage.block.axes, stage.block.body.astype(wide.dtype), stage.block.step)
    state.packed_for = {wide if tensor is narrow else tensor: by for tensor, by in state.packed_for.items()}
    for other in state.stages:
        other.prefetches = [(var, wide if tensor is narrow else tensor) for var, tensor in other.prefetches]


def pad_rows(state: State, stage: Stage) -> None:
    output = stage.block.output
    if not has_free_layout(state, output) or stage.block.is_update or state.is_base(output):
        raise NetbakeError(f'"{stage.name}" is a result or is updated, so its layout is fixed')
    stage.pads_rows = True


def prefetch(state: State, loop: Loop, name: str) -> None:
    if loop.stage.kind(loop.var) in (LoopKind.VECTORIZED, LoopKind.DOT):
        raise NetbakeError("a vectorised loop has no next iteration to prefetch for")
    inside = (stage for stage in state.stages if loop in stage.enclosing())
    reader = next((stage for stage in (loop.stage, *inside) if any(x.name == name for x in stage.block.inputs)), None)
    loop.stage.prefetches.append((loop.var, _input_named(reader or loop.stage, name)))
    loop.stage.is_untouched = False


def vectorize_store(loop: Loop) -> None:
    stage, var = loop
    if var not in stage.tile or stage.kind(var) is not LoopKind.UNROLLED or var.extent > MAX_LANES:
        raise NetbakeError(f'"{var.name}" must be an unrolled output loop inside the reduction, of at most {MAX_LANES}')
    stage.store_loop = var


def has_free_layout(state: State, tensor: Tensor) -> bool:
    """Whether nothing outside the function depends on how `tensor` is stored."""
    function = state.function
    return tensor not in function.views and (tensor in function.constants or tensor not in function.params)


def view_of(state: State, tensor: Tensor) -> View:
    """How the tensor is stored or, for one that is computed inside a loop, the box of it."""
    if tensor in state.views:
        return state.views[tensor]
    source = state.producer(tensor)
    if tensor.is_ranged and tensor in state.function.params:
        return View.dense(tensor.shape)
    # The kernel's own tensors are laid out for the upper ends, so their strides are constants.
    shape = tensor.shape if source is None else (*map(upper, source.extents),)
    reader = state.packed_for.get(tensor)
    if reader is None or not (reads := reader.reads(tensor)):
        return _with_padded_rows(shape, tensor.dtype) if source is not None and source.pads_rows else View.dense(shape)
    indices = reads[0] if source is None else source.local(reads[0])
    dims = [dim for axis, at in enumerate(indices) for dim in _layout_dims(reader, axis, at, shape[axis])]
    return View.packed([dim for _, dim in sorted(dims, key=lambda item: item[0])])


def address_of(state: State, tensor: Tensor, indices: tuple[Expr, ...]) -> Expr:
    source = state.producer(tensor)
    return view_of(state, tensor).address(indices if source is None else source.local(indices))


def _with_padded_rows(shape: Sequence[int], dtype: str) -> View:
    size, strides = dtypes.size_of(dtype), [1]
    for extent, outer in itertools.pairwise(reversed(shape)):
        stride = strides[-1] * extent
        strides.append(stride + (ALIGNMENT // size if outer > 1 and stride * size % CONFLICTING_BYTES == 0 else 0))
    return View.strided(shape, strides[::-1])


def _layout_dims(reader: Stage, axis: int, at: Expr, extent: int) -> list[tuple[int, tuple[int, int, int]]]:
    """Cuts an axis where the reader's loops do. Each dimension comes with the depth of the last loop that moves it."""
    terms, _ = index.parts(at)
    depths = {var: depth for depth, var in enumerate(reader.loops)}
    units = [1]
    for term, factor in sorted(terms.items(), key=lambda item: item[1]):
        if isinstance(term, Var) and units[-1] < factor < extent and factor % units[-1] == 0:
            divides_exactly = index.mod(at, factor) is index.combine(
                [(lower, step) for lower, step in terms.items() if step < factor]
            )
            if divides_exactly or term is reader.loops[-1]:
                units.append(factor)
    dims = []
    for unit, above in itertools.pairwise([*units, None]):
        assert unit is not None
        movers = [term for term, factor in terms.items() if unit <= abs(factor) and (not above or abs(factor) < above)]
        depth = max((depths.get(var, -1) for term in movers for var in term.variables), default=-1)
        dims.append((depth, (axis, unit, above // unit if above else -(-extent // unit))))
    return dims[::-1]


def _input_named(stage: Stage, name: str) -> Tensor:
    inputs = {tensor.name: tensor for tensor in stage.block.inputs}
    if name not in inputs:
        raise NetbakeError(f'"{stage.name}" does not read "{name}"', hint=suggest(name, inputs))
    return inputs[name]
