"""Multiplies a tensor before it is upsampled, and not after.

The neck of a detector repeats each pixel of a coarse map, joins that to a fine map, and applies a 1 x 1 convolution.
The coarse map's share of that sum is the same for all copies of a pixel.
"""

from __future__ import annotations

from collections.abc import Sequence

from netbake import te
from netbake.passes.program import Program
from netbake.te import Expr, index
from netbake.te.analysis import Contraction, contraction_of
from netbake.te.expr import Const, Load, Op, Reduce, Var
from netbake.te.rewrite import replace, substitute
from netbake.te.tensor import Block

MIN_DEPTH = 16  # of the upsampled part: each result gains a read and an addition in place of that many steps


def multiply_before_upsampling(program: Program) -> None:
    for part, (whole, offset) in [] if program.for_size else list(program.subviews.items()):
        copy, readers = program.blocks.get(part), program.readers(whole)
        is_private = not program.readers(part) and whole not in program.results and whole not in program.subviews
        if copy is None or copy.dims or not isinstance(copy.body, Load) or not is_private or not readers:
            continue
        splits = {reader.output: _split(program, reader, copy, offset) for reader in readers}
        if all(splits.values()):
            for output, (*recipes, coarse, _) in splits.items():
                program.constants.update(recipe.output for recipe in recipes)
                program.merge_provenance(coarse.output, part)
                program.merge_provenance(coarse.output, output)
            program.splice({**splits, part: []})
            del program.subviews[part]


def _split(program: Program, block: Block, copy: Block, offset: Sequence[int]) -> list[Block]:
    """The two parts of the weights, the product with the coarse map, and the block with the rest. Or else nothing."""
    whole, product = program.subviews[copy.output].base, contraction_of(block, program.constants)
    if product is None or not _is_plain(program, block, product) or product.left.loads[0].tensor is not whole:
        return []
    indices, [depth] = product.left.loads[0].indices, [var for var in product.depth if var.extent > 1]
    if indices.count(depth) != 1 or sum(load.tensor is whole for load in block.body.loads) > 1:
        return []
    axis = indices.index(depth)
    start, count = offset[axis], copy.output.shape[axis]
    is_slab = copy.output.size * depth.extent == whole.size * count and depth.extent == whole.shape[axis]
    if not is_slab or not MIN_DEPTH <= count < depth.extent or start not in (0, depth.extent - count):
        return []

    near, far = te.reduce_axis(count, name=depth.name), te.reduce_axis(depth.extent - count, name=depth.name)
    pixel = copy.at([near if at is depth else at for at in indices])
    # Where each axis of the block lies in the coarse result.
    places: dict[Var, Expr] = {var: index.simplified(var) for var in block.axes}
    coarse_axes = list(block.axes)
    for at in pixel.children:
        match at:
            case Op("floordiv", (Var() as var, Const())) if var in places and var not in product.right.variables:
                coarse_axes[block.axes.index(var)] = coarse = index.counter(var.name, at.bounds[1] + 1)
                pixel, places[var] = replace(pixel, at, index.simplified(coarse)), at
    if coarse_axes == list(block.axes) or not pixel.variables <= {*coarse_axes, near}:
        return []

    def weights(steps: Var, first: int) -> tuple[Block, Load]:
        order = [steps if var is depth else var for at in product.right.children for var in at.variables]
        return Block.holding(substitute(product.right, {depth: steps + first}), order, "part")

    rest = 0 if start else count
    (near_recipe, near_weight), (far_recipe, far_weight) = weights(near, start), weights(far, rest)
    result = te.Tensor("coarse", tuple(var.extent for var in coarse_axes), block.output.dtype)
    total = Reduce("add", (far,), substitute(product.left, {depth: far + rest}) * far_weight)
    return [
        near_recipe,
        far_recipe,
        Block(result, tuple(coarse_axes), Reduce("add", (near,), pixel * near_weight)),
        block.with_body(replace(block.body, product.reduction, total + Load(result, tuple(places.values()), 1))),
    ]


def _is_plain(program: Program, block: Block, product: Contraction) -> bool:
    """Whether it is a product in float32 of fixed sizes, along one axis, with weights of its own."""
    match product.left, product.right:
        case Load(), Load(weight, indices) if product.is_weighted and len(program.readers(weight)) == 1:
            is_direct = all(isinstance(at, Var | Const) for at in (*indices, *product.left.children))
            is_special = block.is_traced or block.is_update or block.step is not None or bool(block.dims)
            is_float = product.reduction.dtype == block.output.dtype == "float32"
            return is_direct and is_float and not is_special and sum(var.extent > 1 for var in product.depth) == 1
    return False
