"""The loop IR: statements over the expressions of `te`."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from netbake.errors import NetbakeError
from netbake.schedule.state import LoopKind as LoopKind
from netbake.te import dtypes, index
from netbake.te.buffer import Buffer
from netbake.te.expr import Dim, Expr, Load, Op, Scalar, Var
from netbake.te.printer import show_element
from netbake.te.tensor import Tensor
from netbake.te.view import View

# The thread that runs an iteration of a parallel loop, counted from 0.
THREAD = Scalar("thread", dtypes.INDEX)


@dataclass(frozen=True, slots=True)
class For:
    """Runs `body` for `var` in `range(var.extent)`. After the last pass, a `limit` of 1 or more may end it sooner."""

    var: Var
    kind: LoopKind
    body: Body
    limit: Expr | None = None

    @property
    def count(self) -> Expr:
        return index.constant(self.var.extent) if self.limit is None else self.limit


@dataclass(frozen=True, slots=True)
class If:
    condition: Expr
    body: Body


@dataclass(frozen=True, slots=True)
class Let:
    """Runs `body` with `var` set to a value that is known to lie in its range."""

    var: Var | Dim
    value: Expr
    body: Body


@dataclass(frozen=True, slots=True)
class Allocate:
    """Gives `tensor` memory while `body` runs: `offset` bytes into the scratch, or with None in registers or stack."""

    tensor: Tensor
    offset: Expr | None
    body: Body


@dataclass(frozen=True, slots=True)
class Store:
    """Writes `width` elements: neighbours, or at each lane of an index that is a vector."""

    tensor: Tensor
    indices: tuple[Expr, ...]
    value: Expr
    width: int = 1


@dataclass(frozen=True, slots=True)
class Prefetch:
    """Hints that the element at `address` in the tensor's memory will be read. It may lie outside."""

    tensor: Tensor
    address: Expr


Stmt: TypeAlias = For | If | Let | Allocate | Store | Prefetch
Body: TypeAlias = tuple[Stmt, ...]


@dataclass(frozen=True)
class Scratch:
    """The working memory of a kernel, in bytes."""

    shared: int = 0
    per_thread: int = 0

    def bytes_for(self, threads: int) -> int:
        return self.shared + threads * self.per_thread


@dataclass(frozen=True, eq=False, repr=False)
class LoopFunction:
    """A kernel: `status name(frame, scratch, *params, *dims)`, where each of the last points to an int64.

    `views` has every tensor, and `phases` counts those done.
    """

    name: str
    params: tuple[Tensor | Scalar, ...]
    body: Body
    views: Mapping[Tensor, View]
    scratch: Scratch
    phases: int = 0
    buffers: Mapping[Tensor, Buffer] = field(default_factory=dict)  # of the parameters that a caller has bound
    masked: frozenset[tuple[Tensor, int]] = frozenset()  # the widths at which a tensor moves under a mask
    aliased: frozenset[Tensor] = frozenset()  # parameters whose memory may overlap
    dims: tuple[Dim, ...] = ()
    is_small: Expr = index.FALSE  # whether a run has too little work to share among threads

    @functools.cached_property
    def nodes(self) -> set[Expr]:
        """Few kernels have what a late pass changes, and looking is quicker than rewriting."""
        return nodes(self.body)

    def uses(self, primitives: Container[str]) -> bool:
        return any(isinstance(node, Op) and node.name in primitives for node in self.nodes)

    def with_body(self, body: Iterable[Stmt]) -> LoopFunction:
        return dataclasses.replace(self, body=tuple(body))

    def __repr__(self) -> str:
        params = (repr(p) if isinstance(p, Tensor) else f"{p.name}: {p.dtype}" for p in self.params)
        return "\n".join([f"def {self.name}({', '.join(params)}):", *_lines(self.body, 1)])


@dataclass(frozen=True, eq=False, repr=False)
class Module:
    functions: tuple[LoopFunction, ...]

    def __post_init__(self) -> None:
        functions = tuple(self.functions) if isinstance(self.functions, list | tuple) else ()
        if not functions or not all(isinstance(function, LoopFunction) for function in functions):
            raise NetbakeError("a module takes a list of functions, such as those in other modules' .functions")
        names = [function.name for function in functions]
        if twice := [name for name in names if names.count(name) > 1]:
            raise NetbakeError(f'two functions of a module are called "{twice[0]}"', hint="Give each its own name=.")
        object.__setattr__(self, "functions", functions)

    def __repr__(self) -> str:
        return "\n\n".join(map(repr, self.functions))


