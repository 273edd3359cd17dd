"""Reductions along axes."""

import math
from collections.abc import Callable, Sequence

from netbake import te
from netbake.ops.checks import integers
from netbake.ops.registry import Static, operator
from netbake.te import Tensor
from netbake.te.dtypes import FLOATS

# From a tensor, its axes to reduce, and whether to keep them.
Reduction = Callable[[Tensor, Sequence[int], bool], Tensor]


def _register(name: str, reduction: Reduction, *, axes_input_since: int = 18) -> None:
    @operator(name)
    def by_attribute(x: Tensor, *, axes: Sequence[int] = (), keepdims: int = 1) -> Tensor:
        return reduction(x, sorted(set(x.axes(axes or None))), bool(keepdims))

    @operator(name, since=axes_input_since)
    def by_input(x: Tensor, axes: Static | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        chosen = [] if axes is None else integers("the axes", axes)
        if not chosen and noop_with_empty_axes:
            return reduction(x, [], True)
        return by_attribute(x, axes=chosen, keepdims=keepdims)


def _sum(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    return x.sum(axes, keepdims=keepdims)


def _in_floats(reduction: Reduction) -> Reduction:
    def widened(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
        return reduction(x if x.dtype in FLOATS else x.astype("float64"), axes, keepdims).astype(x.dtype)

    return widened


def _log_sum_exp(x: Tensor, axes: Sequence[int], keepdims: bool) -> Tensor:
    # Subtracting the peak keeps exp from overflowing, unless the peak is infinite.
    peak = x.max(axes, keepdims=True)
    shift = te.where(abs(peak) < math.inf, peak, 0)
    total = _sum(te.exp(x - shift), axes, keepdims)
    return te.log(total) + shift.reshape(total.shape)


_register("ReduceL1", lambda x, axes, keepdims: _sum(abs(x), axes, keepdims))
_register("ReduceL2", _in_floats(lambda x, axes, keepdims: te.sqrt(_sum(x * x, axes, keepdims))))
_register("ReduceLogSum", _in_floats(lambda x, axes, keepdims: te.log(_sum(x, axes, keepdims))))
_register("ReduceLogSumExp", _in_floats(_log_sum_exp))
_register("ReduceMax", lambda x, axes, keepdims: x.max(axes, keepdims=keepdims))
_register("ReduceMean", _in_floats(lambda x, axes, keepdims: x.mean(axes, keepdims=keepdims)))
_register("ReduceMin", lambda x, axes, keepdims: x.min(axes, keepdims=keepdims))
_register("ReduceProd", lambda x, axes, keepdims: x.prod(axes, keepdims=keepdims))
_register("ReduceSum", _sum, axes_input_since=13)
_register("ReduceSumSquare", lambda x, axes, keepdims: _sum(x * x, axes, keepdims))
