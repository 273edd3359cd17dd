"""Multiplies a tensor before it is upsampled, and not after.

Detectors and segmenters upsample coarse maps, join them to a fine one, and apply a 1 x 1 convolution. Upsampling is
linear and treats all channels alike, so a coarse map's share of that sum can be taken first, and upsampled instead.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from netbake.passes.program import Program, is_plain
from netbake.te import Expr, Tensor, index, reduce_axis
from netbake.te.analysis import Contraction, contraction_of
from netbake.te.expr import Const, Load, Op, Reduce, Var
from netbake.te.rewrite import replace, substitute
from netbake.te.tensor import Block

T = TypeVar("T")

MIN_DEPTH = 16  # of an upsampled part: each result gains a read and an addition in place of that many steps
MIN_GROWTH = 2


class _Step(NamedTuple):
    """A block that repeats or interpolates the pixels that it `reads`, and the place of the channels in both."""

    block: Block
    reads: Load
    axis: int
    source_axis: int


class _Part(NamedTuple):
    """Those of a tensor's channels that upsampling gives, and its steps from the first."""

    start: int
    channels: int
    steps: list[_Step]


def multiply_before_upsampling(program: Program) -> None:
    pieces: dict[Tensor, list[tuple[Tensor, Sequence[int]]]] = collections.defaultdict(list)
    for piece, (whole, offset) in program.subviews.items():
        pieces[whole].append((piece, offset))
    for whole in [] if program.for_size else [*dict.fromkeys([*pieces, *program.blocks])]:
        readers = program.readers(whole)
        axes = {_summed_axis(program, reader, whole) for reader in readers}
        if len(axes) != 1 or (axis := axes.pop()) is None or whole in program.results or whole in program.subviews:
            continue
        private = [(piece, offset) for piece, offset in pieces[whole] if not program.readers(piece)]
        sources = private if pieces[whole] else [(whole, [0] * whole.ndim)]
        found = (_part(program, whole, piece, offset, axis) for piece, offset in sources)
        parts, rest = _at_the_ends([part for part in found if part], whole.shape[axis])
        if parts:
            dropped = [step.block.output for part in parts for step in part.steps]
            splits = {reader.output: _split(program, reader, parts, rest) for reader in readers}
            program.splice({**splits, **{tensor: [] for tensor in dropped}})
            for tensor in dropped:
                program.subviews.pop(tensor, None)


def _summed_axis(program: Program, block: Block, tensor: Tensor) -> int | None:
    """If it is a product in float32 of fixed sizes, along that whole axis, with weights of its own."""
    if not is_plain(block) or tensor in program.constants:
        return None
    match contraction_of(block, program.constants):
        case Contraction(Reduce(dtype="float32") as total, Load() as signal, Load() as weight, True, [column]):
            depths = [var for var in total.axes if var.extent > 1]
            is_direct = all(isinstance(at, Var | Const) for at in (*signal.indices, *weight.indices))
            is_only_read = [load for load in block.body.loads if load.tensor is tensor] == [signal]
            can_split = is_direct and is_only_read and len(program.readers(weight.tensor)) == 1
            if can_split and weight.variables == {column, *depths} and [*map(signal.indices.count, depths)] == [1]:
                axis = signal.indices.index(depths[0])
                return axis if depths[0].extent == tensor.shape[axis] else None
    return None


def _part(program: Program, whole: Tensor, piece: Tensor, offset: Sequence[int], axis: int) -> _Part | None:
    steps: list[_Step] = []
    step = _step(program.blocks.get(piece), axis)
    while step is not None and step.reads.tensor.size < step.block.output.size:
        steps.insert(0, step)
        source = step.reads.tensor
        is_private = program.is_internal(source) and len(program.readers(source)) == 1
        step = _step(program.blocks[source], step.source_axis) if is_private else None
    count = piece.shape[axis]
    is_slab = piece.size * whole.shape[axis] == whole.size * count and piece not in program.results
    gains = steps and count >= MIN_DEPTH and MIN_GROWTH * steps[0].reads.tensor.size <= piece.size
    return _Part(offset[axis], count, steps) if gains and is_slab else None


