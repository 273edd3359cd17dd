"""One block's loops, as a rule sees them: counters to reason with, in place of handles."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from netbake.autoschedule.choices import Plain, choose, choose_labelled
from netbake.schedule import storage
from netbake.schedule.instruction import BlockHandle, LoopHandle
from netbake.schedule.schedule import Schedule
from netbake.schedule.state import Loop, LoopKind
from netbake.target import current_core
from netbake.te import dtypes, index
from netbake.te.expr import Expr, Load, Lookup, Op, Var
from netbake.te.size import upper
from netbake.te.tensor import Tensor

T = TypeVar("T")


@dataclass(frozen=True)
class Access:
    """A read or a write. If it `can_pack`, the tensor has no layout yet, and any costs the same."""

    tensor: Tensor
    indices: tuple[Expr, ...]
    address: Expr
    can_pack: bool
    dot_loop: Var | None = None  # along which it is read in groups

    def moves_with(self, var: Var | None) -> bool:
        return var in self.address.variables

    def stride(self, var: Var) -> int | None:
        """A ranged one counts as its upper end."""
        return None if (step := index.ranged_stride(self.address, var)) is None else upper(step)

    def is_in_one_piece(self, vector_loop: Var) -> bool:
        """Whether one load gives a vector of it, or what a vector repeats."""
        if self.dot_loop is None:
            return self.stride(vector_loop) in (0, 1)
        return self.stride(self.dot_loop) == 1 and self.stride(vector_loop) in (0, self.dot_loop.extent)

    def elements_over(self, loops: Collection[Var]) -> int:
        """About how much of the tensor these loops touch."""
        loops = loops if self.dot_loop is None else [*loops, self.dot_loop]
        fixed = self.address.variables.difference(loops)
        spans = (index.separate(at, fixed)[1].bounds for at in self.indices)
        box = math.prod(min(high - low + 1, n) for (low, high), n in zip(spans, self.tensor.extents, strict=True))
        return min(box, math.prod(var.extent for var in loops if self.moves_with(var)))

    def bytes_over(self, loops: Collection[Var]) -> int:
        return self.elements_over(loops) * dtypes.size_of(self.tensor.dtype)


def _memoized(analysis: Callable[[Nest], T]) -> Callable[[Nest], T]:
    """Keeps an answer until the schedule changes."""

    @functools.wraps(analysis)
    def memoized(nest: Nest) -> T:
        key = analysis, nest.schedule.changes
        if key not in nest.answers:
            nest.answers[key] = analysis(nest)
        answer: T = nest.answers[key]
        return answer

    return memoized


class Nest:
    def __init__(self, schedule: Schedule, name: str) -> None:
        self.schedule, self.state = schedule, schedule.state
        self.core = current_core()
        self.block: BlockHandle = schedule.get_block(name)
        self.stage = schedule.stage(self.block)
        self.answers: dict[object, Any] = {}
        self.handles: dict[Var, LoopHandle] = {}
        self._adopt(schedule.get_loops(self.block))
        self._settled: list[Var] = []

    @property
    def _free(self) -> list[Var]:
        return [var for var in self.state.free_loops(self.stage) if var not in self._settled]

    @property
    def loops(self) -> list[Var]:
        """Those that are still to be arranged."""
        return [var for var in self._free if var.extent > 1 and var is not self.dot_loop]

    @property
    def dot_loop(self) -> Var | None:
        return next((var for var, kind in self.stage.kinds.items() if kind is LoopKind.DOT), None)

    @property
    def group(self) -> int:
        """The products in one step."""
        return 1 if self.dot_loop is None else self.dot_loop.extent

    @property
    def around(self) -> list[Loop]:
        """The loops that are already settled outside those, from the outermost."""
        own = [Loop(self.stage, var) for var in self.stage.loops if var not in self._free]
        return [loop for loop in [*reversed(list(self.stage.enclosing())), *own] if loop.var.extent > 1]

    @property
    def output_loops(self) -> list[Var]:
        return [var for var in self.loops if var not in self.stage.reducing]

    @property
    def reduction_loops(self) -> list[Var]:
        return [var for var in self.loops if var in self.stage.reducing]

    @property
    def is_reduction(self) -> bool:
        return bool(self.reduction_loops) or self.dot_loop is not None

    @property
    @_memoized
    def term(self) -> Expr | None:
        return self.stage.term

    @property
    @_memoized
    def result(self) -> Expr:
        return self.stage.result()

    @property
    @_memoized
    def operands(self) -> list[Access]:
        """What each step of the reduction reads."""
        loads = () if self.term is None else self.term.loads
        return [self._access(load.tensor, load.indices, self.dot_loop) for load in loads]

    @property
    @_memoized
    def sources(self) -> list[Access]:
        """What is read once for each result."""
        return [self._access(load.tensor, load.indices) for load in self.result.loads]

    @property
    @_memoized
    def destination(self) -> Access:
        return self._access(self.stage.block.output, self.stage.position)

    @property
    @_memoized
    def formulas(self) -> list[Expr]:
        return [formula for formula in (self.term, self.result) if formula is not None]

    @property
    @_memoized
    def non_address_indices(self) -> list[Expr]:
        """Indices that are used other than as addresses: tested, looked up or turned into numbers."""
        nodes = [node for expr in (*self.formulas, *self.stage.guards) for node in expr.walk()]
        users = [node for node in nodes if isinstance(node, Lookup) or (isinstance(node, Op) and node.dtype != "index")]
        return [child for node in users for child in node.children if child.dtype == dtypes.INDEX]

    @property
    @_memoized
    def element_bytes(self) -> int:
        """Of the widest values, which decide how many lanes a register has."""
        nodes = [node for expr in self.formulas for node in expr.walk() if node.dtype != dtypes.INDEX]
        varying = [dtypes.size_of(node.dtype) for node in nodes if node.variables and not isinstance(node, Load)]
        return max([*varying, dtypes.size_of(self.stage.block.output.dtype)])

    @property
    def lanes(self) -> int:
        return self.core.lanes(self.element_bytes)

    def is_ranged(self, var: Var) -> bool:
        """Whether a run may end the loop early."""
        return any(test.dims and test.variables & {var} for test in [var, *self.stage.guards])

    def choose(self, name: str, pick: Plain, others: Iterable[Plain]) -> Plain:
        return choose(self.schedule, f"{self.stage.name}.{name}", pick, others)

    def choose_labelled(self, name: str, options: Mapping[str, T]) -> T:
        return choose_labelled(self.schedule, f"{self.stage.name}.{name}", options)

    def choose_loop(self, name: str, pick: Var, others: Iterable[Var]) -> Var:
        return self.choose_labelled(name, {var.name: var for var in [pick, *others]})

    def split_by_choice(self, var: Var, name: str, pick: int, others: Iterable[int]) -> tuple[Var, Var]:
        factors = list(dict.fromkeys(min(factor, var.extent) for factor in [pick, *others]))
        factor = self.schedule.sample_choice(f"{self.stage.name}.{name}", factors, decision=factors[0])
        outer, inner = self._adopt(self.schedule.split(self.handles[var], [None, factor]))
        return outer, inner

    def split_quotients(self) -> None:
        """Splits loops until they leave the quotients and remainders of their indices."""
        while point := index.split_point(self._subscripts(), self.loops):
            self.split(*point)

    def canonicalize_loops(self) -> None:
        """Makes each loop as long as it can be while its strides are constant."""
        self.split_quotients()
        while pair := next(filter(self._walk_as_one(), itertools.permutations(self.loops, 2)), None):
            self.reorder([*pair, *(var for var in self.loops if var not in pair)])
            self.fuse(pair)

    def split(self, var: Var, factor: int) -> tuple[Var, Var]:
        outer, inner = self._adopt(self.schedule.split(self.handles[var], [None, min(factor, var.extent)]))
        return outer, inner

    def fuse(self, loops: Sequence[Var]) -> Var:
        if len(loops) == 1:
            return loops[0]
        return self._adopt([self.schedule.fuse(*(self.handles[var] for var in loops))])[0]

    def reorder(self, order: Sequence[Var]) -> None:
        """Puts these loops innermost, in this order. A dot loop stays inside them."""
        free = [var for var in self._free if var is not self.dot_loop]
        arranged = [*(var for var in free if var not in order), *order]
        if arranged != free:
            self.schedule.reorder(*(self.handles[var] for var in arranged))

    def settle(self, loops: Sequence[Var]) -> None:
        """Puts these loops outermost, and leaves them out of all later arrangements."""
        self.reorder([*loops, *(var for var in self.loops if var not in loops)])
        self._settled += loops

    def unroll(self, *loops: Var) -> None:
        for var in loops:
            if var.extent > 1:
                self.schedule.unroll(self.handles[var])

    def vectorize(self, var: Var) -> None:
        if var.extent > 1:
            self.schedule.vectorize(self.handles[var])

    def mark_dot(self, var: Var) -> None:
        self.reorder([var])
        self.schedule.dot(self.handles[var])

    def _adopt(self, handles: Sequence[LoopHandle]) -> list[Var]:
        loops = [self.schedule.loop(handle).var for handle in handles]
        self.handles.update(zip(loops, handles, strict=True))
        return loops

    def _access(self, tensor: Tensor, indices: tuple[Expr, ...], dot_loop: Var | None = None) -> Access:
        is_unclaimed = tensor in self.state.function.constants and tensor not in self.state.packed_for
        can_pack = is_unclaimed and storage.has_free_layout(self.state, tensor)
        return Access(tensor, indices, storage.address_of(self.state, tensor, indices), can_pack, dot_loop)

    def _subscripts(self) -> list[Expr]:
        """Everything that should stay linear in the loops. A tensor is packed axis by axis, so each index counts."""
        accesses = [*self.operands, *self.sources, self.destination]
        return [*self.non_address_indices, *(at for a in accesses for at in (a.indices if a.can_pack else [a.address]))]

    def _walk_as_one(self) -> Callable[[tuple[Var, ...]], bool]:
        subscripts = self._subscripts()

        def is_contiguous(pair: tuple[Var, ...]) -> bool:
            outer, inner = pair
            strides = [(index.ranged_stride(at, outer), index.ranged_stride(at, inner)) for at in subscripts]
            is_alike = (outer in self.stage.reducing) == (inner in self.stage.reducing)
            is_alike = is_alike and self.stage.colliding.isdisjoint(pair)
            return is_alike and all(step is not None and jump == step * inner.size for jump, step in strides)

        return is_contiguous
