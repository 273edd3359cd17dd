"""Writes out the loops that a schedule describes."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import operator
from collections.abc import Sequence

from netbake.lowering import ir
from netbake.lowering.demand import demand_guards, demands, early_ends, stay_inside, with_spare_lanes
from netbake.lowering.ir import Allocate, Body, Let, LoopFunction, Prefetch, Store
from netbake.lowering.ranged import count_passing, to_upper_ends, upper_tests, with_outer_guards
from netbake.lowering.reciprocals import with_reciprocals
from netbake.lowering.scratch import place_allocations
from netbake.lowering.sharing import has_little_work
from netbake.lowering.summation import plan_cuts
from netbake.schedule.state import Loop, LoopKind, Ring, Stage, State
from netbake.schedule.storage import address_of, view_of
from netbake.target import current_core
from netbake.target.cores import USUAL_CACHES
from netbake.te import arithmetic, dtypes, index
from netbake.te.expr import Expr, Load, Op, Reduce, Var
from netbake.te.function import group_by_scan
from netbake.te.quantized import narrow_factors
from netbake.te.rewrite import replace, rewrite, substitute, substituter
from netbake.te.size import dims_of, upper
from netbake.te.tensor import Tensor, identity
from netbake.te.view import View

MAX_PREFETCHES = 8  # lines in one iteration. In benchmarks/rules.py, 1 loses 1%


def write_loops(state: State) -> LoopFunction:
    return _Writer(state).function()


class _Writer:
    def __init__(self, state: State) -> None:
        self.state = state
        self.demands = demands(state)
        self.views = {tensor: view_of(state, tensor) for tensor in state.function.tensors}
        self.buffers: dict[Tensor, Tensor] = {}  # for each intermediate, the box of it that is stored
        for stage in reversed(state.stages):
            if (output := stage.block.output) not in self.views and output not in self.buffers:
                shape, view = _with_whole_tiles(stage, view_of(state, output))
                buffer = self.buffers[output] = Tensor(output.name, shape, output.dtype)
                self.views[buffer] = view
            if (base := stage.block.base) is not None and base is not output:
                self.buffers[base] = self.buffers.get(output, output)

    def function(self) -> LoopFunction:
        roots = {stage.block: stage for stage in self.state.stages if stage.attach_point is None}
        body: Body = ()
        for step, blocks in group_by_scan(roots):
            nests = tuple(statement for block in blocks for statement in self.stage(roots[block]))
            body += nests if step is None else ir.loop(step, LoopKind.SERIAL, nests)
        body, scratch = place_allocations(self.allocate(list(roots.values()), body), self.views)
        function = self.state.function
        body, dims = to_upper_ends(body), tuple(function.dims)
        written = LoopFunction(function.name, function.params, body, self.views, scratch, aliased=function.aliased)
        return dataclasses.replace(written, dims=dims, is_small=has_little_work(function))

    def allocate(self, stages: Sequence[Stage], body: Body) -> Body:
        for stage in reversed(stages):
            if stage.block.output in self.buffers and not self.state.is_base(stage.block.output):
                body = (Allocate(self.buffers[stage.block.output], None, body),)
        return body

    def in_buffers(self, expr: Expr) -> Expr:
        def rule(node: Expr) -> Expr | None:
            if isinstance(node, Load) and node.tensor in self.buffers:
                source = self.state.producer(node.tensor)
                assert source is not None
                return Load(self.buffers[node.tensor], _in_buffer(source, node.indices), 1)
            return None

        return rewrite(expr, rule, only_data=True)

    def store(self, stage: Stage, total: Expr | None = None) -> Store:
        output, value = stage.block.output, self.in_buffers(stage.result(total))
        value = value if total is None else with_reciprocals(stage.block, value, total)
        place = _in_buffer(stage, tuple(map(self.in_buffers, stage.position)))
        return Store(self.buffers.get(output, output), place, value)

    def stage(self, stage: Stage) -> Body:
        guards = with_outer_guards(with_spare_lanes(stage, functools.partial(self.can_store, stage)), stage.loops)
        guards += demand_guards(stage, self.demands[stage])
        if ring := _ring_of(stage):
            kept = (stage.extents[ring.axis] - ring.step) * index.extreme("min", ring.loop, index.constant(1))
            guards.append(stage.local(stage.position)[ring.axis] >= kept)
        if not (inner := stage.reduction_nest):
            return self.nest(stage, stage.loops, guards, (self.store(stage),), is_main=True)
        outside = [guard for guard in guards if guard.variables.isdisjoint(inner)]
        body = self.reduction(stage, inner, [guard for guard in guards if guard not in outside])
        return self.nest(stage, stage.loops[: -len(inner)], outside, body, is_main=True)

    def can_add(self, stage: Stage, lanes: frozenset[Var]) -> bool:
        """Whether the reduction can take in a whole tile, because its operand is stored in whole panels."""
        loads = [] if stage.term is None else [x for x in stage.term.loads if not x.variables.isdisjoint(lanes)]
        return all(load.tensor not in self.buffers for load in loads) and stay_inside(loads, lanes)

    def can_store(self, stage: Stage, lanes: frozenset[Var]) -> bool:
        """Whether a whole tile of results can be computed, and has a place in the kernel's own memory."""
        store = self.store(stage)
        accesses = [Load(store.tensor, store.indices, 1), *store.value.loads]
        is_own = stage.block.output in self.buffers and stage.block.step is None
        return is_own and stay_inside(accesses, lanes) and self.can_add(stage, lanes)

    def reduction(self, stage: Stage, loops: Sequence[Var], guards: list[Expr]) -> Body:
        """Clears the accumulators, runs `loops` over them, and stores the results."""
        reduction, term = stage.block.reduction, stage.term
        assert reduction is not None and term is not None
        lanes = [var for var in loops if var in stage.reducing and stage.kind(var) is LoopKind.VECTORIZED]
        tile = stage.tile
        accumulators = self.tile_buffer(f"{stage.name}_total", tile + lanes, term.dtype)
        tile_guards = [guard for guard in guards if guard.variables.isdisjoint(stage.reducing)]
        columns = [var for var in tile if stage.kind(var) is LoopKind.VECTORIZED]
        ends = [substitute(test, stage.values) for test in early_ends(stage.block)]
        ends = [test for test in ends if test.variables.isdisjoint(columns)]
        term = rewrite(self.in_buffers(term), dict.fromkeys(ends, index.TRUE).get)
        term, conditions = _lift_guards(term, reduction.combiner, stage)
        conditions += with_outer_guards(ends, loops)
        whole = with_outer_guards(with_spare_lanes(stage, functools.partial(self.can_add, stage)), stage.loops)
        store_guards, left_out = tile_guards, set(with_outer_guards(stage.guards, stage.loops)).difference(whole)
        guards, tile_guards = ([x for x in tests if x not in left_out] for tests in (guards, tile_guards))
        # A guard around the reduction may be all that keeps its reads in bounds.
        needed = substitute(_when_needed(stage.block.body, reduction), stage.values)
        conditions += arithmetic.conjuncts(needed)

        def update(total: Load) -> Body:
            return (_assign(total, _combine(reduction.combiner, total, term)),)

        def corner(start: int) -> list[Var]:
            """The part of the tile that the loops from `start` inwards work on."""
            return [var for var in loops[start:] if var in tile + lanes]

        def over_corner(start: int, store: Store) -> Body:
            own = [guard for guard in tile_guards if not guard.variables.isdisjoint(corner(start))]
            return self.nest(stage, corner(start), own, (store,))

        def add_up(start: int, partial: Load, total: Load, block: Body) -> Body:
            clear = over_corner(start, _assign(partial, identity("add", partial.dtype)))
            add = over_corner(start, _assign(total, total + partial))
            return (Allocate(partial.tensor, None, (*clear, *block, *add)),)

        cuts = [(loops.index(var), cut) for var, cut in plan_cuts(stage)]
        sums = [self.tile_buffer(f"{stage.name}_sum{n}", corner(at), term.dtype) for n, (at, _) in enumerate(cuts)]
        sums.append(accumulators)

        # When the tile outgrows the registers, each run of reduction loops works on a copy of its own corner.
        start = _register_tile_start(stage, loops)
        if start and any(var in stage.reducing for var in loops[start:]) and all(at < start for at, _ in cuts):
            part = self.tile_buffer(f"{stage.name}_part", corner(start), term.dtype)
            outer_guards = [guard for guard in guards + conditions if guard.variables.isdisjoint(loops[start:])]
            inner_guards = [guard for guard in guards + conditions if guard not in outer_guards]
            run = (
                *over_corner(start, _assign(part, sums[0])),
                *self.nest(stage, loops[start:], inner_guards, update(part), is_main=True),
                *over_corner(start, _assign(sums[0], part)),
            )
            steps = self.nest(stage, loops[:start], outer_guards, (Allocate(part.tensor, None, run),), is_main=True)
        else:
            steps = self.nest(stage, loops, guards + conditions, update(sums[0]), is_main=True)
        for (at, cut), pair in zip(cuts, itertools.pairwise(sums), strict=True):
            steps = cut.apply(steps, functools.partial(add_up, at, *pair))

        bias = None if lanes or needed is not index.TRUE else _integer_bias(stage)
        first = identity(reduction.combiner, term.dtype) if bias is None else substitute(bias, stage.values)
        clear = _assign(accumulators, self.in_buffers(first))
        folds = _fold_lanes(reduction.combiner, accumulators, lanes[0]) if lanes else ()
        total = substitute(accumulators, dict.fromkeys(lanes, index.ZERO))
        store = self.store(stage, total)
        if bias is not None:
            store = dataclasses.replace(store, value=replace(store.value, total + clear.value, total))

        def ending_in(last: Store) -> Allocate:
            start = self.nest(stage, tile + lanes, tile_guards, (clear,))
            return Allocate(
                accumulators.tensor, None, (*start, *steps, *self.nest(stage, tile, store_guards, (*folds, last)))
            )

        if (rows := stage.store_loop) is None or rows not in tile:
            return (ending_in(store),)
        results = self.tile_buffer(f"{stage.name}_results", tile, store.tensor.dtype)
        write = _transposed_store(rows, tile, store_guards, Store(store.tensor, store.indices, results))
        return (Allocate(results.tensor, None, (ending_in(_assign(results, store.value)), *write)),)

    def tile_buffer(self, name: str, loops: Sequence[Var], dtype: str) -> Load:
        tensor = Tensor(name, tuple(var.extent for var in loops), dtype)
        self.views[tensor] = View.dense(tensor.shape)
        return Load(tensor, tuple(map(index.simplified, loops)), 1)

    def nest(
        self, stage: Stage, loops: Sequence[Var], guards: Sequence[Expr], body: Body, *, is_main: bool = False
    ) -> Body:
        """`body` inside `loops`, with each guard as far out as it can go. Main loops hold stages and prefetches."""
        pending = list(dict.fromkeys(guards))
        for var in reversed(loops):
            attached = [s for s in self.state.stages if is_main and s.attach_point == Loop(stage, var)]
            rolling = [producer for producer in attached if _ring_of(producer)]
            if is_main:
                body = (*(statement for producer in attached for statement in self.stage(producer)), *body)
                body = (*self.prefetches(stage, var), *self.allocate([s for s in attached if s not in rolling], body))
            here = [guard for guard in pending if var in guard.variables]
            pending = [guard for guard in pending if guard not in here]
            body = self.allocate(rolling, _loop(stage, var, ir.when(arithmetic.all_of(here), body)))
            if not is_main and var in stage.reducing:  # all lanes of a sum are added up, so all must be set
                body = to_upper_ends(body, with_tests=False)
        return ir.when(arithmetic.all_of(pending), body)

    def prefetches(self, stage: Stage, here: Var) -> Body:
        """Hints go in the innermost plain loop, and walk through the next slice at the pace of the loops inside."""
        hints, loops = [], [*reversed([*stage.enclosing()]), *(Loop(stage, var) for var in stage.loops)]
        owners = {loop.var: loop.stage for loop in loops}
        for var, tensor in (asked for owner in dict.fromkeys(owners.values()) for asked in owner.prefetches):
            if var not in owners or tensor not in stage.block.inputs:
                continue
            inside = [*owners][[*owners].index(var) + 1 :]
            pace = [inner for inner in inside if owners[inner].kind(inner) is LoopKind.SERIAL and inner.extent > 1]
            if here is not [var, *pace][-1]:
                continue
            if (source := self.state.producer(tensor)) is not None and source.attach_point is not None:
                continue  # the next box of it does not exist yet
            address = address_of(self.state, tensor, stage.reads(tensor)[0])
            # In a wider target's packing, the slice is several runs. Each is fetched while its like is read.
            runs = _loops_over_gaps(address, inside, pace)
            start, within = index.separate(address, address.variables.difference(inside).union(runs))
            following, length = substitute(start, {var: var + 1}), within.bounds[1] + 1
            first, part, step = following, index.constant(length), length
            for loop in (loop for loop in pace if loop not in runs):
                turns = index.extreme("max", _turns(owners[loop], loop), index.constant(1))
                part, step = index.divide(part - 1, turns) + 1, -(-step // loop.extent)
                first += loop * part
            line = (current_core().caches or USUAL_CACHES).line_bytes // dtypes.size_of(tensor.dtype)
            hints += [
                Prefetch(self.buffers.get(tensor, tensor), first + n)
                for n in range(0, min(step, MAX_PREFETCHES * line), line)
            ]
        return tuple(hints)


def _loops_over_gaps(address: Expr, inside: Sequence[Var], loops: Sequence[Var]) -> list[Var]:
    """Those of `loops` whose steps are longer than all that the rest of the loops `inside` reach."""
    found: list[Var] = []
    for loop in sorted(loops, key=lambda loop: -(index.stride(address, loop) or 0)):
        _, rest = index.separate(address, address.variables.difference(inside).union([*found, loop]))
        if (index.stride(address, loop) or 0) <= rest.bounds[1] + 1:
            break
        found.append(loop)
    return found


def _ring_of(stage: Stage) -> Ring | None:
    return stage.ring if stage.rolls else None


def _in_buffer(stage: Stage, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
    """Where an element of the stage's output is stored."""
    place = list(stage.local(indices))
    if ring := _ring_of(stage):
        place[ring.axis] = index.mod(place[ring.axis] + ring.loop * ring.step, stage.extents[ring.axis])
    return tuple(place)


def _loop(stage: Stage, var: Var, body: Body) -> Body:
    if (kind := stage.kind(var)) is not LoopKind.ALTERNATING or var.extent <= 1:
        return ir.loop(var, kind, body)
    assert stage.block.step is not None
    turn = Var(f"{var.name}.turn", var.extent, var.scope)
    ahead = turn - index.simplified(stage.block.step) % 2 * (var.extent - 1)
    return ir.loop(turn, LoopKind.SERIAL, ir.nested(Let(var, index.extreme("max", ahead, -ahead), ()), body))


def _with_whole_tiles(stage: Stage, view: View) -> tuple[tuple[int, ...], View]:
    """The shape and the view of a stage's own buffer. Ranged rows get room for the spare lanes of their last tile."""
    shape = (*map(upper, stage.extents),)
    if not shape or not dims_of(stage.extents[-1:]) or view != View.dense(shape) or stage.block.is_update:
        return shape, view
    shape = (*shape[:-1], max(shape[-1], min(stage.local(stage.position)[-1].bounds[1] + 1, 2 * shape[-1])))
    return shape, View.dense(shape)


def _turns(stage: Stage, loop: Var) -> Expr:
    """How many the loop takes in this run."""
    inside = stage.loops[stage.loops.index(loop) + 1 :]
    tests = (guard for guard in with_outer_guards(stage.guards, stage.loops) if guard.variables.isdisjoint(inside))
    return count_passing(upper_tests(tests, loop), loop)


def _assign(element: Load, value: Expr) -> Store:
    return Store(element.tensor, element.indices, value)


def _transposed_store(rows: Var, tile: Sequence[Var], guards: Sequence[Expr], store: Store) -> Body:
    own = {var: index.counter(f"{var.name}.out", var.extent) for var in tile}
    body = ir.rewrite_expressions(ir.when(arithmetic.all_of(guards), (store,)), substituter(own))
    for var in [rows, *(var for var in reversed(tile) if var is not rows)]:
        body = ir.loop(own[var], LoopKind.VECTORIZED if var is rows else LoopKind.SERIAL, body)
    return body


def _register_tile_start(stage: Stage, loops: Sequence[Var]) -> int:
    """The first of the innermost loops, among which every output loop is unrolled or vectorised."""
    rolled = [n for n, var in enumerate(loops) if var not in stage.reducing and not stage.kind(var).is_in_registers]
    return max((n + 1 for n in rolled if loops[n].extent > 1), default=0)


def _integer_bias(stage: Stage) -> Expr | None:
    """What is added to an integer sum before anything else sees it. The sum may as well start from that."""
    block = stage.block
    match [node for node in block.body.walk() if block.reduction in node.children]:
        case [Op("add", (Reduce("add"), Load() as bias), "int32")] if not block.is_traced:
            return bias
    return None


def _combine(combiner: str, total: Expr, term: Expr) -> Expr:
    if combiner == "add" and (factors := narrow_factors(term)):
        return arithmetic.make("dot", (*factors, total), term.dtype)
    if combiner != "add" or term.dtype not in dtypes.FLOATS:
        return arithmetic.make(combiner, (total, term), term.dtype)
    match term:
        case Op("mul", (a, b)):
            return arithmetic.make("fma", (a, b, total), term.dtype)
    return arithmetic.make("fma", (term, arithmetic.const(1, term.dtype), total), term.dtype)


def _fold_lanes(combiner: str, partial: Load, lane: Var) -> Body:
    """Folds the upper half of the lanes onto the lower, until the first holds the total."""
    body: Body = ()
    count = lane.extent
    while count > 1:
        kept = (count + 1) // 2
        var = index.counter(lane.name, count - kept)
        lower, upper = (substitute(partial, {lane: var + start}) for start in (0, kept))
        assert isinstance(lower, Load)
        fold = _assign(lower, arithmetic.make(combiner, (lower, upper), partial.dtype))
        body, count = (*body, *ir.loop(var, LoopKind.VECTORIZED, (fold,))), kept
    return body


def _when_needed(body: Expr, part: Expr) -> Expr:
    """The condition on counters under which computing `body` computes `part`."""
    needed: dict[Expr, Expr] = {}
    for node in body.walk():
        match node:
            case _ if node is part:
                needed[node] = index.TRUE
            case Op("guard", (condition, a, b)) if not condition.reads_data and needed[a] is not needed[b]:
                needed[node] = condition & needed[a] | ~condition & needed[b]
            case _:
                needed[node] = functools.reduce(operator.or_, (needed[child] for child in node.children), index.FALSE)
    return needed[body]


def _lift_guards(term: Expr, combiner: str, stage: Stage) -> tuple[Expr, list[Expr]]:
    """Padding adds nothing to a reduction, so its guards become conditions for an iteration to run at all."""
    if term.is_traced:
        return term, []  # its actions are called for padding too
    nothing = identity(combiner, term.dtype)
    lanes = [var for var in stage.loops if stage.kind(var) is LoopKind.VECTORIZED]
    conditions: list[Expr] = []

    def lift(expr: Expr) -> Expr:
        match expr:
            case Op("guard", (condition, inside, outside)) if outside is nothing:
                parts = arithmetic.conjuncts(condition)
                conditions.extend(part for part in parts if part.variables.isdisjoint(lanes))
                by_lane = arithmetic.all_of(part for part in parts if part not in conditions)
                return arithmetic.make("guard", (by_lane, inside, outside), expr.dtype)
            case Op("mul", factors) if combiner == "add":
                return arithmetic.make("mul", [lift(factor) for factor in factors], expr.dtype)
        return expr

    return lift(term), conditions
