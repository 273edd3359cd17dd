"""The schedule that users and default rules call. Each call is checked, applied and recorded."""

from __future__ import annotations

from collections.abc import Sequence

from netbake.errors import NetbakeError
from netbake.schedule import loops, placement, storage
from netbake.schedule.instruction import (
    Argument,
    BlockHandle,
    Handle,
    Instruction,
    InstructionKind,
    LoopHandle,
    find_kind,
    register_kind,
)
from netbake.schedule.state import Loop, LoopKind, Stage, State
from netbake.schedule.trace import Trace
from netbake.te import Function

for _name in ("get_block", "get_loops"):
    register_kind(InstructionKind(_name, is_pure=True))
for _name in ("split", "fuse", "reorder", "unroll", "vectorize", "parallel"):
    register_kind(InstructionKind(_name, is_pure=False))
for _name in ("compute_inline", "compute_at", "pack", "prefetch"):
    register_kind(InstructionKind(_name, is_pure=False))


class Schedule:
    def __init__(self, function: Function) -> None:
        if not isinstance(function, Function):
            raise NetbakeError(f"a schedule needs a function from te.create_function, not {type(function).__name__}")
        self.function = function
        self.state = State(function)
        self.trace = Trace()
        self._stages: dict[Handle, Stage] = {}
        self._loops: dict[Handle, Loop] = {}

    def get_block(self, name: str) -> BlockHandle:
        """The block that computes the tensor `name`."""
        handle = self._block_handle(self.state.stage_named(name))
        self._record("get_block", [name], [handle])
        return handle

    def get_loops(self, block: BlockHandle) -> list[LoopHandle]:
        """The block's own loops, outermost first: at the start, its axes and then those of its reduction."""
        stage = self.stage(block)
        handles = [self._loop_handle(Loop(stage, var)) for var in stage.loops]
        self._record("get_loops", [block], handles)
        return handles

    def split(self, loop: LoopHandle, factors: Sequence[int | None]) -> list[LoopHandle]:
        """`for i in range(10)` with the factors `[None, 4]` becomes

        for i0 in range(3):
            for i1 in range(4):
                if i0 * 4 + i1 < 10: ...
        """
        handles = [self._loop_handle(part) for part in loops.split(self.state, self.loop(loop), list(factors))]
        self._record("split", [loop], handles, factors=list(factors))
        return handles

    def fuse(self, *parts: LoopHandle) -> LoopHandle:
        """`for i in range(3): for j in range(4)` becomes `for f in range(12)`, with `i, j = divmod(f, 4)`."""
        handle = self._loop_handle(loops.fuse(self.state, [self.loop(part) for part in parts]))
        self._record("fuse", parts, [handle])
        return handle

    def reorder(self, *order: LoopHandle) -> None:
        """Puts these loops in this order, in the places that they hold between them.

        Output loops that end up inside a reduction form its tile, with an accumulator for each of their iterations.
        """
        loops.reorder(self.state, [self.loop(loop) for loop in order])
        self._record("reorder", order)

    def unroll(self, loop: LoopHandle) -> None:
        """Repeats the body for each iteration. Tables fold, and sums drop their zero terms."""
        loops.mark(self.state, self.loop(loop), LoopKind.UNROLLED)
        self._record("unroll", [loop])

    def vectorize(self, loop: LoopHandle) -> None:
        """Makes the innermost loop one vector. A reduction keeps a partial result per lane, and combines them last."""
        loops.mark(self.state, self.loop(loop), LoopKind.VECTORIZED)
        self._record("vectorize", [loop])

    def parallel(self, loop: LoopHandle) -> None:
        """Shares the iterations among the threads of the context's pool."""
        loops.mark(self.state, self.loop(loop), LoopKind.PARALLEL)
        self._record("parallel", [loop])

    def compute_inline(self, block: BlockHandle) -> None:
        """Stores nothing: the block's formula takes the place of each read."""
        placement.compute_inline(self.state, self.stage(block))
        self._record("compute_inline", [block])

    def compute_at(self, block: BlockHandle, loop: LoopHandle) -> None:
        """Computes, at the start of each iteration of `loop`, just the box of the block that the iteration reads.

        Where boxes overlap, the overlap is computed again. The block gets new loops, over the box.
        """
        placement.compute_at(self.state, self.stage(block), self.loop(loop))
        self._record("compute_at", [block, loop])

    def pack(self, block: BlockHandle, tensor: str) -> BlockHandle | None:
        """Stores a tensor in the order in which the block's loops read it.

        A constant is packed at build time, and an intermediate as it is written. A caller's tensor has to be copied:
        the result is then the new block that does so.
        """
        copy = storage.pack(self.state, self.stage(block), tensor)
        handle = None if copy is None else self._block_handle(copy)
        self._record("pack", [block, tensor], [] if handle is None else [handle])
        return handle

    def prefetch(self, loop: LoopHandle, tensor: str) -> None:
        """Spreads over each iteration the fetching of what the next one reads of a tensor packed for these loops."""
        storage.prefetch(self.loop(loop), tensor)
        self._record("prefetch", [loop, tensor])

    def stage(self, block: BlockHandle) -> Stage:
        """What a handle stands for, to look at. Looking is not recorded."""
        if not isinstance(block, Handle) or block not in self._stages:
            raise NetbakeError("expected a block of this schedule, from get_block")
        if self._stages[block] not in self.state.stages:
            raise NetbakeError(f'the block "{self._stages[block].name}" has been inlined')
        return self._stages[block]

    def loop(self, handle: LoopHandle) -> Loop:
        if not isinstance(handle, Handle) or handle not in self._loops:
            raise NetbakeError("expected a loop of this schedule, from get_loops, split or fuse")
        loop = self._loops[handle]
        if loop.stage not in self.state.stages or loop.var not in loop.stage.loops:
            raise NetbakeError(f'the loop "{loop.var.name}" no longer exists', hint="Use the loops that replaced it.")
        return loop

    def _block_handle(self, stage: Stage) -> BlockHandle:
        handle = BlockHandle()
        self._stages[handle] = stage
        return handle

    def _loop_handle(self, loop: Loop) -> LoopHandle:
        handle = LoopHandle()
        self._loops[handle] = loop
        return handle

    def _record(
        self, name: str, inputs: Sequence[Argument], outputs: Sequence[Handle] = (), **attributes: Argument
    ) -> None:
        self.trace.append(Instruction(find_kind(name), tuple(inputs), attributes, tuple(outputs)))
