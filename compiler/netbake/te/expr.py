"""Expressions, shared by blocks and loops.

Nodes are interned, so equal expressions are one object and `is` compares them. Build them with operators and the
functions of `arithmetic` and `index`, which simplify as they go. `printer` gives them their text.
"""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from netbake.te import dtypes
from netbake.te.interning import Interned, cached_property, interned
from netbake.te.operand import Operand

if TYPE_CHECKING:
    from netbake.te.size import Size
    from netbake.te.tensor import Tensor

# The action of a trace that names none. The runtime has it built in.
PRINT_ACTION = "netbake.trace"

_NONE: frozenset[Any] = frozenset()


class Expr(Interned, Operand["Expr"]):
    """A typed value: a scalar, or after vectorisation a vector of `lanes` elements."""

    children: tuple[Expr, ...]
    variables: frozenset[Var]  # the counters that it depends on
    dims: frozenset[Dim]  # the ranged dimensions that it depends on, or that the range of one of its counters does
    reads_data: bool  # False if counters and sizes alone decide it
    is_traced: bool  # whether computing it calls an action, so that it must be neither dropped nor repeated

    if TYPE_CHECKING:

        @property
        def dtype(self) -> str: ...

    def _derived(self) -> dict[str, Any]:
        children, variables, dims, reads_data, is_traced = self._children(), _NONE, _NONE, False, False
        for child in children:
            if not child.variables <= variables:
                variables = child.variables if variables <= child.variables else variables | child.variables
            if child.dims:
                dims |= child.dims
            reads_data |= child.reads_data
            is_traced |= child.is_traced
        return {
            "children": children,
            "variables": variables,
            "dims": dims,
            "reads_data": reads_data,
            "is_traced": is_traced,
            **self._own(),
        }

    def _children(self) -> tuple[Expr, ...]:
        return ()

    def _own(self) -> dict[str, Any]:
        """The attributes that do not follow from its children's."""
        return {}

    @property
    def lanes(self) -> int:
        return 1

    @property
    def is_choice(self) -> bool:
        """Whether its first child decides which of the other two it is."""
        return isinstance(self, Op) and self.name in ("select", "guard")

    @cached_property
    def bounds(self) -> tuple[int, int]:
        """The least and the greatest value that an index can take."""
        return _infer_bounds(self)

    @cached_property
    def sort_key(self) -> str:
        """Orders the terms of a sum the same way in every process."""
        return hashlib.blake2s(str(self).encode(), digest_size=8).hexdigest()

    def walk(self) -> Iterator[Expr]:
        """Each distinct node, after its children."""
        seen, stack = {self}, [(self, iter(self.children))]
        while stack:
            for child in stack[-1][1]:
                if child not in seen:
                    seen.add(child)
                    if child.children:
                        stack.append((child, iter(child.children)))
                        break
                    yield child
            else:
                yield stack.pop()[0]

    @cached_property
    def loads(self) -> tuple[Load, ...]:
        return tuple(node for node in self.walk() if isinstance(node, Load))


@interned
class Const(Expr):
    value: Any
    dtype: str

    @staticmethod
    def _key(fields: tuple[Any, ...]) -> object:
        return repr(fields)  # since 0.0 == -0.0 and nan != nan


@interned
class Var(Expr):
    """A counter in `range(extent)`: an axis of a block, or a loop. Knowing its range lets indices simplify at once.

    `scope` tells apart counters of one name: 0 for output axes and loops, above for reductions, below for repeats.
    """

    name: str
    extent: int
    scope: int

    @property
    def dtype(self) -> str:
        return dtypes.INDEX

    @property
    def size(self) -> int:
        """The number of its values in a run."""
        return self.extent

    def _own(self) -> dict[str, Any]:
        return {"variables": frozenset([self])}

    @cached_property
    def sort_key(self) -> str:
        return f"{self.name} {self.scope} {self.size}"


@interned
class RangedVar(Var):
    """A counter in `range(limit)`, which each run chooses. `extent` is a bound for it, and never less than 2."""

    limit: Size

    @property
    def size(self) -> int:
        return self.limit

    def _own(self) -> dict[str, Any]:
        return {**super()._own(), "dims": self.limit.expr.dims}


@interned
class Dim(Expr):
    """A ranged dimension: an index from `low` to `high` that is the same throughout a run."""

    name: str
    low: int
    high: int

    @property
    def dtype(self) -> str:
        return dtypes.INDEX

    def _own(self) -> dict[str, Any]:
        return {"dims": frozenset([self])}


@interned
class Scalar(Expr):
    """A number that the caller passes by value."""

    name: str
    dtype: str

    def _own(self) -> dict[str, Any]:
        return {"reads_data": True}


@interned
class Affine(Expr):
    """The index `sum(term * factor) + offset`."""

    terms: tuple[tuple[Expr, int], ...]
    offset: int

    @property
    def dtype(self) -> str:
        return dtypes.INDEX

    def _children(self) -> tuple[Expr, ...]:
        return tuple([term for term, _ in self.terms])


