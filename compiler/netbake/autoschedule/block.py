"""The default loops of one block."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from netbake.autoschedule.algorithm import Goal
from netbake.autoschedule.choices import even_size, sizes_around
from netbake.autoschedule.copies import operands_to_copy, place_copy
from netbake.autoschedule.cost import STORE_LOADS, formula_cost
from netbake.autoschedule.dot import mark_dot
from netbake.autoschedule.nest import Access, Nest
from netbake.autoschedule.regroup import regroup_weights
from netbake.autoschedule.tile import Tile, choose_tile
from netbake.autoschedule.windows import down_the_columns
from netbake.schedule.state import LoopKind
from netbake.te import dtypes
from netbake.te.expr import Var
from netbake.te.quantized import narrow_factors
from netbake.te.size import lower

# Figures are from benchmarks/rules.py: how much slower another value is, with AVX-512 and with AVX2.
# In one loop body: 14 rows of 7 taps. With 48: 11% and 0%; 192 gains 4% and 0%, for twice the code to compile.
MAX_UNROLLED_STEPS = 98
MAX_TAPS = 7  # in a loop of the reduction that is unrolled. With 3: 13% and 23%
FEW_PANELS = 1 / 2  # of the level-1 cache: panels that fit there are the inner loop. With 0: 3% and 0%
CHUNK_SHARE = 1 / 2  # of the level-2 cache, for the rows that use one panel. With 4: 4% and 1%; with 1/8, no change
PREFETCH_SHARE = 1 / 4  # of the level-2 cache: smaller weights may still be there. With no prefetch: 12% and 11%
# Cache lines across a panel of a matrix-vector product. With AVX2, 4 is 5% slower from the caches and 25% from memory,
# and prefetching gains nothing.
STREAM_LINES = 2
MIN_STORED_ROWS = 3  # for a transposed store. With none: 5% and 0%; with 2: 19% on AVX2
# On two threads. Handing out a loop takes about a microsecond.
MIN_PARALLEL_WORK = 200_000  # operations. With a tenth: 72%; with ten times: 42%
TASKS_PER_THREAD = 4  # With a task for each iteration: 44%
MIN_BALANCE = 0.85  # the share of threads that a loop keeps busy. Two gain nothing by it; more would be left idle
# Threads part the rows, as in the layers around, unless the weights are this many times larger. Where two Zen 3 cores
# share no cache, that gains up to 13%.
SHARED_ROWS = 4
# When optimising for size. With 16, a keyword spotter for Cortex-M4 has 14% more code, and 41% fewer instructions.
SIZE_REGISTERS = 8


def arrange_block(nest: Nest, goal: Goal) -> None:
    """Arranges the block's free loops, and those of any block that it adds to copy an operand."""
    nest.canonicalize_loops()
    if nest.stage.block.is_update:
        _arrange_update(nest, threads_for(nest, goal))
        return
    _fuse_short_columns(nest)
    mark_dot(nest)
    tile, threads = choose_tile(nest, SIZE_REGISTERS if goal.is_size else None), threads_for(nest, goal)
    copied = operands_to_copy(nest, tile.vector_loop)
    if nest.is_reduction:
        _arrange_reduction(nest, tile, threads, goal)
    else:
        _arrange_map(nest, tile.vector_loop, threads)
    _pack_constants(nest)
    _prefetch_weights(nest)
    _alternate_panels(nest)
    transpose_store(nest)
    regroup_weights(nest)
    for name in copied:
        moving = frozenset().union(*(a.address.variables for a in nest.operands if a.tensor.name == name))
        if (copy := nest.schedule.pack(nest.block, name)) is not None:
            place_copy(nest, copy, moving)
            arrange_block(Nest(nest.schedule, nest.schedule.stage(copy).name), goal)


def _fuse_short_columns(nest: Nest) -> None:
    """The phases of a transposed convolution with few channels fill a vector only together."""
    if len(nest.operands) != 2 or nest.term is None or nest.term.dtype != "float32":
        return
    inputs, weights = sorted(nest.operands, key=lambda access: access.tensor in nest.state.function.constants)
    columns = [var for var in nest.output_loops if weights.moves_with(var) and not inputs.moves_with(var)]
    is_short = all(2 * var.extent <= nest.lanes and not var.dims for var in columns)
    if len(columns) > 1 and is_short and weights.tensor in nest.state.function.constants:
        nest.reorder(columns := by_stride(weights, columns))
        nest.fuse(columns)


