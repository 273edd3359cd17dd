"""What a schedule knows: the loops of each block, where each block is computed, and how tensors are stored."""

from __future__ import annotations

import enum
import functools
import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from netbake.errors import NetbakeError, suggest
from netbake.te import index
from netbake.te.analysis import colliding_axes
from netbake.te.expr import Expr, Load, Update, Var
from netbake.te.function import Function, unique_name
from netbake.te.rewrite import replace, substitute, substituter
from netbake.te.tensor import Block, Tensor, identity


class LoopKind(enum.Enum):
    SERIAL = "range"
    UNROLLED = "unrolled"
    VECTORIZED = "vectorized"
    PARALLEL = "parallel"
    DOT = "dot"
    ALTERNATING = "alternating"  # only in a schedule: it is written as a serial loop

    @property
    def is_in_registers(self) -> bool:
        """Whether all the iterations exist side by side."""
        return self in (LoopKind.UNROLLED, LoopKind.VECTORIZED, LoopKind.DOT)


class Loop(NamedTuple):
    stage: Stage
    var: Var


class Ring(NamedTuple):
    """A stage's box moves `step` along `axis` in each turn of `loop`, and overlaps the box before."""

    axis: int
    step: int
    loop: Var


@dataclass(eq=False)
class Stage:
    """One block's loop nest. It computes the box of its output that starts at `origin` and has the size `extents`."""

    block: Block
    origin: tuple[Expr, ...] = ()
    extents: tuple[int, ...] = ()
    attach_point: Loop | None = None  # the loop of another stage that this one runs inside
    loops: list[Var] = field(default_factory=list)
    reducing: set[Var] = field(default_factory=set)
    colliding: set[Var] = field(default_factory=set)  # the loops of an update that may write one element twice
    kinds: dict[Var, LoopKind] = field(default_factory=dict)
    values: dict[Var, Expr] = field(default_factory=dict)  # each axis of the block, in terms of loops
    guards: list[Expr] = field(default_factory=list)  # what must hold for an iteration to exist
    prefetches: list[tuple[Var, Tensor]] = field(default_factory=list)
    store_loop: Var | None = None  # the loop of the tile along which its results are stored in vectors
    pads_rows: bool = False
    rolls: bool = False
    is_untouched: bool = True

    @property
    def name(self) -> str:
        return self.block.output.name

    @property
    def position(self) -> tuple[Expr, ...]:
        """The element that an iteration computes."""
        return tuple(map(substituter(self.values), self.block.position))

    @property
    def reduction_nest(self) -> list[Var]:
        """The loops from the first of the reduction inwards. A sum that is one dot product takes its tile along."""
        inner = list(itertools.dropwhile(lambda var: var not in self.reducing or var.extent == 1, self.loops))
        if inner and self.kind(inner[0]) is LoopKind.DOT:
            near = itertools.takewhile(lambda var: self.kind(var).is_in_registers or var.extent == 1, self.loops[::-1])
            return list(near)[::-1]
        return inner

    @property
    def tile(self) -> list[Var]:
        """The output loops inside the reduction. Each of their iterations has an accumulator."""
        return [var for var in self.reduction_nest if var not in self.reducing]

    @property
    def term(self) -> Expr | None:
        """What an iteration adds to the reduction."""
        return None if self.block.reduction is None else substitute(self.block.reduction.value, self.values)

    def result(self, total: Expr | None = None) -> Expr:
        """What is stored, given the `total` of the reduction."""
        body, reduction = self.block.body, self.block.reduction
        if reduction is None:
            return substitute(body.result if isinstance(body, Update) else body, self.values)
        # `total` is already in terms of loops, which may be named like axes, so it goes in after the substitution.
        stand_in = _stand_in(reduction.dtype)
        total = identity(reduction.combiner, reduction.dtype) if total is None else total
        return replace(substitute(replace(body, reduction, stand_in), self.values), stand_in, total)

    def reads(self, tensor: Tensor) -> list[tuple[Expr, ...]]:
        """The indices at which an iteration may read `tensor`."""
        in_loops = substituter(self.values)
        return [tuple(map(in_loops, load.indices)) for load in self.block.body.loads if load.tensor is tensor]

    def local(self, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
        """Indices of the output, counted from the origin."""
        return tuple(index.combine([(at, 1), (start, -1)]) for at, start in zip(indices, self.origin, strict=True))

    @property
    def ring(self) -> Ring | None:
        """How a ring buffer could keep the overlap of its boxes. None unless they follow one another in order."""
        if self.attach_point is None or self.block.dims:
            return None
        consumer, loop = self.attach_point
        # Those in a reduction skip padding, those of an attached stage skip borders, and a repeat's may run backwards.
        may_skip = loop in consumer.reduction_nest or consumer.attach_point is not None or consumer.block.dims
        if may_skip or consumer.block.step is not None or consumer.kind(loop) is not LoopKind.SERIAL:
            return None
        match [(axis, index.stride(at, loop)) for axis, at in enumerate(self.origin) if loop in at.variables]:
            case [(axis, int(step))] if 0 < step < self.extents[axis]:
                return Ring(axis, step, loop)
        return None

    def own_loops(self) -> list[Loop]:
        return [Loop(self, var) for var in self.loops]

    def kind(self, var: Var) -> LoopKind:
        return self.kinds.get(var, LoopKind.SERIAL)

    def enclosing(self) -> Iterator[Loop]:
        """The loops of other stages around this one, innermost first."""
        if self.attach_point is not None:
            consumer, var = self.attach_point
            yield from (Loop(consumer, outer) for outer in consumer.loops[consumer.loops.index(var) :: -1])
            yield from consumer.enclosing()

    def redefine(self, values: Mapping[Var, Expr]) -> None:
        """Substitutes expressions of new loops for old ones."""
        in_new_loops = substituter(values)
        self.values = {axis: in_new_loops(value) for axis, value in self.values.items()}
        self.guards = [in_new_loops(guard) for guard in self.guards]
        self.is_untouched = False


@functools.cache
def _stand_in(dtype: str) -> Load:
    return Load(Tensor("total", (), dtype), (), 1)


class State:
    def __init__(self, function: Function) -> None:
        self.function = function
        self.stages: list[Stage] = []
        self.packed_for: dict[Tensor, Stage] = {}  # tensors that are stored in the order of a stage's loops
        self.views = dict(function.views)  # those that are settled
        self._loop_names = {block.step.name for block in function.blocks if block.step is not None}
        for block in function.blocks:
            self.add_stage(block, len(self.stages))

    def add_stage(self, block: Block, position: int) -> Stage:
        stage = Stage(block)
        self.set_region(stage, (index.ZERO,) * len(block.axes), tuple(axis.size for axis in block.axes))
        # The axes of an update are not those of its output.
        stage.origin, stage.extents = (index.ZERO,) * block.output.ndim, block.output.shape
        stage.colliding = {var for axis in colliding_axes(block) for var in stage.values[axis].variables}
        self.stages.insert(position, stage)
        return stage

    def set_region(self, stage: Stage, origin: tuple[Expr, ...], extents: tuple[int, ...]) -> None:
        """Gives a stage one plain loop for each axis of a box, and one for each axis of its reduction."""
        self._loop_names -= {var.name for var in stage.loops}
        stage.origin, stage.extents = origin, extents
        stage.loops, stage.reducing, stage.values, stage.guards = [], set(), {}, []
        for axis, start, extent in zip(stage.block.axes, origin, extents, strict=True):
            if axis is not stage.block.step:
                stage.loops.append(self.new_loop(axis.name, extent))
                value = stage.values[axis] = start + stage.loops[-1]
                stage.guards += [value >= 0, value < axis.size] if extent else []
        self.add_reduction_loops(stage)

    def add_reduction_loops(self, stage: Stage) -> None:
        for axis in () if stage.block.reduction is None else stage.block.reduction.axes:
            var = stage.values[axis] = self.new_loop(axis.name, axis.size)
            stage.loops.append(var)
            stage.reducing.add(var)

    def new_loop(self, name: str, extent: int) -> Var:
        return index.counter(unique_name(name, self._loop_names), extent)

    def stage_named(self, name: str) -> Stage:
        stages = {stage.name: stage for stage in self.stages}
        if name not in stages:
            raise NetbakeError(f'there is no block "{name}"', hint=suggest(name, stages))
        return stages[name]

    def producer(self, tensor: Tensor) -> Stage | None:
        return next((stage for stage in self.stages if stage.block.output is tensor), None)

    def readers(self, tensor: Tensor) -> list[Stage]:
        return [stage for stage in self.stages if tensor in stage.block.inputs]

    def is_base(self, tensor: Tensor) -> bool:
        return any(stage.block.base is tensor for stage in self.stages)

    def attached_stages(self, consumer: Stage) -> list[Stage]:
        """The stages that are computed at the loops of `consumer`."""
        return [
            stage for stage in self.stages if stage.attach_point is not None and stage.attach_point.stage is consumer
        ]

    def free_loops(self, stage: Stage) -> list[Var]:
        """The loops that may still change: those around another stage have fixed the box that it computes."""
        attach_points = [
            stage.loops.index(producer.attach_point.var)
            for producer in self.attached_stages(stage)
            if producer.attach_point is not None
        ]
        return stage.loops[max(attach_points, default=-1) + 1 :]
