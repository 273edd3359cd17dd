"""Emits expressions as LLVM instructions."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence

from netbake.codegen.abi import Status
from netbake.codegen.llvm import fixed_point, memory
from netbake.codegen.llvm.dot import DotEmitter
from netbake.codegen.llvm.function import FunctionText
from netbake.codegen.llvm.text import Value, overload_for, vector_of
from netbake.lowering.ir import LoopFunction
from netbake.te import index, semantics
from netbake.te.dtypes import FLOATS, INDEX, SIGNED
from netbake.te.expr import Affine, Const, Expr, Load, Lookup, Op
from netbake.te.tensor import Tensor

# For floats, signed integers and the rest.
_BINARY = {
    "add": ("fadd", "add", "add"),
    "sub": ("fsub", "sub", "sub"),
    "mul": ("fmul", "mul", "mul"),
    "div": ("fdiv", "sdiv", "udiv"),
    "rem": ("frem", "srem", "urem"),
    "shl": ("", "shl", "shl"),
    "shr": ("", "ashr", "lshr"),
    "floordiv": ("", "udiv", ""),
    "mod": ("", "urem", ""),
    **{name: ("", name, name) for name in ("and", "or", "xor")},
}
_DIVISIONS = ("div", "rem", "floordiv", "mod")
_COMPARISONS = {
    "lt": ("fcmp olt", "icmp slt", "icmp ult"),
    "le": ("fcmp ole", "icmp sle", "icmp ule"),
    "eq": ("fcmp oeq", "icmp eq", "icmp eq"),
}
_INTRINSICS = {"sqrt": "sqrt", "floor": "floor", "ceil": "ceil", "rint": "rint", "abs": "fabs", "fma": "fmuladd"}


def _family(dtype: str) -> int:
    return 0 if dtype in FLOATS else 1 if dtype in SIGNED or dtype == INDEX else 2


def _nearby_offsets(lanes: Sequence[Expr]) -> list[int] | None:
    """Where each is read, if two vectors that start at the first and end at the last cover them exactly.

    That holds for a stride of 2, and for the pairs in groups of four.
    """
    first, count = lanes[0], len(lanes)
    for run in (1, 2) if isinstance(first, Load) and count > 1 else ():
        assert isinstance(first, Load)
        offsets = [number // run * 2 * run + number % run for number in range(count)]
        reads = (Load(first.tensor, (first.indices[0] + offset,), 1) for offset in offsets)
        if all(lane is read for lane, read in zip(lanes, reads, strict=True)):
            return offsets
    return None


class Expressions:
    def __init__(self, code: FunctionText, status: Value, function: LoopFunction) -> None:
        self.code, self.module, self.status = code, code.module, status
        self.masked, self.aliased = function.masked, function.aliased
        self.named: dict[Tensor | Expr, Value] = {}  # pointers, counters and scalar arguments
        self._positions: dict[object, Value] = {}  # what counters alone decide
        self._anchors: dict[object, tuple[int, Value]] = {}
        self._data: dict[object, Value] = {}
        self._states: dict[Tensor, str] = {}  # a name for the contents of each tensor that has been written

    @contextlib.contextmanager
    def scope(self) -> Iterator[None]:
        """What is computed in a branch or a loop is not there after it."""
        saved = self.named, self._positions, self._anchors, self._data
        self.named, self._positions = dict(self.named), dict(self._positions)
        self._anchors, self._data = dict(self._anchors), dict(self._data)
        yield
        self.named, self._positions, self._anchors, self._data = saved

    def forget_data(self) -> None:
        self._data = {}

    def note_writes(self, tensors: Iterable[Tensor]) -> None:
        """Later reads of these must not move before this place."""
        state = self.code.mark()
        for tensor in tensors:
            for changed in self.aliased if tensor in self.aliased else (tensor,):
                self._states[changed] = state

    def value(self, expr: Expr, lanes: int = 1) -> Value:
        """The value of `expr`, broadcast to `lanes` if it is a scalar."""
        known = self._data if expr.reads_data else self._positions
        if (result := known.get(expr) or self.named.get(expr)) is None:
            if isinstance(expr, Const):
                result = self.module.number(expr.value, expr.dtype)
                return Value(vector_of(result.type, lanes), f"splat ({result})") if lanes > 1 else result
            result = known[expr] = self._read(expr) if isinstance(expr, Load) else self._compute(expr)
        return self.code.broadcast(result, lanes) if expr.lanes < lanes else result

    def pointer(self, tensor: Tensor, address: Expr) -> Value:
        known = self._data if address.reads_data else self._positions
        if (result := known.get((tensor, address))) is None:
            result = known[tensor, address] = self._pointer(tensor, address)
        return result

    def _pointer(self, tensor: Tensor, address: Expr) -> Value:
        """The elements of a tile differ by constants, so they share the rest of their address."""
        element, (terms, offset) = self.module.type_of(tensor.dtype, in_memory=True), index.parts(address)
        key = (tensor, *terms.items())
        start = self._positions.get(key)
        if start is None:
            start = self.code.offset(self.named[tensor], element, self.value(index.combine(terms.items())))
            if not address.reads_data:
                self._positions[key] = start
        if self.module.is_wasm and terms and not address.reads_data:
            return self._after_anchor(key, start, element, offset)
        return self.code.offset(start, element, self.module.size(offset))

    def _after_anchor(self, key: object, start: Value, element: str, offset: int) -> Value:
        """WebAssembly's accesses take a constant offset, but only one that is known not to wrap around.

        That holds from one accessed address up to another. LLVM's strength reduction would forget it, so the lower
        address, the anchor, passes through an intrinsic that does nothing and is dropped after that pass.
        """
        if key not in self._anchors or offset < self._anchors[key][0]:
            address = self.code.offset(start, element, self.module.size(offset))
            self._anchors[key] = offset, self.code.call("ptr", "llvm.strip.invariant.group.p0", [address])
        lowest, anchor = self._anchors[key]
        distance = self.module.size(offset - lowest)
        return self.code.let("ptr", f"getelementptr inbounds nuw {element}, {anchor}, {distance}")

    def lane(self, vector: Value, number: int) -> Value:
        return self.code.let(vector.type.split(" x ")[1][:-1], f"extractelement {vector}, i32 {number}")

    def _read(self, load: Load) -> Value:
        tensor, width = load.tensor, load.width
        pointer, is_masked = self.pointer(tensor, *load.indices), (tensor, width) in self.masked
        state = self._states.get(tensor, "as given")
        return self._from_memory(memory.load(self.code, tensor.dtype, pointer, width, is_masked, state), load)

    def _compute(self, expr: Expr) -> Value:
        match expr:
            case Affine(terms, offset):
                total = self.module.size(offset)
                for term, factor in terms:
                    part = self.value(term)
                    part = part if factor == 1 else self.code.let(part.type, f"mul nsw {part}, {factor}")
                    total = part if total.name == "0" else self.code.let(part.type, f"add nsw {part}, {total.name}")
                return total
            case Lookup(_, dtype, position):
                element = self.module.type_of(dtype, in_memory=True)
                entry = self.code.offset(self.module.table(expr), element, self.value(position))
                return self._from_memory(self.code.let(element, f"load {element}, {entry}", may_trap=True), expr)
            case Op("stack", (Load(tensor, (address,)), *_) as args) if offsets := _nearby_offsets(args):
                count, second = len(args), offsets[-1] + 1 - len(args)
                first, last = (self.value(Load(tensor, (address + start,), count)) for start in (0, second))
                return self.code.shuffle(first, [n if n < count else n - second + count for n in offsets], last)
            case Op("stack", args):
                return self._stack([self.value(arg) for arg in args])
            case Op("guard", (condition, chosen, otherwise)):
                return self._branch(condition, chosen, otherwise, expr.lanes)
            case Op("select", (condition, chosen, otherwise)):
                return self._select(self.value(condition), *(self.value(x, expr.lanes) for x in (chosen, otherwise)))
            case Op("check" | "clamp" as policy, (position, extent)):
                return self._data_index(policy, self.value(position), self.value(extent))
            case Op("require", (condition,)):
                self._fail_unless(holds := self.value(condition), Status.SIZE)
                return holds
            case Op("dot" | "dot_halves" | "add_halves"):
                return DotEmitter(self.code, expr, self.value).emit()
            case Op():
                return self._primitive(expr, [self.value(arg, expr.lanes) for arg in expr.args])
        raise AssertionError(expr)

    def _primitive(self, op: Op, args: Sequence[Value]) -> Value:
        let, x, source = self.code.let, args[0], op.args[0].dtype
        result_type, family = vector_of(self.module.type_of(op.dtype), op.lanes), _family(source)
        flag_type, half_type = vector_of("i1", op.lanes), vector_of("half", op.lanes)
        match op.name:
            case name if name in _BINARY:
                return let(result_type, f"{_BINARY[name][family]} {x}, {args[1].name}", may_trap=name in _DIVISIONS)
            case name if name in _COMPARISONS:
                return let(flag_type, f"{_COMPARISONS[name][family]} {x}, {args[1].name}")
            case "nonnegative":
                return let(flag_type, f"icmp sge {x}, 0")
            case "min" | "max":
                low, high = args if op.name == "max" else args[::-1]
                return self._select(let(flag_type, f"{_COMPARISONS['lt'][family]} {low}, {high.name}"), args[1], x)
            case "neg":
                return let(result_type, f"fneg {x}" if source in FLOATS else f"sub {x.type} zeroinitializer, {x.name}")
            case "not":
                ones = f"{self.module.type_of(op.dtype)} -1"
                return let(result_type, f"xor {x}, {f'splat ({ones})' if op.lanes > 1 else -1}")
            case "abs" if source not in FLOATS:
                return self._intrinsic("abs", op, [x, Value("i1", "false")]) if source in SIGNED else x
            case name if name in _INTRINSICS:
                return self._intrinsic(_INTRINSICS[name], op, args)
            case name if name in semantics.LIBM:
                return self._libm(name + ("f" if source == "float32" else ""), op, args)
            case "high_product":
                return fixed_point.high_product(self.code, x, args[1], op.lanes)
            case "rounding_shift":
                return fixed_point.rounding_shift(self.code, x, args[1], op.lanes)
            case "bitcast":
                return let(result_type, f"bitcast {x} to {result_type}")
            case "cast" if source == "float16":
                return let(result_type, f"fpext {let(half_type, f'bitcast {x} to {half_type}')} to {result_type}")
            case "cast" if op.dtype == "float16":
                return let(result_type, f"bitcast {let(half_type, f'fptrunc {x} to {half_type}')} to {result_type}")
            case "cast":
                return self._cast(x, source, op.dtype, result_type)
        raise AssertionError(op)

    def _cast(self, x: Value, source: str, dtype: str, result_type: str) -> Value:
        if x.type == result_type:
            return x
        if source in FLOATS:
            to_float = "fpext" if dtype == "float64" else "fptrunc"
            converted = self.code.let(
                result_type, f"{(to_float, 'fptosi', 'fptoui')[_family(dtype)]} {x} to {result_type}"
            )
            # Out of range, the result is any value, but never one that lets LLVM drop a later check.
            return self.code.let(result_type, f"freeze {converted}")
        if dtype in FLOATS:
            instruction = "sitofp" if _family(source) == 1 else "uitofp"
        elif int(self.module.type_of(dtype)[1:]) < int(self.module.type_of(source)[1:]):
            instruction = "trunc"
        else:
            instruction = "sext" if _family(source) == 1 else "zext"
        return self.code.let(result_type, f"{instruction} {x} to {result_type}")

    def _intrinsic(self, name: str, op: Op, args: Sequence[Value]) -> Value:
        symbol = f"llvm.{name}.{overload_for(op.dtype, op.lanes)}"
        return self.code.call(args[0].type, symbol, args, "nsz " if op.name == "fma" else "")

    def _libm(self, symbol: str, op: Op, args: Sequence[Value]) -> Value:
        element = self.module.type_of(op.dtype)
        if op.lanes == 1:
            return self.code.call(element, symbol, args)
        return self._stack([self.code.call(element, symbol, [self.lane(x, n) for x in args]) for n in range(op.lanes)])

    def _from_memory(self, value: Value, read: Expr) -> Value:
        if read.dtype != "bool":
            return value
        return self.code.let(vector_of("i1", read.lanes), f"icmp ne {value}, zeroinitializer")

    def _select(self, condition: Value, chosen: Value, otherwise: Value) -> Value:
        return self.code.let(chosen.type, f"select {condition}, {chosen}, {otherwise}")

    def _branch(self, condition: Expr, chosen: Expr, otherwise: Expr, lanes: int) -> Value:
        def emit(side: Expr) -> Value:
            with self.scope():
                return self.value(side, lanes)

        ends = self.code.branch(self.value(condition), lambda: emit(chosen), lambda: emit(otherwise))
        kind, arrivals = ends[0][0].type, (f"[{value.name}, %{block}]" for value, block in ends)
        return self.code.let_here(kind, f"phi {kind} {', '.join(arrivals)}")

    def _data_index(self, policy: str, position: Value, extent: Value) -> Value:
        """A failed check reads element 0 and carries on: the kernel reports it when it returns."""
        let, zero = self.code.let, Value("i64", "0")
        fits, instead = let("i1", f"icmp ult {position}, {extent.name}"), zero
        if policy == "check":
            self._fail_unless(fits, Status.INDEX)
        else:
            instead = self._select(let("i1", f"icmp slt {position}, 0"), zero, let("i64", f"sub {extent}, 1"))
        return self._cast(self._select(fits, position, instead), "int64", INDEX, self.module.size_type)

    def _fail_unless(self, holds: Value, failure: Status) -> None:
        status = self._select(holds, self.code.let_here("i32", f"load i32, {self.status}"), Value("i32", str(failure)))
        self.code.do(f"store {status}, {self.status}")

    def _stack(self, scalars: Sequence[Value]) -> Value:
        vector = Value(vector_of(scalars[0].type, len(scalars)), "poison")
        for number, scalar in enumerate(scalars):
            vector = self.code.let(vector.type, f"insertelement {vector}, {scalar}, i32 {number}")
        return vector