def transpose_store(nest: Nest) -> None:
    """If a tile's lanes would be scattered, stores it along the unrolled loop whose results lie side by side."""
    stage = nest.stage
    strides = {var: nest.destination.stride(var) for var in stage.tile if var.extent > 1}
    if any(stage.kind(var) is LoopKind.VECTORIZED and stride != 1 for var, stride in strides.items()):
        for rows in (var for var, stride in strides.items() if stage.kind(var) is LoopKind.UNROLLED and stride == 1):
            if nest.choose("transposed store", rows.extent >= MIN_STORED_ROWS, [True, False]):
                nest.schedule.vectorize_store(nest.handles[rows])


def work_of(nest: Nest) -> int:
    steps = math.prod(var.extent for var in nest.reduction_loops) * (formula_cost(nest.term) + 1) // 2
    traffic = 2 + STORE_LOADS  # two operands and the result
    return math.prod(var.extent for var in nest.output_loops) * (steps + formula_cost(nest.result) + traffic)


def threads_for(nest: Nest, goal: Goal) -> int:
    if nest.stage.attach_point is not None or nest.state.attached_stages(nest.stage):
        return 1
    return nest.choose("threads", 1 if work_of(nest) < MIN_PARALLEL_WORK else goal.threads, [1, goal.threads])


def by_stride(access: Access, loops: Sequence[Var]) -> list[Var]:
    """The order in which loops walk through a tensor's memory from start to end."""
    return sorted(loops, key=lambda var: -math.inf if (step := access.stride(var)) is None else -abs(step))


