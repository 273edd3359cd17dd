"""Tensors, and the blocks that define them."""

from __future__ import annotations

import inspect
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from netbake.errors import NetbakeError
from netbake.te import arithmetic, dtypes, index
from netbake.te.dtypes import HALVES, INDEX
from netbake.te.expr import PRINT_ACTION, Const, Dim, Expr, Load, Op, Reduce, Scalar, Traced, Update, Var
from netbake.te.interning import cached_property
from netbake.te.operand import Operand
from netbake.te.printer import show_element
from netbake.te.requirements import require_equal
from netbake.te.rewrite import replace, rewrite, substitute
from netbake.te.size import Size, dims_of, upper

Axes = int | Sequence[int] | None

_scopes = itertools.count(1000)


@dataclass(eq=False, repr=False)
class Tensor(Operand["Tensor"]):
    """An array, whose sizes may be ranged. Until it is part of a function, `source` has the blocks that compute it."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    source: tuple[Block, ...] = field(default=())

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def extents(self) -> tuple[int, ...]:
        """The shape, with each ranged size at its upper end."""
        return tuple(map(upper, self.shape))

    @property
    def capacity(self) -> int:
        """The most elements that it may have."""
        return math.prod(self.extents)

    @property
    def nbytes(self) -> int:
        return self.capacity * dtypes.size_of(self.dtype)

    @property
    def is_ranged(self) -> bool:
        return any(isinstance(size, Size) for size in self.shape)

    def __getitem__(self, subscript: Expr | int | Sequence[Expr | int]) -> Expr:
        """An element. An index that comes from data is checked when the function runs."""
        indices = subscript if isinstance(subscript, Sequence) else (subscript,)
        if len(indices) != self.ndim:
            raise NetbakeError(f"{self!r} takes {self.ndim} indices, not {len(indices)}")
        return Load(self, tuple(map(_subscript, indices, self.shape)), 1)

    def __iter__(self) -> NoReturn:
        raise TypeError("a tensor is not iterable")

    def __repr__(self) -> str:
        return f"{self.name}: {self.dtype}{list(self.shape)}"

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduced("add", axis, keepdims)

    def prod(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduced("mul", axis, keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduced("max", axis, keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self._reduced("min", axis, keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        return self.sum(axis, keepdims=keepdims) / math.prod(self.shape[a] for a in self.axes(axis))

    def axis(self, axis: int) -> int:
        """An axis that may count from the end, counted from the start."""
        if not -self.ndim <= axis < self.ndim:
            raise NetbakeError(f"there is no axis {axis} in the shape {list(self.shape)}")
        return int(axis) % self.ndim

    def axes(self, axes: Axes) -> list[int]:
        """Like `axis`, for one, several or (None) all."""
        return list(range(self.ndim)) if axes is None else [self.axis(axis) for axis in np.ravel(axes)]

    def reshape(self, shape: Sequence[int]) -> Tensor:
        shape = _checked_shape(shape)
        require_equal(math.prod(shape), self.size, f"cannot reshape {list(self.shape)} to {list(shape)}")
        groups = _reshaped_groups(shape, self.shape)

        def element(*at: Expr) -> Expr:
            return self[
                [i for new, old in groups for i in index.unravel(index.ravel(at[new], shape[new]), self.shape[old])]
            ]

        return compute(shape, element, name="reshape")

    def transpose(self, order: Sequence[int]) -> Tensor:
        order = self.axes(order)
        if sorted(order) != self.axes(None):
            raise NetbakeError(f"{order} is not an order of the axes of {list(self.shape)}")
        shape = [self.shape[axis] for axis in order]
        return compute(shape, lambda *at: self[[at[order.index(a)] for a in range(self.ndim)]], name="transpose")

    def broadcast_at(self, at: Sequence[Expr]) -> Expr:
        """The element that broadcasting puts at `at` in a larger shape."""
        trailing = at[len(at) - self.ndim :]
        return self[[0 if extent == 1 else i for i, extent in zip(trailing, self.shape, strict=True)]]

    def astype(self, dtype: str) -> Tensor:
        return self if self.dtype == dtype else super().astype(dtype)

    def _apply(self, name: str, *operands: Any) -> Tensor:
        return elementwise(lambda *elements: arithmetic.call(name, *elements), *operands, name=name)

    def _reduced(self, combiner: str, axes: Axes, keepdims: bool) -> Tensor:
        over = {axis: reduce_axis(self.shape[axis]) for axis in sorted(self.axes(axes))}
        kept = [axis for axis in range(self.ndim) if keepdims or axis not in over]

        def element(*at: Expr) -> Expr:
            place = dict(zip(kept, at, strict=True)) | over
            return reduce(combiner, self[[place[axis] for axis in range(self.ndim)]], over.values())

        return compute([1 if axis in over else self.shape[axis] for axis in kept], element, name=combiner)


@dataclass(frozen=True, eq=False, repr=False)
class Block:
    """`output[axes] = body`, where the body has one reduction at most.

    A block with a `step` runs once for each of its values, in turn with its neighbours of the same step. If the step
    is also its first axis, it is a history, of which each turn computes one slice. A history with fewer slices than
    turns uses them in rotation.

    If the body is an `Update`, the axes count its writes instead. They go into the `base`, whose memory then holds the
    output, so no later block may read the base.
    """

    output: Tensor
    axes: tuple[Var, ...]
    body: Expr
    step: Var | None = None

    @staticmethod
    def holding(expr: Expr, order: Iterable[Var], name: str) -> tuple[Block, Load]:
        """A block that holds `expr` for all values of its counters, in this order, and the read of it."""
        used = tuple(var for var in dict.fromkeys(order) if var in expr.variables)
        tensor = Tensor(name, tuple(var.size for var in used), expr.dtype)
        axes = index.axes_of(tensor.shape)
        return Block(tensor, axes, substitute(expr, dict(zip(used, axes, strict=True)))), Load(tensor, used, 1)

    @cached_property
    def reduction(self) -> Reduce | None:
        return next((node for node in self.body.walk() if isinstance(node, Reduce)), None)

    @cached_property
    def inputs(self) -> tuple[Tensor, ...]:
        return tuple(dict.fromkeys(load.tensor for load in self.body.loads))

    @cached_property
    def dims(self) -> frozenset[Dim]:
        """The ranged dimensions that it needs. If it has any, it cannot be computed at build time."""
        sizes = (size for tensor in (self.output, *self.inputs) for size in tensor.shape)
        return dims_of(sizes).union(*(x.dims for x in (self.body, *self.axes, self.step) if x is not None))

    @property
    def position(self) -> tuple[Expr, ...]:
        """The element of the output that it writes."""
        if isinstance(self.body, Update):
            return self.body.place.indices
        slots = zip(self.axes, self.output.shape, strict=True)
        return tuple(axis % size if axis is self.step and size != axis.size else axis for axis, size in slots)

    @property
    def is_update(self) -> bool:
        return isinstance(self.body, Update)

    @property
    def base(self) -> Tensor | None:
        """What an update writes into: an earlier block's output or, if the caller has filled that, its own."""
        return self.body.place.tensor if isinstance(self.body, Update) else None

    @property
    def padded_load(self) -> Load | None:
        """What the block reads, if all it does is to surround that with one value."""
        match self.body:
            case Op("guard", (_, Load() as inside, outside)) if is_padding_value(outside):
                return inside
        return None

    @property
    def is_history(self) -> bool:
        return self.step in self.axes

    @property
    def is_traced(self) -> bool:
        """Whether it calls actions. Each of its elements is then computed just once, and at run time."""
        return self.body.is_traced

    def at(self, indices: Sequence[Expr]) -> Expr:
        """The formula of one element."""
        return substitute(self.body, dict(zip(self.axes, indices, strict=True)))

    def with_body(self, body: Expr) -> Block:
        return self if body is self.body else Block(self.output, self.axes, body, self.step)

    def inline(self, producer: Block) -> Block:
        """This block, with the formula of `producer` wherever it read its output."""

        def formula(node: Expr) -> Expr | None:
            return producer.at(node.indices) if isinstance(node, Load) and node.tensor is producer.output else None

        return self.with_body(rewrite(self.body, formula))

    def __repr__(self) -> str:
        if self.is_update:
            ranges = "".join(f" for {axis.name} in range({axis.size})" for axis in self.axes)
            return f"{self.output.name} = update({self.body}{ranges})"
        return f"{show_element(self.output.name, self.position)} = {self.body}"


