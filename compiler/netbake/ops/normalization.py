"""Operators that rescale a tensor by its own statistics, or by stored ones."""

from netbake import te
from netbake.ops.registry import operator
from netbake.te import Tensor


@operator("Softmax", since=13)
def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    # Subtracting the peak keeps exp from overflowing.
    weights = te.exp(x - x.max(axis, keepdims=True))
    return weights * (1 / weights.sum(axis, keepdims=True))
