"""The text of an LLVM function. Each instruction is written once, and outside the loops that do not change it.

LLVM's passes would do the same, but llvmlite offers them only in pipelines that take as long as generating the code.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from netbake.codegen.llvm.text import ModuleText, Value, vector_of
from netbake.target import Target

T = TypeVar("T")

_NAME = re.compile(r"%v\d+")


def needs_all_passes(target: Target) -> bool:
    """Whether LLVM is to share and hoist, at level 1. In benchmarks/microcontrollers.py, that saves an M4 up to 4%."""
    return target.core.caches is None


@dataclass
class _Region:
    """The body of a function, a loop or a branch. The lines of a region within it are added when that one ends."""

    is_loop: bool = False
    lines: list[str] = field(default_factory=list)
    instructions: list[str] = field(default_factory=list)  # those that may be shared until it ends


class FunctionText:
    def __init__(self, module: ModuleText) -> None:
        self.module = module
        self.block = "entry"
        self._moves = not needs_all_passes(module.target)
        self._prologue: list[str] = []
        self._regions = [_Region()]  # those that are open, outermost first
        self._depths: dict[str, int] = {}  # of the region that defines each name
        self._known: dict[str, Value] = {}
        self._count = 0

    def fresh(self, hint: str) -> str:
        self._count += 1
        return f"{hint}{self._count}"

    def mark(self) -> str:
        """A new name that belongs here. An instruction that mentions it, even in a comment, stays in this loop."""
        name = self.fresh("%v")
        self._depths[name] = len(self._regions) - 1
        return name

    def do(self, instruction: str) -> None:
        self._regions[-1].lines.append(f"  {instruction}")

    def let_here(self, result_type: str, instruction: str) -> Value:
        """For an instruction that has an effect, or that does not depend on its operands alone."""
        self.do(f"{(name := self.mark())} = {instruction}")
        return Value(result_type, name)

    def let(self, result_type: str, instruction: str, *, may_trap: bool = False) -> Value:
        """For an instruction whose text decides its result. One that `may_trap` stays in its branch."""
        if not self._moves:
            return self.let_here(result_type, instruction)
        if (result := self._known.get(instruction)) is None:
            depth = len(self._regions) - 1
            for outer in range(depth, max(map(self._depths.__getitem__, _NAME.findall(instruction)), default=0), -1):
                if self._regions[outer].is_loop:
                    depth = outer - 1
                elif may_trap:
                    break
            result = self._known[instruction] = Value(result_type, self.fresh("%v"))
            self._depths[result.name] = depth
            self._regions[depth].lines.append(f"  {result.name} = {instruction}")
            self._regions[depth].instructions.append(instruction)
        return result

    def begin(self, label: str) -> None:
        """Starts a block that may be reached from anywhere, so it shares nothing with those before."""
        self._known.clear()
        self._label(label)

    @contextlib.contextmanager
    def loop(self, count: Value) -> Iterator[Value]:
        """Gives the counter. The body runs at least once."""
        head, latch, done, before = self.fresh("loop"), self.fresh("latch"), self.fresh("done"), self.block
        with self._region(is_loop=True):
            self.do(f"br label %{head}")
            self._label(head)
            following = self.mark()
            yield (counter := self.let_here(count.type, f"phi {count.type} [0, %{before}], [{following}, %{latch}]"))
            self.do(f"br label %{latch}")
            self._label(latch)
            self.do(f"{following} = add nuw nsw {counter}, 1")
            # Strength reduction counts down to zero only for "ne", to which level 1 turns "ult" where that pays.
            goes_on = self.let_here(
                "i1", f"icmp {'ne' if self._moves else 'ult'} {count.type} {following}, {count.name}"
            )
            self.do(f"br {goes_on}, label %{head}, label %{done}")
        self._label(done)

    def branch(self, condition: Value, *sides: Callable[[], T]) -> list[tuple[T, str]]:
        """Runs the first side if the condition holds, and else any second. Gives the value and last block of each."""
        labels, done, ends = [self.fresh("side") for _ in sides], self.fresh("done"), []
        with self._region(is_loop=False):
            self.do(f"br {condition}, label %{labels[0]}, label %{[*labels, done][1]}")
            for label, side in zip(labels, sides, strict=True):
                with self._region(is_loop=False):
                    self._label(label)
                    ends.append((side(), self.block))
                    self.do(f"br label %{done}")
        self._label(done)
        return ends

    def _label(self, label: str) -> None:
        self._regions[-1].lines.append(f"{label}:")
        self.block = label

    @contextlib.contextmanager
    def _region(self, is_loop: bool) -> Iterator[None]:
        self._regions.append(region := _Region(is_loop))
        yield
        self._regions.pop()
        self._regions[-1].lines += region.lines
        for instruction in region.instructions:
            del self._known[instruction]

    def local(self, element: str, count: int = 1, alignment: int = 8) -> Value:
        """Stack memory. It is taken on entry, or a loop would take more on every turn."""
        name = self.fresh("%local")
        self._prologue.append(f"  {name} = alloca [{count} x {element}], align {alignment}")
        return Value("ptr", name)

    def offset(self, pointer: Value, element: str, count: Value) -> Value:
        return pointer if count.name == "0" else self.let("ptr", f"getelementptr {element}, {pointer}, {count}")

    def broadcast(self, scalar: Value, lanes: int) -> Value:
        wide = vector_of(scalar.type, lanes)
        first = self.let(wide, f"insertelement {wide} poison, {scalar}, i32 0")
        return self.let(wide, f"shufflevector {first}, {wide} poison, <{lanes} x i32> zeroinitializer")

    def shuffle(self, vector: Value, picks: Iterable[int | str], second: Value | None = None) -> Value:
        """Places past the first vector's last are in the `second`."""
        order, element = [f"i32 {pick}" for pick in picks], vector.type.split(" x ")[1][:-1]
        shuffle = (
            f"shufflevector {vector}, {second or f'{vector.type} poison'}, <{len(order)} x i32> <{', '.join(order)}>"
        )
        return self.let(vector_of(element, len(order)), shuffle)

    def in_pieces(self, vectors: Sequence[Value], lanes: int, width: int, emit: Callable[..., Value]) -> Value:
        """Applies an instruction that takes `width` lanes, as often as it needs. The last piece may be part empty."""
        result = Value(vectors[0].type, "poison")
        for start in range(0, lanes, width):
            part = emit(*(self.shuffle(x, [min(start + n, lanes - 1) for n in range(width)]) for x in vectors))
            spread = self.shuffle(part, [n % width for n in range(lanes)])
            result = self.shuffle(result, [n + lanes * (n >= start) for n in range(lanes)], spread)
        return result

    def declared_call(self, result_type: str, symbol: str, args: Sequence[Value], flags: str = "") -> str:
        self.module.declare(symbol, f"declare {result_type} @{symbol}({', '.join([arg.type for arg in args])})")
        return f"call {flags}{result_type} @{symbol}({', '.join(map(' '.join, args))})"

    def call(self, result_type: str, symbol: str, args: Sequence[Value], flags: str = "") -> Value:
        """Calls a function of another object, or an intrinsic. One of those that gives a value must do no more."""
        instruction = self.declared_call(result_type, symbol, args, flags)
        if result_type != "void":
            return (self.let if symbol.startswith("llvm.") else self.let_here)(result_type, instruction)
        self.do(instruction)
        return Value("void", "")

    def define(self, signature: str) -> None:
        lines = [f"\ndefine {signature} #0 {{", "entry:", *self._prologue, *self._regions[0].lines, "}"]
        self.module.definitions.append("\n".join(lines))