def is_padding_value(expr: Expr) -> bool:
    """A constant, or a zero point."""
    return isinstance(expr, Const) or (isinstance(expr, Load) and expr.dtype in dtypes.BYTES and not expr.variables)


def _reshaped_groups(new: Sequence[int], old: Sequence[int]) -> list[tuple[slice, slice]]:
    """Runs of axes that hold the same elements in both shapes. They spare the indices a division by a ranged size."""
    cuts = [(0, 0)]
    if dims_of([*new, *old]):
        ends = {math.prod(old[:end]): end for end in range(1, len(old))}
        cuts += [(end, ends[count]) for end in range(1, len(new)) if (count := math.prod(new[:end])) in ends]
    pairs = itertools.pairwise([*cuts, (len(new), len(old))])
    return [(slice(start[0], end[0]), slice(start[1], end[1])) for start, end in pairs]


def _subscript(position: Expr | int, extent: int) -> Expr:
    position = arithmetic.as_expr(position)
    if position.dtype == INDEX:
        return position
    return data_index("check", position, extent)


def data_index(policy: str, position: Expr, extent: int) -> Expr:
    """An integer made into an index in `range(extent)`, by the primitive "check" or "clamp"."""
    if position.dtype not in dtypes.INTEGERS:
        raise NetbakeError(f"an index must be an integer, not {position.dtype}")
    return arithmetic.make(policy, (position.astype("int64"), arithmetic.const(extent, "int64")), INDEX)


