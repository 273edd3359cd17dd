"""Finds what can be computed at build time. Nothing is computed here: those blocks become parameter recipes."""

from __future__ import annotations

from netbake.graph.program import Program
from netbake.te import Tensor

# Storing this much never matters.
_SMALL_BYTES = 256
# A formula with no inputs, such as a mask or a table of cosines, is stored up to this size.
_TABLE_BYTES = 4 << 20


def fold_constants(program: Program) -> None:
    """Constants that would be much larger than their sources stay formulas: int8 weights are not stored as floats."""
    growth = 1 if program.for_size else 2
    backing: dict[Tensor, int] = {weight: weight.nbytes for weight in program.constants}
    for block in program.blocks.values():
        output = block.output
        is_for_run_time = block.step is not None or block.is_traced or output in program.outputs
        if is_for_run_time or not all(x in backing for x in block.inputs):
            continue
        sources = sum(backing[tensor] for tensor in block.inputs)
        allowed = max(sources * growth, _SMALL_BYTES) if sources else _TABLE_BYTES
        is_uniform = not block.body.variables and not block.inputs
        if block.reduction is not None or (output.nbytes <= allowed and not is_uniform):
            program.constants.add(output)
            backing[output] = output.nbytes
        else:
            program.widened.add(output)
            backing[output] = sources
