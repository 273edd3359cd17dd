"""Lets blocks write straight into their place in a concatenation or an output, and read just their part of a tensor."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

from netbake.passes.program import Program, SubView
from netbake.te import Expr, Tensor, index
from netbake.te.analysis import contraction_of
from netbake.te.expr import Load, Op
from netbake.te.rewrite import redirect, replace
from netbake.te.size import Size, as_size, dims_of, lower, upper
from netbake.te.tensor import Block, is_padding_value


def split_concatenations(program: Program) -> None:
    """Each part becomes a copy of its own, which fusion can then join to the block that it copies."""
    replacements = {}
    for block in program.runtime_blocks():
        if block.step is None and len(parts := _parts(program, block)) > 1:
            replacements[block.output] = parts
    program.splice(replacements)


def _parts(program: Program, block: Block) -> list[Block]:
    axis, cuts = _cuts(block)
    if not cuts:
        return [block]
    parts, ends = [], [0]
    # Neighbouring slices of one tensor stay together, so that all of it may be made in place.
    for cut, following in itertools.pairwise([*cuts, size := block.output.shape[axis]]):
        ends += [] if _is_one_slice(block, axis, ends[-1], following) else [cut]
    for start, end in itertools.pairwise([*ends, size]):
        parts += _parts(program, program.part_of(block.output, block, axis, start, end - start))
    return parts


def _is_one_slice(block: Block, axis: int, start: int, end: int) -> bool:
    place = index.counter("place", end - start) + start
    return isinstance(block.at([place if n == axis else var for n, var in enumerate(block.axes)]), Load)


def _cuts(block: Block) -> tuple[int, list[int]]:
    """An axis, and the places along it at which the block switches from one tensor to another."""
    tests: list[Expr] = []
    pending = [block.body]
    while pending:
        match pending.pop():
            case Op("guard", (condition, a, b)) if not is_padding_value(b) or tests:
                tests += [
                    node.args[0] for node in condition.walk() if isinstance(node, Op) and node.name == "nonnegative"
                ]
                pending += [a, b]
    for axis, var in enumerate(block.axes):
        changes = (index.sign_change(test, var) for test in tests if test.variables == {var} and not test.reads_data)
        places = (place for place in changes if place is not None)
        cuts: list[int] = []
        # Ranged places may pass one another, or the ends of the axis.
        for cut in sorted(dict.fromkeys(map(as_size, places)), key=lambda cut: (upper(cut), lower(cut))):
            if lower(cut - (cuts[-1] if cuts else 0)) >= 0 and lower(var.size - cut) >= 0:
                cuts.append(cut)
        if cuts:
            return axis, cuts
    return 0, []


def drop_copies(program: Program) -> None:
    """A tensor that is copied whole into a subview or an output is made there instead, and read from there."""
    updated = {block.base for block in program.blocks.values()}
    placed = {*program.subviews, *program.outputs, *(after for _, after in program.state.values())} - updated
    _move_sources(program, lambda _, copy: copy in placed)


def update_in_place(program: Program) -> None:
    """An update takes over the memory of an intermediate tensor, if all that read it come earlier."""
    blocks = list(enumerate(program.blocks.values()))
    last_read = {program.root(tensor).base: time for time, block in blocks for tensor in block.inputs}
    overwritten = {block.base: time for time, block in blocks}
    _move_sources(program, lambda source, copy: last_read[source] < overwritten.get(copy, 0))


def _move_sources(program: Program, is_wanted: Callable[[Tensor, Tensor], bool]) -> None:
    """Drops the whole copies for which `is_wanted(source, copy)`, and computes each source in its copy's place."""
    bases = {subview.base for subview in program.subviews.values()}
    moved: dict[Tensor, Tensor] = {}
    results = set(program.results)
    for block in program.runtime_blocks():
        match block.body:
            case Load(source, indices) if source.shape == block.output.shape and block.step is None:
                is_free = source not in program.subviews and source not in results and source not in moved
                is_computed = (source in bases or source in program.blocks) and source not in program.constants
                is_whole = indices == tuple(map(index.simplified, block.axes))
                is_possible = is_free and is_computed and is_whole and _is_place_known(program, source, block.output)
                if is_possible and is_wanted(source, block.output):
                    moved[source] = block.output
                    program.merge_provenance(block.output, source)
    copies = set(moved.values())
    program.subviews = {
        part: SubView(moved.get(base, base), offset) for part, (base, offset) in program.subviews.items()
    }
    program.reset(
        [
            Block(moved.get(block.output, block.output), block.axes, redirect(block.body, moved), block.step)
            for block in program.blocks.values()
            if block.output not in copies
        ]
    )


def _is_place_known(program: Program, source: Tensor, copy: Tensor) -> bool:
    """Whether the place of the copy depends on no size that data decide after the source is computed."""
    base, offset = program.root(copy)
    decided = [program.sizes[dim] for dim in dims_of([*base.shape[1:], *offset])]
    if not (decided := [holder for holder in decided if holder in program.blocks]):
        return True
    order = [program.root(tensor).base for tensor in program.blocks]
    return max(map(order.index, decided)) < order.index(source)


def narrow_operands(program: Program, blocks: Sequence[Block]) -> list[Block]:
    """Gives each operand of a product a tensor of its own, which a schedule can copy without the others.

    Attention often finds its queries, keys and values side by side in one tensor.
    """
    written, narrowed = {block.output for block in blocks}, []
    for block in blocks:
        factors = (found.left, found.right) if (found := contraction_of(block)) else ()
        operands = [factor for factor in factors if isinstance(factor, Load)]
        is_one_tensor = len(set(operands)) == 2 and operands[0].tensor is operands[1].tensor
        body = block.body
        for load in dict.fromkeys(operands):
            if load.tensor in written or load.tensor in program.constants:
                continue
            offset, shape = _box(load)
            part = Tensor(load.tensor.name, shape, load.dtype)
            if part.capacity and (is_one_tensor or 2 * part.capacity <= load.tensor.capacity):
                program.subviews[part] = SubView(load.tensor, offset)
                indices = tuple(at - start for at, start in zip(load.indices, offset, strict=True))
                body = replace(body, load, Load(part, indices, 1))
        narrowed.append(block.with_body(body))
    return narrowed


def _box(load: Load) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The offset and the shape of what it reads. Whatever falls outside the tensor lies under a guard."""
    offset, shape = [], []
    for at, size in zip(load.indices, load.tensor.shape, strict=True):
        start, end = (0, size) if isinstance(size, Size) else (max(at.bounds[0], 0), min(at.bounds[1] + 1, size))
        offset.append(start)
        shape.append(size if isinstance(size, Size) else max(end - start, 0))
    return tuple(offset), tuple(shape)
