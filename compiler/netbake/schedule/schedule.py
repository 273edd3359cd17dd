"""The schedule that users and default rules call. Each call is an instruction: checked, applied and recorded."""

from __future__ import annotations

import inspect
import random
from collections.abc import Sequence
from typing import Any, cast

from netbake.errors import NetbakeError
from netbake.schedule import primitives
from netbake.schedule.instruction import (
    Argument,
    Attributes,
    BlockHandle,
    Handle,
    Instruction,
    InstructionKind,
    LoopHandle,
    ValueHandle,
    get_instruction,
    map_leaves,
)
from netbake.schedule.sampling import Place
from netbake.schedule.state import Loop, Stage, State
from netbake.schedule.trace import Trace
from netbake.te import Function


class Schedule:
    """A call that is refused changes nothing. Sampling draws from `random`, which starts from `seed`."""

    def __init__(self, function: Function, *, seed: int = 0) -> None:
        if not isinstance(function, Function):
            raise NetbakeError(f"a schedule needs a function from te.create_function, not {type(function).__name__}")
        if not hasattr(seed, "__index__"):
            raise NetbakeError(f"a seed is an integer, not {seed!r}")
        self.function = function
        self.state = State(function)
        self.trace = Trace()
        self.random = random.Random(int(seed))
        self.changes = 0  # counts the instructions that may have changed the state
        self._meanings: dict[Handle, Any] = {}
        self._running: list[InstructionKind] = []

    def get_block(self, name: str) -> BlockHandle:
        """The block that computes the tensor `name`."""
        return cast(BlockHandle, self.apply(primitives.get_block, name))

    def get_loops(self, block: BlockHandle) -> list[LoopHandle]:
        """The block's own loops, outermost first: at the start, its axes and then those of its reduction."""
        return list(self.apply(primitives.get_loops, block))

    def split(self, loop: LoopHandle, factors: Sequence[int | ValueHandle | None]) -> list[LoopHandle]:
        """`for i in range(10)` with the factors `[None, 4]` becomes

        for i0 in range(3):
            for i1 in range(4):
                if i0 * 4 + i1 < 10: ...
        """
        return list(self.apply(primitives.split, loop, factors=factors))

    def fuse(self, *parts: LoopHandle) -> LoopHandle:
        """`for i in range(3): for j in range(4)` becomes `for f in range(12)`, with `i, j = divmod(f, 4)`."""
        return cast(LoopHandle, self.apply(primitives.fuse, *parts))

    def reorder(self, *order: LoopHandle) -> None:
        """Puts these loops in this order, in the places that they hold between them.

        Output loops that end up inside a reduction form its tile, with an accumulator for each of their iterations.
        """
        self.apply(primitives.reorder, *order)

    def unroll(self, loop: LoopHandle) -> None:
        """Repeats the body for each iteration. Tables fold, and sums drop their zero terms."""
        self.apply(primitives.unroll, loop)

    def vectorize(self, loop: LoopHandle) -> None:
        """Makes the innermost loop one vector. A reduction keeps a partial result per lane, and combines them last."""
        self.apply(primitives.vectorize, loop)

    def dot(self, loop: LoopHandle) -> None:
        """Adds up the few steps of an integer product's innermost loop at once, inside any vectorised loop."""
        self.apply(primitives.dot, loop)

    def vectorize_store(self, loop: LoopHandle) -> None:
        """Transposes a finished tile on the stack, and stores it in vectors along this unrolled loop.

        A tile whose lanes lie far apart, as in a channels-first output, would be stored element by element.
        """
        self.apply(primitives.vectorize_store, loop)

    def parallel(self, loop: LoopHandle) -> None:
        """Shares the iterations among the threads of the context's pool."""
        self.apply(primitives.parallel, loop)

    def alternate(self, loop: LoopHandle) -> None:
        """Runs it backwards in every other turn of a repeat, so that a turn starts with what is still in cache."""
        self.apply(primitives.alternate, loop)

    def compute_inline(self, block: BlockHandle) -> None:
        """Stores nothing: the block's formula takes the place of each read."""
        self.apply(primitives.compute_inline, block)

    def compute_at(self, block: BlockHandle, loop: LoopHandle) -> None:
        """Computes, at the start of each iteration of `loop`, just the box of the block that the iteration reads.

        Where boxes overlap, the overlap is computed again. The block gets new loops, over the box.
        """
        self.apply(primitives.compute_at, block, loop)

    def roll(self, block: BlockHandle) -> None:
        """After `compute_at`, keeps the overlap of one box with the next in a ring buffer, and computes only the rest.

        That lasts as long as the loop stays a plain one.
        """
        self.apply(primitives.roll, block)

    def pack(self, block: BlockHandle, tensor: str) -> BlockHandle | None:
        """Stores a tensor in the order in which the block's loops read it.

        A constant is packed at build time, for the loops as they are now. An intermediate is packed as it is written,
        for the loops as they end up. A caller's tensor has to be copied: the result is then the block that does so.
        """
        return cast(BlockHandle | None, self.apply(primitives.pack, block, tensor))

    def widen(self, block: BlockHandle) -> None:
        """Stores an intermediate tensor of bytes as int16, which is what older dot product instructions take."""
        self.apply(primitives.widen, block)

    def pad_rows(self, block: BlockHandle) -> None:
        """Leaves a cache line after each row of an intermediate tensor, where rows would evict one another."""
        self.apply(primitives.pad_rows, block)

    def prefetch(self, loop: LoopHandle, tensor: str) -> None:
        """Spreads over each iteration the fetching of what the next one reads of a tensor packed for these loops."""
        self.apply(primitives.prefetch, loop, tensor)

    def sample_perfect_tile(
        self, loop: LoopHandle, n: int, max_innermost: int | None = 16, *, decision: Sequence[int] | None = None
    ) -> list[ValueHandle]:
        """`n` factors whose product is the loop's extent. The decision is their list."""
        kind = primitives.sample_perfect_tile
        return list(self.apply(kind, loop, n=n, max_innermost=max_innermost, decision=decision))

    def sample_categorical(
        self, candidates: Sequence[float | str], probs: Sequence[float] | None = None, *, decision: int | None = None
    ) -> ValueHandle:
        """One of the candidates, by their weights or else evenly. The decision is its position."""
        kind = primitives.sample_categorical
        return cast(ValueHandle, self.apply(kind, candidates=candidates, probs=probs, decision=decision))

    def sample_choice(
        self, name: str, candidates: Sequence[float | str], *, decision: float | str | None = None
    ) -> ValueHandle:
        """One of the candidates, the earlier the likelier. The decision is the value itself.

        A tuner knows it by its name, so it keeps its decision when other choices come and go.
        """
        kind = primitives.sample_choice
        return cast(ValueHandle, self.apply(kind, name=name, candidates=candidates, decision=decision))

    def sample_compute_location(self, block: BlockHandle, *, decision: int | None = None) -> LoopHandle:
        """A legal place for `compute_at`. The decision is -1 to stay, -2 to be inlined, or the number of a loop."""
        return cast(LoopHandle, self.apply(primitives.sample_compute_location, block, decision=decision))

    def enter_postproc(self) -> None:
        """Marks the start of the finishing touches, which `remove_postproc` leaves out of a trace."""
        self.apply(primitives.enter_postproc)

    def apply(
        self, kind: InstructionKind | str, /, *inputs: Argument, decision: Argument = None, **attributes: Argument
    ) -> Any:
        """Runs an instruction, built-in or not, and records it as one step whatever it calls in turn."""
        kind = get_instruction(kind.name if isinstance(kind, InstructionKind) else kind)
        self._check_nesting(kind)
        inputs, attributes, decision = tuple(map_leaves(inputs)), map_leaves(attributes), map_leaves(decision)
        trace, self.trace = self.trace, Trace()
        self._running.append(kind)
        try:
            returned, decision = self._run(kind, inputs, attributes, decision)
            results = self._new_handles(returned)
        except BaseException:
            # The calls that it got through have taken effect, so the trace must have them.
            trace.instructions += self.trace.instructions
            raise
        finally:
            self._running.pop()
            self.changes += not kind.is_pure
            self.trace = trace
        trace.append(Instruction(kind, inputs, attributes, results), decision)
        return map_leaves(results)

    def get(self, handle: Handle) -> Any:
        """What a handle stands for, such as a sampled value. Looking is not recorded."""
        if not isinstance(handle, Handle) or handle not in self._meanings:
            raise NetbakeError(f"expected a result of this schedule, not {_described(handle)}")
        return self._meanings[handle]

    def with_values(self, argument: Argument) -> Any:
        """A copy, with each sampled value in place of its handle."""
        return map_leaves(argument, lambda x: self.get(x) if isinstance(x, ValueHandle) else x)

    def extent(self, loop: LoopHandle) -> int:
        """The number of iterations, at the most."""
        return self.loop(loop).var.extent

    def stage(self, block: BlockHandle) -> Stage:
        if not isinstance(stage := self.get(block), Stage):
            raise NetbakeError("expected a block, from get_block")
        if stage not in self.state.stages:
            raise NetbakeError(f'the block "{stage.name}" has been inlined')
        return stage

    def loop(self, handle: LoopHandle) -> Loop:
        if not isinstance(loop := self.get(handle), Loop):
            raise NetbakeError("expected a loop, from get_loops, split or fuse")
        if loop.stage not in self.state.stages or loop.var not in loop.stage.loops:
            raise NetbakeError(f'the loop "{loop.var.name}" no longer exists', hint="Use the loops that replaced it.")
        return loop

    def _check_nesting(self, kind: InstructionKind) -> None:
        for outer in self._running:
            if outer.is_pure and not kind.is_pure:
                raise NetbakeError(f'"{outer.name}" is registered as pure, but calls "{kind.name}"')
            if kind.sample is not None:
                hint = "Pass it the sampled values, or register it with its own `sample`."
                raise NetbakeError(f'the decision of "{kind.name}" would be lost inside "{outer.name}"', hint=hint)

    def _run(
        self, kind: InstructionKind, inputs: Sequence[Argument], attributes: Attributes, decision: Argument
    ) -> tuple[Any, Argument]:
        args, keywords = self.with_values([inputs, attributes])
        if kind.sample is None and decision is not None:
            raise NetbakeError(f'"{kind.name}" does not sample, so it takes no decision')
        try:
            if kind.sample is not None:
                decision = map_leaves(kind.sample(self, *args, **keywords)) if decision is None else decision
                keywords["decision"] = map_leaves(decision)
            return kind.apply(self, *args, **keywords), decision
        except TypeError:
            _check_signature(kind, args, keywords)
            raise

    def _new_handles(self, returned: Any) -> Any:
        if type(returned) in (list, tuple):
            return [*map(self._new_handle, returned)]
        return None if returned is None else self._new_handle(returned)

    def _new_handle(self, result: Any) -> Handle:
        meaning = self.get(result) if isinstance(result, Handle) else result
        handle = _HANDLE_TYPES.get(type(meaning), ValueHandle)()
        self._meanings[handle], handle.schedule = meaning, self
        return handle


_HANDLE_TYPES: dict[type, type[Handle]] = {Stage: BlockHandle, Loop: LoopHandle, Place: LoopHandle}


def _described(value: object) -> str:
    return "one of another schedule" if isinstance(value, Handle) else type(value).__name__


def _check_signature(kind: InstructionKind, args: Sequence[Argument], keywords: Attributes) -> None:
    decided = {} if kind.sample is None else {"decision": None}
    try:
        inspect.signature(kind.apply).bind(None, *args, **{**keywords, **decided})
    except TypeError as error:
        raise NetbakeError(f'wrong arguments for "{kind.name}": {error}') from None
