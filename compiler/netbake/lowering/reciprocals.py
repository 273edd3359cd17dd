"""After a product, a division by one number becomes a multiplication, as if the weights had been scaled.

Exporters spell hard swish and GELU with such divisions, each of which takes as long as 6 to 20 multiply-adds.
"""

from __future__ import annotations

from netbake.te.analysis import contraction_of, operations
from netbake.te.expr import Expr, Op
from netbake.te.rewrite import rewrite
from netbake.te.tensor import Block

_STEPS = {"floor", "ceil", "rint", "rem", "cast", "eq"}  # these could magnify a last place


def with_reciprocals(block: Block, result: Expr, total: Expr) -> Expr:
    """`result` is what the block makes of the `total` of its reduction."""
    if block.is_traced or total.dtype != "float32" or contraction_of(block) is None:
        return result
    if any(operation.name in _STEPS for operation in operations(result)):
        return result

    def rule(node: Expr) -> Expr | None:
        match node:
            case Op("div", (dividend, divisor), "float32") if not divisor.variables:
                if total in dividend.walk() and total not in divisor.walk():
                    product: Expr = dividend * (1 / divisor)
                    return product
        return None

    return rewrite(result, rule)