def _checked_shape(shape: Iterable[int]) -> tuple[int, ...]:
    try:
        extents = tuple(size if isinstance(size, Size) else operator.index(size) for size in shape)
    except TypeError:
        raise NetbakeError(f"a shape is a sequence of integers, not {shape!r}") from None
    if any(upper(extent) < 0 for extent in extents):
        raise NetbakeError(f"the shape {list(extents)} has a negative size")
    return extents


def placeholder(shape: Iterable[int], dtype: str = "float32", *, name: str = "input") -> Tensor:
    """A tensor that the caller supplies."""
    return Tensor(name, _checked_shape(shape), dtypes.checked(dtype))


def new_scope() -> int:
    return next(_scopes)


def reduce_axis(extent: int, *, name: str = "k") -> Var:
    """A counter for one reduction to run over."""
    return index.counter(name, _checked_shape([extent])[0], new_scope())


def identity(combiner: str, dtype: str) -> Expr:
    """The result of a reduction over nothing."""
    low, high = dtypes.limits(dtype)
    return arithmetic.const({"add": 0, "mul": 1, "max": low, "max_nan": low, "min": high}[combiner], dtype)


def reduce(combiner: str, value: Expr | float, axis: Var | Iterable[Var]) -> Expr:
    value, axes = arithmetic.as_expr(value), [axis] if isinstance(axis, Expr) else list(axis)
    if not all(isinstance(var, Var) and var.scope > 0 for var in axes) or len(set(axes)) < len(axes):
        raise NetbakeError("a reduction runs over distinct axes made by te.reduce_axis")
    if value.dtype in HALVES:
        return reduce(combiner, value.astype("float32"), axes).astype(value.dtype)
    if value.dtype == INDEX or (value.dtype == "bool" and combiner in ("add", "mul")):
        value = value.astype("int64")
    if any(var.extent == 0 for var in axes):
        return identity(combiner, value.dtype)
    # Numbering the axes makes equal reductions one expression.
    bound = {var: index.counter(var.name, var.size, number) for number, var in enumerate(axes, 1)}
    value = substitute(value, bound)
    looping = tuple(var for var in bound.values() if var.extent > 1)
    return Reduce(combiner, looping, value) if looping else value


def compute(shape: Iterable[int], element: Callable[..., Expr | float], *, name: str = "compute") -> Tensor:
    """The tensor whose element at `i, j, …` is `element(i, j, …)`."""
    axes = axes_for(element, shape)
    body = arithmetic.as_expr(element(*map(index.simplified, axes)))
    body = body.astype("int64") if body.dtype == INDEX else body
    if sum(isinstance(node, Reduce) for node in body.walk()) > 1:
        raise NetbakeError(f'"{name}" has more than one reduction', hint="Compute each in a tensor of its own.")
    check_counters(body, axes, name)
    body = _own_traces(body, name) if body.is_traced else body
    tensor = Tensor(name, tuple(axis.size for axis in axes), body.dtype)
    tensor.source = (Block(tensor, axes, body if tensor.size else arithmetic.const(0, body.dtype)),)
    return tensor


