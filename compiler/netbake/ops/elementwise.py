"""Operators that work on each element by itself."""

from netbake import te
from netbake.ops.registry import operator
from netbake.te import Tensor


@operator("Add")
def add(a: Tensor, b: Tensor) -> Tensor:
    return a + b


@operator("Relu")
def relu(x: Tensor) -> Tensor:
    return te.maximum(x, 0)