def _step(block: Block | None, axis: int) -> _Step | None:
    if block is None or not is_plain(block):
        return None
    match block.body:
        case Load() as read:
            others = []
        case Reduce("add", _, Op("mul", (Load() as read, factor))):
            others = [factor]
        case _:
            return None
    channel = block.axes[axis]
    if channel not in read.indices or [*block.body.loads] != [read]:
        return None
    place = read.indices.index(channel)
    is_alike = not any(channel in x.variables for x in (*read.indices[:place], *read.indices[place + 1 :], *others))
    return _Step(block, read, axis, place) if is_alike and read.tensor.shape[place] == channel.extent else None


def _at_the_ends(parts: Sequence[_Part], channels: int) -> tuple[list[_Part], range]:
    """Those that leave the other channels in one run, and that run."""
    starts, ends = {part.start: part for part in parts}, {part.start + part.channels: part for part in parts}
    taken, low, high = [], 0, channels
    while low < high and (part := starts.get(low) or ends.get(high)):
        taken.append(part)
        low, high = (low + part.channels, high) if part.start == low else (low, part.start)
    return taken, range(low, high)


def _split(program: Program, block: Block, parts: Sequence[_Part], rest: range) -> list[Block]:
    """The blocks that take the place of a product."""
    product = contraction_of(block, program.constants)
    assert product is not None and isinstance(product.left, Load)
    [depth], [column], blocks = [var for var in product.depth if var.extent > 1], product.columns, []

    def weights(start: int, count: int) -> tuple[Var, Load]:
        steps = reduce_axis(count, name=depth.name)
        order = [steps if var is depth else var for at in product.right.children for var in at.variables]
        recipe, weight = Block.holding(substitute(product.right, {depth: steps + start}), order, "part")
        program.constants.add(recipe.output)
        blocks.append(recipe)
        return steps, weight

    terms: list[Expr] = []
    if rest:
        steps, weight = weights(rest.start, len(rest))
        terms.append(Reduce("add", (steps,), substitute(product.left, {depth: steps + rest.start}) * weight))
    place = [column if at is depth else at for at in product.left.indices]
    for part in parts:
        *earlier, last = _upsampled_product(part.steps, *weights(part.start, part.channels), column)
        is_inline = last.reduction is None or not terms  # a block has one sum at most
        blocks += (added := earlier if is_inline else [*earlier, last])
        terms.append(last.at(place) if is_inline else Load(last.output, tuple(place), 1))
        for new in (*added, block):
            for source in (block, *(step.block for step in part.steps)):
                program.merge_provenance(new.output, source.output)
    return [*blocks, block.with_body(replace(block.body, product.reduction, sum(terms[1:], terms[0])))]


def _upsampled_product(steps: Sequence[_Step], depth: Var, weight: Load, column: Var) -> list[Block]:
    """The product with the coarse map, and then each step, with the product's columns for its channels."""

    def with_columns(tensor: Tensor, axis: int, name: str) -> tuple[Tensor, tuple[Var, ...]]:
        shape = _put(tensor.shape, axis, column.extent)
        return Tensor(name, shape, "float32"), index.axes_of(shape)

    source, axis = steps[0].reads.tensor, steps[0].source_axis
    coarse, axes = with_columns(source, axis, "coarse")
    pixel = Load(source, _put([*map(index.simplified, axes)], axis, depth), 1)
    blocks = [Block(coarse, axes, Reduce("add", (depth,), pixel * substitute(weight, {column: axes[axis]})))]
    for block, read, axis, source_axis in steps:
        result, axes = with_columns(block.output, axis, block.output.name)
        new_read = Load(blocks[-1].output, _put(read.indices, source_axis, axes[axis]), 1)
        blocks.append(Block(result, _put(block.axes, axis, axes[axis]), replace(block.body, read, new_read)))
    return blocks


def _put(items: Sequence[T], place: int, item: T) -> tuple[T, ...]:
    return (*items[:place], item, *items[place + 1 :])