def axes_for(formula: Callable[..., object], shape: Iterable[int]) -> tuple[Var, ...]:
    extents = _checked_shape(shape)
    return tuple(map(index.counter, _axis_names(formula, len(extents)), extents))


def check_counters(body: Expr, axes: Sequence[Var], name: str) -> None:
    if stray := sorted(var.name for var in body.variables if var not in axes and var.scope >= 0):
        raise NetbakeError(f'"{name}" uses the axis "{stray[0]}" outside the formula that it belongs to')


def _own_traces(body: Expr, name: str) -> Expr:
    """Numbers the traces in order, so that equal formulas have the same text, and names those that will print."""
    for reduction in (node for node in body.walk() if isinstance(node, Reduce) and node.is_traced):
        outside = replace(body, reduction, Scalar("total", reduction.dtype))
        if any(isinstance(node, Traced) for node in set(outside.walk()).intersection(reduction.walk())):
            hint = "Trace it in a tensor of its own."
            raise NetbakeError(f'"{name}" uses one trace both inside and outside its reduction', hint=hint)
        if not _always_computes(body, reduction):
            hint = "A reduction runs for every element: put the te.where inside it."
            raise NetbakeError(f'"{name}" has a traced reduction under a condition', hint=hint)
    numbers = itertools.count()

    def rule(node: Expr) -> Expr | None:
        if not isinstance(node, Traced):
            return None
        is_unnamed = node.name is None and node.action == PRINT_ACTION
        return Traced(node.action, name if is_unnamed else node.name, next(numbers), node.args)

    return rewrite(body, rule)


def _always_computes(body: Expr, part: Expr) -> bool:
    certain = {body}
    for node in reversed(list(body.walk())):
        if node in certain:
            certain.update(node.children[:1] if node.is_choice else node.children)
    return part in certain


def _axis_names(element: Callable[..., object], count: int) -> list[str]:
    """Axes take the names of the formula's parameters."""
    code = getattr(element, "__code__", None)
    if code is None or code.co_flags & inspect.CO_VARARGS or inspect.ismethod(element):
        return [f"i{axis}" for axis in range(count)]
    if not code.co_argcount - len(element.__defaults__ or ()) <= count <= code.co_argcount:
        raise NetbakeError(f"the shape has {count} axes, but the formula takes {code.co_argcount} indices")
    return list(code.co_varnames[:count])


def broadcast_shapes(*shapes: Sequence[int]) -> tuple[int, ...]:
    """Only a fixed size of 1 stretches. A ranged size must equal the others, even in a run in which it is 1."""
    result: list[int] = []
    for column in itertools.zip_longest(*map(reversed, map(_checked_shape, shapes)), fillvalue=1):
        first, *others = dict.fromkeys(size for size in column if size != 1) or [1]
        for other in others:
            listed = " and ".join(str(list(shape)) for shape in shapes)
            first = require_equal(first, other, f"the shapes {listed} do not broadcast together")
        result.append(first)
    return tuple(result[::-1])


def elementwise(formula: Callable[..., Expr | float], *operands: Any, name: str = "map") -> Tensor:
    """Applies `formula` to the elements of tensors that broadcast together. Other operands are passed as they are."""
    shape = broadcast_shapes(*(operand.shape for operand in operands if isinstance(operand, Tensor)))
    return compute(
        shape, lambda *at: formula(*(x.broadcast_at(at) if isinstance(x, Tensor) else x for x in operands)), name=name
    )


def bitcast(value: Expr, dtype: str) -> Expr:
    """The same bits as another type of the same size."""
    if dtypes.size_of(dtypes.checked(dtype)) != dtypes.size_of(value.dtype) or "bool" in (dtype, value.dtype):
        raise NetbakeError(f"cannot read {value.dtype} as {dtype}")
    return value if value.dtype == dtype else Op("bitcast", (value,), dtype)
