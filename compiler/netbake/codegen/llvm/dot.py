"""Emits `dot` with the best instruction that the machine has for it. None of them saturates."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from netbake.codegen.llvm.function import FunctionText
from netbake.codegen.llvm.text import Value, overload_for, vector_of
from netbake.target import llvm
from netbake.te import dtypes
from netbake.te.expr import Expr, Load, Op

# By instruction, and by the int32 lanes of its result.
_INTRINSICS = {
    "vpdpbusd": {lanes: f"llvm.x86.avx512.vpdpbusd.{32 * lanes}" for lanes in (4, 8, 16)},
    "pmaddwd": {4: "llvm.x86.sse2.pmadd.wd", 8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"},
    "pmaddubsw": {
        4: "llvm.x86.ssse3.pmadd.ub.sw.128",
        8: "llvm.x86.avx2.pmadd.ub.sw",
        16: "llvm.x86.avx512.pmaddubs.w.512",
    },
    "i32x4.dot_i16x8_s": {4: "llvm.wasm.dot"},
    "sdot": {4: "llvm.aarch64.neon.sdot.v4i32.v16i8"},
    "vsdot": {4: "llvm.arm.neon.sdot.v4i32.v16i8"},
}
# The instructions of each group do the same, on different machines.
_OF_PAIRS, _OF_SIGNED_BYTES = ("pmaddwd", "i32x4.dot_i16x8_s"), ("sdot", "vsdot")


class _Factor(NamedTuple):
    """A group of integers for each lane of the result, or one group for all of them."""

    value: Value
    dtype: str
    lanes: int

    @property
    def element(self) -> str:
        return f"i{8 * dtypes.size_of(self.dtype)}"


class DotEmitter:
    def __init__(self, code: FunctionText, op: Op, value_of: Callable[[Expr], Value]) -> None:
        self.code, self.op, self.value_of, self.lanes, self.group = code, op, value_of, op.lanes, op.group
        self.words = vector_of("i32", self.lanes)
        self.widths = llvm.dot_lanes(code.module.target.machine)

    def emit(self) -> Value:
        if self.op.name == "add_halves":
            ones = Value(vector_of("i16", 2 * self.lanes), "splat (i16 1)")
            return self.call("pmaddwd", self.value_of(self.op.args[0]), ones)
        first, second = sorted(self.op.args[:2], key=lambda factor: factor.dtype in dtypes.SIGNED)
        total = self.value_of(self.op.args[2])
        if self.group > 4:
            return self.lane_by_lane(first, second, total)
        a, b = self.factor(first), self.factor(second)
        if self.op.name == "dot_halves":
            return self.in_halves(a, b, total)
        types, group = (a.dtype, b.dtype), self.group
        are_bytes, is_vector = a.dtype in dtypes.BYTES and b.dtype in dtypes.BYTES, self.lanes > 1
        if "vpdpbusd" in self.widths and is_vector and types == ("uint8", "int8") and group in (1, 4):
            return self.call("vpdpbusd", total, self.in_words(a), self.in_words(b))
        of_pairs, of_signed_bytes = self.available(_OF_PAIRS), self.available(_OF_SIGNED_BYTES)
        if of_signed_bytes and types == ("int8", "int8") and group == 4:
            return self.call(of_signed_bytes, total, self.in_words(a), self.in_words(b))
        if "smlad" in self.widths and not is_vector and are_bytes and group == 4:
            for pair in zip(self.unpacked(a), self.unpacked(b), strict=True):
                total = self.code.call("i32", "llvm.arm.smlad", [*pair, total])
            return total
        if of_pairs and group == 1:
            # The other half of each word must be zero in one of them.
            words = self.in_words(b) if a.dtype == "uint8" else self.low_half(self.in_words(b))
            terms = [self.call(of_pairs, self.in_words(a), words)]
        elif of_pairs:
            pairs = zip(self.in_pairs(first, are_bytes), self.in_pairs(second, are_bytes), strict=True)
            terms = [self.call(of_pairs, *pair) for pair in pairs]
        elif self.available(["vmlal"]):
            for n in range(group):
                total = self.long_products(total, self.member(a, n, "int16"), self.member(b, n, "int16"))
            return total
        else:
            members = [(self.member(a, n, "int32"), self.member(b, n, "int32")) for n in range(group)]
            terms = [self.code.let(self.words, f"mul {x}, {y.name}") for x, y in members]
        for term in terms:
            total = self.code.let(self.words, f"add {total}, {term.name}")
        return total

    def available(self, instructions: Sequence[str]) -> str | None:
        """The one that the machine has, if the result is a vector."""
        return next((name for name in instructions if name in self.widths and self.lanes > 1), None)

    def in_halves(self, a: _Factor, b: _Factor, total: Value) -> Value:
        shorts = vector_of("i16", 2 * self.lanes)
        pairs = self.bitcast(self.call("pmaddubsw", self.in_words(a), self.in_words(b)), shorts)
        return self.bitcast(self.code.let(shorts, f"add {self.bitcast(total, shorts)}, {pairs.name}"), self.words)

    def long_products(self, total: Value, a: Value, b: Value) -> Value:
        """On 32-bit Arm, LLVM finds vmlal only if it is given the multiplication."""

        def piece(words: Value, *shorts: Value) -> Value:
            products = self.code.call(words.type, "llvm.arm.neon.vmulls.v4i32", shorts)
            return self.code.let(words.type, f"add {words}, {products.name}")

        return self.code.in_pieces([total, a, b], self.lanes, 4, piece)

    def unpacked(self, x: _Factor) -> Iterable[Value]:
        """The even and the odd bytes of a word, as two int16 each."""
        word, extend = self.bitcast(x.value, "i32"), "llvm.arm.sxtb16" if x.dtype == "int8" else "llvm.arm.uxtb16"
        for source in (word, self.code.call("i32", "llvm.fshr.i32", [word, word, Value("i32", "8")])):
            yield self.code.call("i32", extend, [source])

    def lane_by_lane(self, a: Expr, b: Expr, total: Value) -> Value:
        for lane in range(self.lanes):
            x, y = (self.group_at(factor, lane * self.group % factor.lanes) for factor in (a, b))
            if self.lanes == 1:
                return self.summed(x, y, total)
            own = self.summed(x, y, self.code.let("i32", f"extractelement {total}, i32 {lane}"))
            total = self.code.let(self.words, f"insertelement {total}, {own}, i32 {lane}")
        return total

    def group_at(self, expr: Expr, start: int) -> _Factor:
        # LLVM would take half a vector apart byte by byte. Whole ones share a load, or their addresses would spill.
        if isinstance(expr, Load) and self.group == 8:
            return self.factor(Load(expr.tensor, (expr.indices[0] + start,), self.group))
        return self.pick(self.factor(expr), range(start, start + self.group))

    def summed(self, x: _Factor, y: _Factor, total: Value) -> Value:
        """LLVM can find vmlava in a sum of products, but not once it has merged those of several steps."""
        dtype = "int8" if self.group == 16 else "int16"
        if "vmlava" in self.widths and (dtype == "int16" or x.dtype == y.dtype == dtype):
            flags = [Value("i32", "0")] * 3  # unsigned, subtracting, exchanged
            name = f"llvm.arm.mve.vmldava.{overload_for(dtype, self.group)}"
            return self.code.call("i32", name, [*flags, total, self.extended(x, dtype), self.extended(y, dtype)])
        left, right = self.extended(x, "int32"), self.extended(y, "int32")
        products = self.code.let(left.type, f"mul {left}, {right.name}")
        term = self.code.call("i32", f"llvm.vector.reduce.add.v{self.group}i32", [products])
        return self.code.let("i32", f"add {total}, {term.name}")

    def extended(self, x: _Factor, dtype: str) -> Value:
        if dtypes.size_of(dtype) == dtypes.size_of(x.dtype):
            return x.value
        wide = vector_of(f"i{8 * dtypes.size_of(dtype)}", x.lanes)
        return self.code.let(wide, f"{'sext' if x.dtype in dtypes.SIGNED else 'zext'} {x.value} to {wide}")

    def factor(self, expr: Expr) -> _Factor:
        return _Factor(self.value_of(expr), expr.dtype, expr.lanes)

    def member(self, x: _Factor, number: int, dtype: str) -> Value:
        """One member of each group, widened to `dtype`."""
        if self.group > 1:
            x = self.pick(x, range(number, x.lanes, self.group))
        value = self.extended(x, dtype)
        return value if x.lanes == self.lanes else self.code.broadcast(value, self.lanes)

    def in_words(self, x: _Factor, dtype: str = "") -> Value:
        """Each group in 32 bits, as integers of type `dtype`. A group of one is widened to fill them."""
        dtype = dtype or ("int32" if self.group == 1 else x.dtype)
        count = x.lanes * dtypes.size_of(dtype) // 4
        value = self.bitcast(self.extended(x, dtype), vector_of("i32", count))
        return value if count == self.lanes else self.code.broadcast(value, self.lanes)

    def in_pairs(self, expr: Expr, is_split_by_parity: bool) -> Iterable[Value]:
        """Words of two int16 each. Four bytes part into the even and the odd ones with no shuffle."""
        x = self.factor(expr)
        if self.group == 2:
            yield self.in_words(x, "int16")
        elif is_split_by_parity:
            shorts = self.bitcast(self.in_words(x), vector_of("i16", 2 * self.lanes))
            yield self.high_bytes(self.code.let(shorts.type, f"shl {shorts}, splat (i16 8)"), x.dtype)
            yield self.high_bytes(shorts, x.dtype)
        elif isinstance(expr, Load) and x.lanes == 4:
            for half in (0, 2):  # a load broadcasts for free
                yield self.in_words(self.factor(Load(expr.tensor, (expr.indices[0] + half,), 2)), "int16")
        elif x.dtype in dtypes.BYTES and x.lanes > 4:
            for half in (0, 2):  # a shuffle within each word, and a shift
                doubled = self.pick(x, [n // 4 * 4 + half + n // 2 % 2 for n in range(x.lanes)])
                yield self.high_bytes(self.bitcast(doubled.value, vector_of("i16", 2 * self.lanes)), x.dtype)
        else:
            for half in (0, 1):
                yield self.in_words(self.pick(x, [n for n in range(x.lanes) if n // 2 % 2 == half]), "int16")

    def high_bytes(self, shorts: Value, dtype: str) -> Value:
        return self.code.let(shorts.type, f"{'ashr' if dtype in dtypes.SIGNED else 'lshr'} {shorts}, splat (i16 8)")

    def low_half(self, words: Value) -> Value:
        return self.code.let(self.words, f"and {words}, splat (i32 65535)")

    def pick(self, x: _Factor, places: Sequence[int]) -> _Factor:
        if len(places) == 1:
            return _Factor(self.code.let(x.element, f"extractelement {x.value}, i32 {places[0]}"), x.dtype, 1)
        return _Factor(self.code.shuffle(x.value, places), x.dtype, len(places))

    def bitcast(self, value: Value, kind: str) -> Value:
        return value if value.type == kind else self.code.let(kind, f"bitcast {value} to {kind}")

    def call(self, instruction: str, *args: Value) -> Value:
        widest = self.widths["pmaddwd" if instruction == "pmaddubsw" else instruction]
        widths = [lanes for lanes in _INTRINSICS[instruction] if lanes <= widest]
        width = next((lanes for lanes in widths if lanes >= self.lanes), widths[-1])
        factors = vector_of("i16", 2 * width) if instruction in _OF_PAIRS else vector_of("i8", 4 * width)

        def piece(*words: Value) -> Value:
            operands = [*words[:-2], *(self.bitcast(factor, factors) for factor in words[-2:])]
            result = vector_of("i16", 2 * width) if instruction == "pmaddubsw" else words[0].type
            return self.bitcast(self.code.call(result, _INTRINSICS[instruction][width], operands), words[0].type)

        return self.code.in_pieces([self.bitcast(x, self.words) for x in args], self.lanes, width, piece)