def _arrange_map(nest: Nest, vector: Var | None, threads: int) -> None:
    outer, inner = by_stride(nest.destination, [var for var in nest.loops if var is not vector]), []
    if vector is not None:
        lanes = nest.lanes
        vectors, lane = nest.split_by_choice(vector, "lanes", lanes, [2 * lanes, 4 * lanes, max(lanes // 2, 1)])
        outer, inner = _tile_for_cache_lines(nest, [var for var in [*outer, vectors] if var.extent > 1], lane), [lane]
    _finish(nest, outer, inner, threads)
    if inner:
        nest.vectorize(inner[0])


def _arrange_update(nest: Nest, threads: int) -> None:
    """The writes keep their order. Where they move whole rows, those are vectors."""
    stage, inner = nest.stage, []
    rows = (var for var in nest.loops if var not in stage.colliding and nest.destination.stride(var) == 1)
    lanes = nest.core.lanes(dtypes.size_of(stage.block.output.dtype))  # indices stay scalars, however wide
    if (vector := next(rows, None)) is not None and lanes > 1:
        inner.append(nest.split(vector, lanes)[1])
    values = [stage.values[axis] for axis in stage.block.axes]
    outer = list(dict.fromkeys(var for at in values for var in nest.loops if var in at.variables and var not in inner))
    _finish(nest, outer, inner, threads)
    if inner:
        nest.vectorize(inner[0])


def _tile_for_cache_lines(nest: Nest, loops: list[Var], lane: Var) -> list[Var]:
    """A gather uses one element of each cache line, so the loop that reads the others goes innermost. That gains 5%."""
    gathered = [access for access in nest.sources if not access.can_pack and access.stride(lane) not in (0, 1)]
    along = next((var for var in loops if any(access.stride(var) == 1 for access in gathered)), None)
    if along is None or along is loops[-1] or nest.core.caches is None:
        return loops
    lines, line = nest.split(along, nest.core.caches.line_bytes // nest.element_bytes)
    return [*(lines if var is along else var for var in loops), line]


def _arrange_reduction(nest: Nest, tile: Tile, threads: int, goal: Goal) -> None:
    unrolled, lanes = [], []
    if tile.unroll_loop is not None:
        unrolled.append(nest.split(tile.unroll_loop, tile.rows)[1])
    if tile.vector_loop is not None:
        lanes.append(nest.split(tile.vector_loop, tile.vectors * nest.lanes)[1])
        if lanes[0] not in nest.stage.reducing:
            vectors, lanes[0] = nest.split(lanes[0], nest.lanes * _registers_per_store(nest, tile))
            unrolled.append(vectors)

    operands = nest.operands
    streamed = next((access for access in operands if not access.can_pack), nest.destination)
    steps = by_stride(streamed, [var for var in nest.reduction_loops if var not in lanes])
    outer = _order_outer(nest, [var for var in nest.output_loops if var not in unrolled + lanes], lanes, threads)
    if steps and outer:
        outer, steps = _block_reduction(nest, outer, steps)
    steps, repeated = (steps, []) if goal.is_size else _unroll_steps(nest, steps, tile, unrolled + lanes)
    is_wide = tile.vectors > 1 and lanes[0] not in nest.stage.reducing
    if is_wide and (width := _panel_vectors(nest, unrolled[-1], lanes[0])) < unrolled[-1].extent:
        panels, *within = nest.split(unrolled[-1], width) if width > 1 else unrolled[-1:]
        nest.reorder([*outer, panels, *steps, *unrolled[:-1], *within, *lanes])
        _pack_constants(nest)
        unrolled[-1:] = [panels, *within]
    _finish(nest, outer, [*steps, *(unrolled[::-1] if tile.holds_rows else unrolled), *lanes], threads)
    nest.unroll(*repeated, *unrolled)
    for lane in lanes:
        nest.vectorize(lane)


def _panel_vectors(nest: Nest, vectors: Var, lane: Var) -> int:
    """How many of a tile's `vectors` of weights are stored side by side."""
    weight = next((access for access in nest.operands if access.can_pack and access.moves_with(lane)), None)
    if weight and nest.group == 1 and nest.core.caches and all(map(weight.moves_with, nest.output_loops)):
        # A matrix-vector product reads each weight once, and a core draws more from several places than from one.
        vector_bytes = lane.extent * dtypes.size_of(weight.tensor.dtype)
        widths = [max(STREAM_LINES * nest.core.caches.line_bytes // vector_bytes, 1), vectors.extent, 4, 2, 1]
        widths = [width for width in widths if vectors.extent % width == 0]
        return nest.choose("panel vectors", widths[0], widths)
    # Panels one vector wide cost 2% here, but also suit the narrower targets that may share them.
    return 1 if nest.core.loads_lines and nest.choose("narrow panels", True, [False]) else vectors.extent


def _registers_per_store(nest: Nest, tile: Tile) -> int:
    """Without AVX-512, results are narrowed to bytes by instructions that take two registers."""
    is_narrowed = nest.stage.block.output.dtype in dtypes.BYTES and nest.element_bytes == 4 and not nest.core.has_masks
    return math.gcd(tile.vectors, 4) if is_narrowed and nest.lanes > 1 and nest.core.caches else 1


def _block_reduction(nest: Nest, outer: list[Var], steps: list[Var]) -> tuple[list[Var], list[Var]]:
    """A long reduction may run in parts, each on many tiles. Operands then stay in cache, but accumulators spill."""
    longest = max(steps, key=lambda var: var.extent)
    sizes = [even_size(longest.extent, most) for most in (128, 256, 64, 512)]
    if (size := nest.choose("depth", longest.extent, sizes)) == longest.extent:
        return outer, steps
    parts, part = nest.split(longest, size)
    return [*outer[:-1], parts, outer[-1]], [part if var is longest else var for var in steps]


def _unroll_steps(nest: Nest, steps: list[Var], tile: Tile, tile_loops: list[Var]) -> tuple[list[Var], list[Var]]:
    """The loops of the reduction, and those of them to unroll."""
    copies = [tile.rows * tile.vectors * math.prod(var.extent for var in steps[n:]) for n in range(len(steps) + 1)]
    fitting = [n for n, count in enumerate(copies[:-1]) if count <= MAX_UNROLLED_STEPS]
    # Unrolling a tap across a border triples the code. In depthwise layers, which are many, it spills, and gains 8%
    # at most.
    is_depthwise = all(not access.address.variables.isdisjoint(tile_loops[-1:]) for access in nest.operands)
    borders = [at.variables for at in nest.non_address_indices if is_depthwise and at.variables.isdisjoint(tile_loops)]
    # Unrolled taps of a window read the same pixels, which LLVM then keeps in registers. If the tile leaves none free,
    # it spills accumulators for them, which loses 25% to 33%.
    is_full = tile.rows * (tile.vectors + 1) + tile.vectors + 2 * (not nest.core.has_fma) >= nest.core.registers
    scalars = [access for access in nest.operands if is_full and access.address.variables.isdisjoint(tile_loops[-1:])]
    windows = [at.variables for access in scalars for at in access.indices if not at.variables.isdisjoint(tile_loops)]
    taps = [var for var in steps if var.extent <= MAX_TAPS and not var.dims]
    plain = [var for var in taps if not any(var in rolled for rolled in borders + windows)]
    first = min((n for n in fitting if all(var in plain for var in steps[n:])), default=len(steps))
    others = [len(steps) - n for n, count in enumerate(copies) if count <= 4 * MAX_UNROLLED_STEPS]
    first = len(steps) - nest.choose("unrolled loops", len(steps) - first, others)
    room = min(2 * MAX_UNROLLED_STEPS // copies[first], steps[first - 1].extent // 2) if first else 1
    counts = [n for n in (2, 4, 8) if n <= room]
    pick = math.gcd(_steps_at_a_time(nest, tile), steps[-1].extent) if 0 < first == len(steps) else 1
    if (count := nest.choose("unrolled steps", pick if pick in counts else 1, [1, *counts])) > 1:
        steps = [*steps[: first - 1], *nest.split(steps[first - 1], count), *steps[first:]]
    return steps, steps[first:]


def _steps_at_a_time(nest: Nest, tile: Tile) -> int:
    """On a small core, a tile of one row has the registers for twice as many, which spares another 8%."""
    if nest.term is None or narrow_factors(nest.term) is None:
        return 1
    return nest.core.integer_steps * (2 if nest.core.caches is None and tile.rows == 1 else 1)


def _order_outer(nest: Nest, loops: list[Var], lanes: list[Var], threads: int) -> list[Var]:
    """In a product, each panel of one operand is used by as many rows of the other as stay in the level-2 cache."""
    destination, loops = nest.destination, by_stride(nest.destination, loops)
    wide = [access for access in nest.operands if lanes and access.moves_with(lanes[0])]
    narrow = [access for access in nest.operands if access not in wide]
    if wide and not narrow and (downwards := down_the_columns(nest, loops)):
        return downwards
    if not wide or not narrow:
        innermost = [nest.choose_loop("innermost", loops[-1], reversed(loops))] if loops else []
        return [*(var for var in loops if var not in innermost), *innermost]
    rows = [var for var in loops if not any(access.moves_with(var) for access in wide)]
    panels = [var for var in loops if var not in rows and not any(access.moves_with(var) for access in narrow)]
    batch = [var for var in loops if var not in rows + panels]
    inside = [var for var in nest.loops if var not in batch]
    panel_bytes = sum(access.bytes_over(inside) for access in wide)
    if not rows or not panels or (caches := nest.core.caches) is None:
        return [*batch, *rows, *panels]

    def row_bytes(fixed: Sequence[Var]) -> int:
        moving = [var for var in inside if var not in fixed]
        return sum(access.bytes_over(moving) for access in [*narrow, destination])

    budget = int(caches.level2_bytes * CHUNK_SHARE)
    are_few = panel_bytes <= caches.level1_bytes * FEW_PANELS
    shares_rows = threads > 1 and not rows[0].dims and _balance(rows[0].extent, threads) > MIN_BALANCE
    are_many = panel_bytes >= row_bytes([]) * (SHARED_ROWS if shares_rows else 1)
    pick = "rows" if are_few else "panels" if are_many else "chunks"
    if (order := nest.choose("outermost", pick, ["rows", "panels", "chunks"])) != "chunks":
        return [*batch, *rows, *panels] if order == "rows" else [*batch, *panels, *rows]
    depth = next((n for n in range(len(rows)) if row_bytes(rows[: n + 1]) <= budget), len(rows) - 1)
    size = even_size(rows[depth].extent, budget // row_bytes(rows[: depth + 1]), threads)
    chunks, chunk = nest.split_by_choice(rows[depth], "chunk", size, sizes_around(rows[depth].extent, size))
    return [*batch, *rows[:depth], chunks, *panels, chunk, *rows[depth + 1 :]]


def _finish(nest: Nest, outer: list[Var], inner: list[Var], threads: int) -> None:
    """Puts the loops in order, with the outermost one that divides well among the threads first."""
    outer = [var for var in outer if var.extent > 1]
    # Inside a colliding loop, threads would share cache lines.
    apart = itertools.takewhile(lambda var: var not in nest.stage.colliding, outer)
    shareable = [var for var in apart if var not in nest.stage.reducing]
    if threads == 1 or not shareable:
        nest.reorder([*outer, *inner])
        return
    # A ranged loop may have just one turn, so it is shared only if the fixed ones have too little work without it.
    least_work = work_of(nest) * math.prod(max(lower(var.size), 1) / var.extent for var in nest.loops)
    by_preference = sorted(shareable, key=lambda var: bool(var.dims) == (least_work >= MIN_PARALLEL_WORK))
    balanced = (var for var in by_preference if _balance(var.extent, threads) > MIN_BALANCE)
    shared = nest.choose_loop("parallel", next(balanced, max(shareable, key=lambda var: var.extent)), shareable)
    rest = [var for var in outer if var is not shared]
    if shared.extent >= 4 * TASKS_PER_THREAD * threads:
        most = shared.extent * MIN_PARALLEL_WORK // work_of(nest) if shared.dims else shared.extent
        size = even_size(shared.extent, most, TASKS_PER_THREAD * threads)
        shared, part = nest.split_by_choice(shared, "task", size, sizes_around(shared.extent, size))
        rest.insert(0, part)
    nest.reorder([shared, *rest, *inner])
    nest.schedule.parallel(nest.handles[shared])


def _balance(tasks: int, threads: int) -> float:
    return tasks / (math.ceil(tasks / threads) * threads)


def _pack_constants(nest: Nest) -> None:
    accesses = [*nest.operands, *(access for access in nest.sources if access.tensor.ndim > 1)]
    for name in dict.fromkeys(access.tensor.name for access in accesses if access.can_pack):
        nest.schedule.pack(nest.block, name)


def _prefetch_weights(nest: Nest) -> None:
    """Weights come from memory. While many rows use one panel, there is time to fetch the next."""
    if (caches := nest.core.caches) is None:
        return
    outer = [var for var in nest.output_loops if not nest.stage.kind(var).is_in_registers]
    for access in nest.operands:
        is_large = access.tensor.nbytes > caches.level2_bytes * PREFETCH_SHARE
        panels = [var for var in outer if access.moves_with(var)]
        has_time = access.tensor in nest.state.function.constants and panels and panels[-1] is not outer[-1]
        if has_time and nest.choose(f"prefetch {access.tensor.name}", is_large, [True, False]):
            nest.schedule.prefetch(nest.handles[panels[-1]], access.tensor.name)


def _alternate_panels(nest: Nest) -> None:
    """Each step of a recurrence reads all its weights. A cache keeps the last, so the next step starts there.

    On Zen 3 that gains 5% to 11% where they are one and a half or two times the size of a cache, and else nothing.
    """
    stage, caches, constants = nest.stage, nest.core.caches, nest.state.function.constants
    if stage.block.step is None or caches is None or stage.prefetches:
        return
    large = [x for x in nest.operands if x.tensor in constants and x.tensor.nbytes > caches.level1_bytes]
    outer = [var for var in nest.output_loops if var not in stage.reduction_nest and var not in stage.kinds]
    if not outer or not any(access.moves_with(outer[0]) for access in large):
        return
    # Lowering could not peel a tail off a loop that has it at either end.
    is_whole = not outer[0].dims and not any(outer[0] in at.variables for at in nest.non_address_indices)
    if is_whole and nest.choose("alternate", True, [False]):
        nest.schedule.alternate(nest.handles[outer[0]])
