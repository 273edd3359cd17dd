"""Decides which kernels count subnormal numbers as zero.

They arise in bulk from tiny weights, from the tails of exponentials and from state that decays. On an Intel Xeon,
keeping them slowed a product 400 times, a softmax 9 times and a GRU 8 times. So those kernels flush them, which moves a
result by about 1e-38. A logarithm, a root or a division would magnify that, so the kernels that compute its operand
keep them, as all other kernels do.
"""

from __future__ import annotations

import collections
from collections.abc import Container, Iterator, Sequence

import numpy as np

from netbake.passes.program import Program
from netbake.te import Expr, Tensor
from netbake.te.analysis import contraction_of, is_constant, operations
from netbake.te.dtypes import FLOATS
from netbake.te.expr import Const, Load, Op, Reduce
from netbake.te.tensor import Block

_MAGNIFIED_OPERAND = {"log": 0, "sqrt": 0, "pow": 0, "div": 1, "rem": 1}
_LEAST_NORMAL = float(np.finfo("float32").smallest_normal)


def flushing_kernels(program: Program, groups: Sequence[Sequence[Block]], state: Container[Tensor]) -> list[bool]:
    """For the blocks of each kernel, whether it flushes. `state` has that before a run and that after it."""

    def breeds_subnormals(block: Block) -> bool:
        names = {operation.name for operation in operations(block.body) if operation.dtype in FLOATS}
        multiplies_on = "mul" in names and (block.step is not None or contraction_of(block) is not None)
        has_state = any(program.root(tensor).base in state for tensor in (*block.inputs, block.output))
        return multiplies_on or "exp" in names or has_state

    exact = _magnified_blocks(program)
    return [any(map(breeds_subnormals, blocks)) and exact.isdisjoint(blocks) for blocks in groups]


def _magnified_blocks(program: Program) -> set[Block]:
    """Those that magnify a value which may be subnormal, and those that compute it, back to the nearest reduction."""
    blocks, safe = program.runtime_blocks(), _safe_values(program)
    parts = collections.defaultdict(list)
    for tensor in program.subviews:
        parts[program.root(tensor).base].append(tensor)
    found: set[Block] = set()
    needed: set[Tensor] = set()
    for block in reversed(blocks):
        pending = [*_magnified_operands(block, program), *[block.body] * (block.output in needed)]
        seen = set(pending)
        while pending:
            if (node := pending.pop()) in safe:
                continue
            found.add(block)
            if isinstance(node, Load):
                needed.update([node.tensor, *parts[program.root(node.tensor).base]])
            elif not isinstance(node, Reduce):
                pending += [child for child in node.children if child not in seen]
                seen.update(node.children)
    return found


def _magnified_operands(block: Block, program: Program) -> Iterator[Expr]:
    """Dividing by a weight is only a scale, and follows many products."""
    for operation in operations(block.body):
        if operation.name in _MAGNIFIED_OPERAND:
            operand = operation.args[_MAGNIFIED_OPERAND[operation.name]]
            if not is_constant(operand, block, program.constants):
                yield operand


def _safe_values(program: Program) -> set[Expr | Tensor]:
    """Those that no subnormal input or constant can change, such as the divisors of sigmoid and softmax."""
    safe: set[Expr | Tensor] = set()
    for block in program.runtime_blocks():
        for node in block.body.walk():
            match node:
                case _ if node.dtype not in FLOATS:
                    is_safe = True
                case Const(value):
                    is_safe = not 0 < abs(value) < _LEAST_NORMAL
                case Load(tensor):
                    is_safe = tensor in safe
                case Op("exp"):
                    is_safe = True
                case Op("add", args) if any(isinstance(x, Const) and abs(x.value) >= _LEAST_NORMAL for x in args):
                    is_safe = True
                case _:
                    is_safe = all(child in safe for child in node.children)
            safe.update([node] * is_safe)
        safe.update([block.output] * (block.body in safe))
    return safe