def loop(var: Var, kind: LoopKind, body: Body) -> Body:
    """A loop, unless there is nothing to repeat. Expressions never mention a counter that has one value."""
    if not body or var.extent == 0:
        return ()
    return body if var.extent == 1 else (For(var, kind, body),)


def when(condition: Expr, body: Body) -> Body:
    if not body or condition is index.FALSE:
        return ()
    return body if condition is index.TRUE else (If(condition, body),)


def nested(statement: For | If | Let | Allocate, body: Body) -> Body:
    """`statement` around another body."""
    match statement:
        case For(var, kind):
            return loop(var, kind, body)
        case If(condition):
            return when(condition, body)
        case Let(var, value):
            return (Let(var, value, body),) if body else ()
        case Allocate(tensor, offset):
            return (Allocate(tensor, offset, body),) if body else ()


def walk(body: Body) -> Iterator[Stmt]:
    """Every statement, outer ones first."""
    pending = [*reversed(body)]
    while pending:
        yield (statement := pending.pop())
        if not isinstance(statement, (Store, Prefetch)):
            pending += reversed(statement.body)


def written(body: Body) -> set[Tensor]:
    return {statement.tensor for statement in walk(body) if isinstance(statement, Store)}


def expressions(statement: Stmt) -> tuple[Expr, ...]:
    """The statement's own, without those of its body."""
    match statement:
        case Store(_, indices, value):
            return (*indices, value)
        case If(expr) | Let(_, expr) | Prefetch(_, expr) | Allocate(_, Expr() as expr):
            return (expr,)
    return ()


def nodes(body: Body) -> set[Expr]:
    """Every expression in it, and every part of one."""
    found: set[Expr] = set()
    level = {expr for statement in walk(body) for expr in expressions(statement)}
    while level:
        found |= level
        level = {child for node in level for child in node.children} - found
    return found


def rewrite_statements(body: Body, rule: Callable[[Stmt], Body | None]) -> Body:
    """Applies `rule` from the inside out; None keeps a statement."""
    result: list[Stmt] = []
    for statement in body:
        if not isinstance(statement, Store | Prefetch):
            inner = rewrite_statements(statement.body, rule)
            if not inner:
                continue
            statement = dataclasses.replace(statement, body=inner)
        replacement = rule(statement)
        result += (statement,) if replacement is None else replacement
    return tuple(result)


def rewrite_expressions(body: Body, change: Callable[[Expr], Expr]) -> Body:
    """Changes every expression, and drops what can no longer run or has no effect."""
    result: list[Stmt] = []
    for statement in body:
        match statement:
            case Store(tensor, indices, value, width):
                place, new = tuple(map(change, indices)), change(value)
                if not (isinstance(new, Load) and new.tensor is tensor and new.indices == place):
                    result.append(statement if new is value and place == indices else Store(tensor, place, new, width))
            case Prefetch(tensor, address):
                result.append(Prefetch(tensor, change(address)))
            case If(condition, inner):
                if (condition := change(condition)) is not index.FALSE:
                    result += when(condition, rewrite_expressions(inner, change))
            case Let(var, value, inner):
                result += nested(Let(var, change(value), ()), rewrite_expressions(inner, change))
            case _:
                result += nested(statement, rewrite_expressions(statement.body, change))
    return tuple(result)


def _lines(body: Body, depth: int) -> Iterator[str]:
    indent = "    " * depth
    for statement in body:
        match statement:
            case For(var, kind, inner):
                yield f"{indent}for {var.name} in {kind.value}({statement.count}):"
                yield from _lines(inner, depth + 1)
            case If(condition, inner):
                yield f"{indent}if {condition}:"
                yield from _lines(inner, depth + 1)
            case Let(var, value, inner):
                yield f"{indent}{var.name} = {value}"
                yield from _lines(inner, depth)
            case Allocate(tensor, offset, inner):
                yield f"{indent}{tensor!r} = {'local()' if offset is None else f'scratch({offset})'}"
                yield from _lines(inner, depth)
            case Store(tensor, indices, value, width):
                yield f"{indent}{show_element(tensor.name, indices, width)} = {value}"
            case Prefetch(tensor, address):
                yield f"{indent}prefetch({tensor.name} + {address})"