@interned
class Op(Expr):
    """A primitive of `semantics`, applied lane by lane; scalars among vectors are broadcast.

    The exceptions are "stack", which makes a vector of its scalars, and "dot", which adds a `group` of products to each
    lane of its total. A factor of that has a group for each lane, side by side, or one group for them all.
    """

    name: str
    args: tuple[Expr, ...]
    dtype: str

    def _children(self) -> tuple[Expr, ...]:
        return self.args

    @cached_property
    def lanes(self) -> int:
        if self.name in ("dot", "dot_halves"):
            return self.args[2].lanes
        return len(self.args) if self.name == "stack" else max(arg.lanes for arg in self.args)

    @property
    def group(self) -> int:
        return max(1, *(factor.lanes // self.lanes for factor in self.args[:2]))


@interned
class Load(Expr):
    """An element of a tensor, or `width` neighbouring ones."""

    tensor: Tensor
    indices: tuple[Expr, ...]
    width: int

    @property
    def dtype(self) -> str:
        return self.tensor.dtype

    def _children(self) -> tuple[Expr, ...]:
        return self.indices

    def _own(self) -> dict[str, Any]:
        return {"reads_data": True}

    @property
    def lanes(self) -> int:
        return self.width


@interned
class Lookup(Expr):
    """An element of a table that is part of the formula. It folds once the position is known."""

    data: bytes
    dtype: str
    position: Expr

    def _children(self) -> tuple[Expr, ...]:
        return (self.position,)

    @property
    def table(self) -> dtypes.Array:
        return np.frombuffer(self.data, dtypes.to_numpy(self.dtype))


@interned
class Traced(Expr):
    """The last of `args`, or what `action` returns when it is given `name` and them all.

    `number` tells apart traces that look alike, since each makes a call of its own.
    """

    action: str
    name: str | None
    number: int
    args: tuple[Expr, ...]

    @property
    def dtype(self) -> str:
        return self.args[-1].dtype

    def _children(self) -> tuple[Expr, ...]:
        return self.args

    def _own(self) -> dict[str, Any]:
        return {"reads_data": True, "is_traced": True}


@interned
class Reduce(Expr):
    """`value` over all of `axes`, combined by "add", "mul", "min", "max" or, keeping NaNs, "max_nan"."""

    combiner: str
    axes: tuple[Var, ...]
    value: Expr

    @property
    def dtype(self) -> str:
        return self.value.dtype

    def _children(self) -> tuple[Expr, ...]:
        return (self.value,)

    def _own(self) -> dict[str, Any]:
        dims = self.value.dims.union(*(axis.dims for axis in self.axes))
        return {"variables": self.value.variables.difference(self.axes), "dims": dims}


@interned
class Update(Expr):
    """Writes `value` over the element `place`, or combines the two as `Reduce` does. Only ever a block's whole body."""

    combiner: str | None
    place: Load
    value: Expr

    @property
    def dtype(self) -> str:
        return self.value.dtype

    def _children(self) -> tuple[Expr, ...]:
        return self.place, self.value

    @property
    def result(self) -> Expr:
        """What the element becomes."""
        return self.value if self.combiner is None else Op(self.combiner, self.children, self.dtype)


# Every lane and every unrolled copy of a lookup is a node of its own, with the same table.
@lru_cache(maxsize=64)
def _table_bounds(data: bytes, dtype: str) -> tuple[int, int]:
    table = np.frombuffer(data, dtypes.to_numpy(dtype))
    return int(table.min()), int(table.max())


def _infer_bounds(index: Expr) -> tuple[int, int]:
    match index:
        case Const(value):
            return value, value
        case Var(_, extent):
            return 0, max(extent - 1, 0)
        case Dim(_, low, high):
            return low, high
        case Affine(terms, offset):
            low = sum(term.bounds[factor < 0] * factor for term, factor in terms)
            high = sum(term.bounds[factor > 0] * factor for term, factor in terms)
            return low + offset, high + offset
        case Lookup():
            return _table_bounds(index.data, index.dtype)
        case Op("floordiv", (inner, Const(divisor))):
            return inner.bounds[0] // divisor, inner.bounds[1] // divisor
        case Op("floordiv", (inner, divisor)):
            return 0, max(inner.bounds[1], 0) // max(divisor.bounds[0], 1)
        case Op("mod" | "check" | "clamp", (_, extent)):
            # A check or a trace on an axis of size 1 must not look constant, or it would be dropped.
            return 0, max(extent.bounds[1] - 1, int(index.name == "check" or index.is_traced))
        case Op("cast", (inner,), "int64") if inner.dtype == dtypes.INDEX:
            return inner.bounds
        case Op("mul", (a, b)):
            corners = [x * y for x in a.bounds for y in b.bounds]
            return min(corners), max(corners)
        case Op("min" | "max" as name, (a, b)):
            pick = min if name == "min" else max
            return pick(a.bounds[0], b.bounds[0]), pick(a.bounds[1], b.bounds[1])
        case Op("guard" | "select", (_, a, b)):
            return min(a.bounds[0], b.bounds[0]), max(a.bounds[1], b.bounds[1])
    return -(2**62), 2**62
