"""Runs blocks in NumPy: for constant folding, for parameter recipes, and as the reference in tests."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import ArrayLike

from netbake.errors import NetbakeError
from netbake.te import dtypes, index, semantics
from netbake.te.dtypes import Array
from netbake.te.expr import Affine, Const, Dim, Expr, Load, Lookup, Op, Reduce, Scalar, Traced, Update, Var
from netbake.te.function import Function, group_by_scan
from netbake.te.ranged import Specializer, match_shapes
from netbake.te.rewrite import substitute
from netbake.te.tensor import Block, Tensor, identity

Values = dict[Any, Array]  # by tensor or scalar

_COMBINERS = {"add": np.add, "mul": np.multiply, "min": np.fmin, "max": np.fmax, "max_nan": np.maximum}


def evaluate(function: Function, *inputs: ArrayLike) -> list[Array]:
    """The outputs of `function`, given its other arguments in order."""
    params = function.inputs
    if len(inputs) != len(params):
        raise NetbakeError(f"{function.name} takes {len(params)} inputs, not {len(inputs)}")
    if function.dims:
        tensors = {x: np.shape(given) for x, given in zip(params, inputs, strict=True) if isinstance(x, Tensor)}
        function = Specializer(match_shapes([*tensors], [*tensors.values()])).function(function)
        if function.dims:
            raise NetbakeError(f'"{function.dims[0].name}" is not the size of an axis of any input')
        params = function.inputs
    values: Values = {}
    for param, given in zip(params, inputs, strict=True):
        values[param] = np.asarray(given, dtypes.to_numpy(param.dtype))
        if values[param].shape != (param.shape if isinstance(param, Tensor) else ()):
            raise NetbakeError(f"{param!r} was given the shape {list(values[param].shape)}")
    return run_blocks(function.blocks, values, function.outputs)


def evaluate_rows(function: Function, inputs: list[Array], axis: int, parts: Iterable[range]) -> Iterator[Array]:
    """The one output of `function`, a range of rows along `axis` at a time. It empties `inputs`, to let them go."""
    *earlier, last = function.blocks
    if last.step is not None or last.is_update or last.output is not function.outputs[0]:
        [whole] = evaluate(function, *inputs)
        yield from (whole.take(rows, axis) for rows in parts)
        return
    read = run_blocks(earlier, dict(zip(function.inputs, inputs, strict=True)), last.inputs)
    inputs.clear()
    values = {tensor: np.ascontiguousarray(read.pop(0)).reshape(tensor.shape) for tensor in last.inputs}
    axes, own = list(last.axes), last.axes[axis]
    for rows in parts:
        axes[axis] = index.counter(own.name, len(rows), own.scope)
        yield _Grid(axes, values).run(substitute(last.body, {own: axes[axis] + rows.start}))


def run_blocks(
    blocks: Sequence[Block], given: Values, wanted: Iterable[Tensor], sizes: Mapping[Dim, int] | None = None
) -> list[Array]:
    """The values of the `wanted` tensors. Others are let go after their last use."""
    values, wanted = dict(given), list(wanted)
    if sizes:
        fixed = Specializer(sizes)
        blocks, wanted = [*map(fixed.block, blocks)], [*map(fixed.tensor, wanted)]
        values = {fixed.tensors.get(key, key): value for key, value in values.items()}
    uses = collections.Counter([*wanted, *(tensor for block in blocks for tensor in block.inputs)])
    for step, group in group_by_scan(blocks):
        if step is None:
            values[group[0].output] = _Grid(group[0].axes, values).run(group[0].body)
        else:
            _run_repeat(step, group, values)
        for tensor in (tensor for block in group for tensor in block.inputs):
            uses[tensor] -= 1
            if not uses[tensor]:
                del values[tensor]
    return [values[tensor] for tensor in wanted]


def _run_repeat(step: Var, blocks: Sequence[Block], values: Values) -> None:
    for block in blocks:
        values[block.output] = np.zeros(block.output.shape, dtypes.to_numpy(block.output.dtype))
    for turn in range(step.extent):
        for block in blocks:
            grid = _Grid([axis for axis in block.axes if axis is not step], values)
            result = grid.run(substitute(block.body, {step: index.constant(turn)}))
            values[block.output][turn % block.output.shape[0] if block.is_history else ...] = result


def _largest(values: Array) -> int:
    return max(-int(values.min(initial=0)), int(values.max(initial=0)))


class _Grid:
    """Evaluates expressions at every point at once: one array dimension for each axis, of size 1 where unused."""

    def __init__(self, axes: Sequence[Var], values: Values) -> None:
        self.axes, self.values = list(axes), values
        self.known: dict[Expr, Array] = {}

    def run(self, body: Expr) -> Array:
        """The output of a block."""
        if any(axis.extent == 0 for axis in self.axes):  # nothing is read, so no index is checked
            empty = np.zeros([axis.extent for axis in self.axes], dtypes.to_numpy(body.dtype))
            return self.values[body.place.tensor] if isinstance(body, Update) else empty
        return self._update(body) if isinstance(body, Update) else self.fill(body)

    def fill(self, expr: Expr) -> Array:
        return np.broadcast_to(self.value(expr), [axis.extent for axis in self.axes])

    def value(self, expr: Expr) -> Array:
        if expr not in self.known:
            result = np.asarray(self._compute(expr), dtypes.to_numpy(expr.dtype))
            self.known[expr] = result if result.ndim else result.reshape([1] * len(self.axes))
        return self.known[expr]

    def _compute(self, expr: Expr) -> Any:
        match expr:
            case Const(value):
                return np.asarray(value, dtypes.to_numpy(expr.dtype))
            case Scalar():
                return self.values[expr]
            case Var(_, extent):
                return np.arange(extent).reshape([extent if axis is expr else 1 for axis in self.axes])
            case Affine(terms, offset):
                return sum((self.value(term) * factor for term, factor in terms), start=offset)
            case Op(name, args, dtype):
                return semantics.apply(name, [self.value(arg) for arg in args], dtype)
            case Lookup(position=position):
                return expr.table.take(self.value(position), mode="clip")
            case Traced(args=args):
                return self.value(args[-1])  # actions belong to compiled code
            case Load():
                return self._load(expr)
            case Reduce():
                with np.errstate(all="ignore"):
                    return self._reduce(expr).astype(dtypes.to_numpy(expr.dtype), copy=False)
        raise AssertionError(expr)

    def _load(self, load: Load) -> Any:
        array = self.values[load.tensor]
        if not array.size:
            return 0
        position = index.ravel(load.indices, array.shape)
        terms, offset = index.parts(position)
        if all(isinstance(term, Var) for term in terms) and 0 <= position.bounds[0] <= position.bounds[1] < array.size:
            # A view costs strides, not index arrays. Unsigned integers stand in for types that as_strided lacks.
            first = np.ascontiguousarray(array).reshape(-1)[offset:].view(f"u{array.itemsize}")
            shape = [axis.extent if axis in terms else 1 for axis in self.axes]
            strides = [terms.get(axis, 0) * array.itemsize for axis in self.axes]
            return as_strided(first, shape, strides, writeable=False).view(array.dtype)
        # Whatever falls outside lies under a guard, which discards it.
        return array[tuple(self.value(at).clip(0, n - 1) for at, n in zip(load.indices, array.shape, strict=True))]

    def _update(self, update: Update) -> Array:
        base = update.place.tensor
        old = np.ravel(self.values[base])
        places = self.fill(index.ravel(update.place.indices, base.shape)).ravel()
        new, values = old.copy(), self.fill(update.value).ravel()
        with np.errstate(all="ignore"):
            if update.combiner is None:
                new[places] = values  # of several for one place, NumPy keeps the last
            else:
                _COMBINERS[update.combiner].at(new, places, values)
                new = np.where(old == old, new, old)  # "min" and "max" keep a NaN that was there
        return new.reshape(base.shape)

    def _reduce(self, reduction: Reduce) -> Array:
        inner = _Grid([*self.axes, *reduction.axes], self.values)
        rank, kept = len(inner.axes), len(self.axes)
        # Sums are the reference for compiled code, so they carry more precision than it does.
        precise = np.dtype("float64") if reduction.dtype in dtypes.FLOATS else dtypes.to_numpy(reduction.dtype)
        match reduction:
            case Reduce("add", axes, Op("mul", (a, b)) as product) if product.variables.issuperset(axes):
                left, right = inner.value(a), inner.value(b)
                shape = np.broadcast_shapes(left.shape, right.shape)[:kept]
                labels = [[axis for axis in range(rank) if factor.shape[axis] != 1] for factor in (left, right)]
                if (
                    precise.kind in "iu"
                    and _largest(left) * _largest(right) * math.prod(x.extent for x in axes) < 2**53
                ):
                    precise = np.dtype("float64")  # which is exact then, and has BLAS
                # In these orders, einsum copies neither again, and gives the left one's axes outermost.
                left, right = (factor.squeeze().astype(precise, "C", copy=False) for factor in (left, right))
                operands = (right, labels[1], left, labels[0])
                result = np.einsum(*operands, [axis for axis in range(kept) if shape[axis] != 1], optimize=True)
                return np.reshape(result if reduction.dtype in dtypes.FLOATS else result.astype("int64"), shape)
        terms = inner.value(reduction.value)
        terms = np.broadcast_to(terms, [*terms.shape[:kept], *(axis.extent for axis in reduction.axes)])
        start = self.value(identity(reduction.combiner, reduction.dtype)).item()
        return np.asarray(
            _COMBINERS[reduction.combiner].reduce(terms, tuple(range(kept, rank)), precise, initial=start)
        )
