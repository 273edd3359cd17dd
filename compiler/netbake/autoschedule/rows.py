"""Finds the loops that a chain of blocks share, such as the rows of a softmax or the heads of attention."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from netbake.te.expr import Expr, Var
from netbake.te.rewrite import substitute
from netbake.te.tensor import Block


def is_common_outer_loop(blocks: Sequence[Block], values: Mapping[Var, Expr], loop: Var) -> bool:
    """Whether each iteration of a loop of the last block needs its own slice of every other, and nothing more.

    `values` gives the axes of the last block in its loops.
    """
    known_axes: dict[Block, Mapping[Var, Expr]] = {blocks[-1]: values}
    for block in reversed(blocks[:-1]):
        reads = [
            [substitute(at, known) if at.variables <= known.keys() else None for at in load.indices]
            for reader, known in known_axes.items()
            for load in reader.body.loads
            if load.tensor is block.output
        ]
        axes = (axis for n, axis in enumerate(block.axes) if all(at[n] is loop for at in reads))
        if (axis := next(axes, None)) is None:
            return False
        known_axes[block] = {axis: loop}
    return True
