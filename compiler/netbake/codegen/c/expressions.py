"""Emits expressions as C, with a variable for each result."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence

from netbake.codegen.abi import Status
from netbake.codegen.c import scalars
from netbake.codegen.c.dot import vector_dot
from netbake.codegen.c.pieces import some_lanes
from netbake.codegen.c.primitives import vector_primitive
from netbake.codegen.c.text import FunctionText, Value
from netbake.codegen.c.vectors import Vectors
from netbake.target.cores import Core
from netbake.te import index
from netbake.te.dtypes import FLOATS, INDEX
from netbake.te.expr import Affine, Const, Expr, Load, Lookup, Op
from netbake.te.tensor import Tensor


class Expressions:
    def __init__(self, code: FunctionText, core: Core) -> None:
        self.code, self.file, self.vectors, self.core = code, code.file, Vectors(code), core
        self.named: dict[Tensor | Expr, Value] = {}  # pointers, counters and scalar arguments
        self._held: dict[Tensor, dict[int, tuple[Value, int]]] = {}  # each element's variable, and its lane there
        self._positions: dict[Expr, Value] = {}  # what counters alone decide
        self._data: dict[Expr, Value] = {}

    @contextlib.contextmanager
    def scope(self, head: str = "") -> Iterator[None]:
        """A block of C. What is computed in it is not there after it."""
        saved = dict(self.named), dict(self._held), dict(self._positions), dict(self._data), dict(self.vectors.known)
        with self.code.block(head):
            yield
        self.named, self._held, self._positions, self._data, self.vectors.known = saved

    def forget_data(self, written: Tensor | None = None) -> None:
        """The steps of a tile can share their operands, since writing to variables changes no other tensor."""
        known = self._data.items() if written in self._held else ()
        self._data = {expr: value for expr, value in known if all(x.tensor is not written for x in expr.loads)}

    def hold(self, tensor: Tensor, registers: Mapping[int, int]) -> list[str]:
        """Declares variables in place of a local array, as `registers_of` says, and gives their names."""
        variables = {start: self.vectors.variable(tensor.dtype, lanes) for start, lanes in registers.items()}
        self._held[tensor] = {start + n: (x, n) for start, x in variables.items() for n in range(x.lanes)}
        return [*map(str, variables.values())]

    def value(self, expr: Expr, lanes: int = 1) -> Value:
        """The value of `expr`, broadcast to `lanes` if it is a scalar."""
        result = self.named.get(expr) or (self._data if expr.reads_data else self._positions).get(expr)
        if result is None:
            result = self._compute(expr)
            (self._data if expr.reads_data else self._positions)[expr] = result
        return self.vectors.stack([result] * lanes) if result.lanes < lanes else result

    def element(self, tensor: Tensor, address: Expr) -> str:
        return f"{self.named[tensor]}[{self.sum(address)}]"

    def sum(self, position: Expr) -> str:
        terms, offset = index.parts(position)
        parts = [f"{self.value(term)}{'' if factor == 1 else f' * {factor}'}" for term, factor in terms.items()]
        return " + ".join([*parts, str(offset)] if offset or not parts else parts).replace("+ -", "- ")

    def store(self, tensor: Tensor, address: Expr, value: Value) -> None:
        if tensor in self._held:
            self.code.do(f"{self._held[tensor][index.parts(address)[1]][0]} = {value};")
        elif isinstance(address, Op) and address.name == "stack":
            for number, place in enumerate(address.args):
                self.code.do(f"{self.element(tensor, place)} = {self.vectors.lane(value, number)};")
        elif value.lanes > 1:
            self.vectors.store(f"&{self.element(tensor, address)}", value)
        else:
            self.code.do(f"{self.element(tensor, address)} = {value};")

    def _compute(self, expr: Expr) -> Value:
        match expr:
            case Const(value, dtype):
                return Value(self.file.number(value, dtype), dtype)
            case Affine():
                return Value(f"({self.sum(expr)})")
            case Load(tensor, (address,), width):
                return self._load(tensor, address, width)
            case Lookup(_, dtype, position):
                return self.code.let(dtype, f"{self.file.table(expr)}[{self.sum(position)}]")
            case Op("stack", args):
                return self.vectors.stack([self.value(arg) for arg in args])
            case Op("guard", (condition, chosen, otherwise)):
                return self._branch(condition, chosen, otherwise, expr.lanes)
            case Op("check" | "clamp" as policy, (position, extent)):
                return self._data_index(policy, self.value(position), self.value(extent))
            case Op("require", (condition,)):
                self.code.do(f"if (!{self.value(condition)}) status = {Status.SIZE};")
                return self.value(condition)
            case Op("dot", (a, b, total)) if expr.lanes > 1:
                return vector_dot(self.vectors, self.value(a), self.value(b), self.value(total), self.core)
            case Op("dot", (a, b, total)):
                left, right = ([str(self.value(some_lanes(x, n, 1))) for n in range(expr.group)] for x in (a, b))
                return self.code.let(expr.dtype, scalars.dot([*zip(left, right, strict=True)], str(self.value(total))))
            case Op(name, args, dtype) if expr.lanes > 1:
                return vector_primitive(self.vectors, name, [self.value(arg, expr.lanes) for arg in args], dtype)
            case Op():
                return self._primitive(expr, [*map(self.value, expr.args)])
        raise AssertionError(expr)

    def _load(self, tensor: Tensor, address: Expr, lanes: int) -> Value:
        if tensor not in self._held:
            element = self.element(tensor, address)
            return (
                self.vectors.load(f"&{element}", tensor.dtype, lanes)
                if lanes > 1
                else self.code.let(tensor.dtype, element)
            )
        places = [self._held[tensor][index.parts(address)[1] + n] for n in range(lanes)]
        first, start = places[0]
        if start == 0 and first.lanes == lanes:
            return self.vectors.variable(tensor.dtype, lanes, str(first))
        members = [self.code.let(tensor.dtype, self.vectors.lane(*place)) for place in places]
        return self.vectors.stack(members) if lanes > 1 else members[0]

    def _primitive(self, op: Op, args: Sequence[Value]) -> Value:
        source, has_constant = op.args[0].dtype, any(isinstance(arg, Const) for arg in op.args)
        if op.name in scalars.COMPARISONS and source not in FLOATS and (has_constant or args[0] == args[1]):
            # Compilers warn of a comparison that the operands' type decides, unless it is between variables.
            args = [self.code.let(source, arg.text) for arg in args]
        return self.code.let(op.dtype, scalars.formula(self.file, op.name, [*map(str, args)], source, op.dtype))

    def _branch(self, condition: Expr, chosen: Expr, otherwise: Expr, lanes: int) -> Value:
        heads, result = (f"if ({self.value(condition)})", "else"), self.vectors.variable(chosen.dtype, lanes)
        for head, side in zip(heads, (chosen, otherwise), strict=True):
            with self.scope(head):
                self.code.do(f"{result} = {self.value(side, lanes)};")
        return result

    def _data_index(self, policy: str, position: Value, extent: Value) -> Value:
        """A failed check reads element 0 and carries on: the kernel reports it when it returns."""
        fits = self.code.let("bool", f"{position} >= 0 && {position} < {extent}")
        if policy == "check":
            self.code.do(f"if (!{fits}) status = {Status.INDEX};")
        instead = "0" if policy == "check" else f"{position} < 0 ? 0 : (ptrdiff_t){extent} - 1"
        return self.code.let(INDEX, f"{fits} ? (ptrdiff_t){position} : {instead}")
