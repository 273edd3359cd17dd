"""Computes only the part of a tensor that is read, such as the token that a classifier takes from its last layer."""

from __future__ import annotations

import math
from collections.abc import Sequence

from netbake.passes.program import Program
from netbake.te import Expr, Tensor, index
from netbake.te.expr import Load
from netbake.te.rewrite import rewrite
from netbake.te.size import lower
from netbake.te.tensor import Block

MAX_SHARE = 1 / 2  # of a tensor. A layer that is cropped no longer shares a kernel with its like


def crop_to_reads(program: Program) -> None:
    """From the last block to the first, since one that is cropped reads less in turn."""
    order = list(program.blocks)
    for place, tensor in reversed(list(enumerate(order))):
        block, readers = program.blocks[tensor], program.readers(tensor)
        is_plain = block.step is None and not any(reader.is_update or reader.is_traced for reader in readers)
        if not readers or not is_plain:
            continue
        loads = [load for reader in readers for load in reader.body.loads if load.tensor is tensor]
        box = [_span([load.indices[axis] for load in loads], size) for axis, size in enumerate(tensor.shape)]
        share = math.prod(len(span) / extent for span, extent in zip(box, tensor.extents, strict=True) if span)
        if share <= MAX_SHARE and program.is_internal(tensor):
            order[place] = _crop(program, block, box)
    program.reset([program.blocks[tensor] for tensor in order])


def _span(indices: Sequence[Expr], size: int) -> range | None:
    """All that they reach, if that is within the axis in every run."""
    lows, highs = zip(*(at.bounds for at in indices), strict=True)
    is_fixed = not any(at.reads_data or at.dims for at in indices)
    return range(min(lows), max(highs) + 1) if is_fixed and min(lows) >= 0 and max(highs) < lower(size) else None


def _crop(program: Program, block: Block, box: Sequence[range | None]) -> Tensor:
    tensor, origin = block.output, [span.start if span else 0 for span in box]
    shape = tuple(len(span) if span else size for span, size in zip(box, tensor.shape, strict=True))
    part, axes = Tensor(tensor.name, shape, tensor.dtype), index.axes_of(shape)

    def from_part(node: Expr) -> Expr | None:
        if isinstance(node, Load) and node.tensor is tensor:
            return Load(part, tuple(at - start for at, start in zip(node.indices, origin, strict=True)), 1)
        return None

    for reader in program.readers(tensor):
        program.put(reader.with_body(rewrite(reader.body, from_part, only_data=True)))
    program.remove(tensor)
    program.put(Block(part, axes, block.at([at + start for at, start in zip(axes, origin, strict=True)])))
    program.merge_provenance(part, tensor)
    return part
