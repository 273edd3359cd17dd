"""The default schedule of a whole kernel."""

from __future__ import annotations

import functools
import math

from netbake.autoschedule import strassen, winograd, winograd_1d
from netbake.autoschedule.algorithm import Algorithm, Goal
from netbake.autoschedule.block import MIN_PARALLEL_WORK, arrange_block, by_stride, work_of
from netbake.autoschedule.blocked import in_blocks
from netbake.autoschedule.choices import even_size
from netbake.autoschedule.integer import fold_zero_points
from netbake.autoschedule.integer_rule import integer_schedule
from netbake.autoschedule.nest import Nest
from netbake.autoschedule.nibbles import pack_nibbles
from netbake.autoschedule.padding import inline_padding, is_padding
from netbake.autoschedule.strips import in_strips
from netbake.autoschedule.tile import ranked_tiles
from netbake.autoschedule.traced import traced_schedule
from netbake.autoschedule.transformed import Offer, direct_cycles, float_factors
from netbake.schedule.schedule import Schedule
from netbake.target import current_core, generic_func
from netbake.target.cores import USUAL_CACHES
from netbake.te import Function
from netbake.te.analysis import contraction_of, is_common_outer_loop
from netbake.te.expr import Var

# For an algorithm with larger weights. On Zen 3, Strassen's gains nothing where it is estimated to gain 4%.
MIN_GAIN = 1.04
# Of parameters, that are worth a cycle. With AVX2 this keeps 35 MB out of ResNet-50, whose last layers gain little.
BYTES_PER_CYCLE = 32
# Figures are from benchmarks/rules.py.
# The rows of a chain go in multiples of this, which most register tiles divide. That gains 2%.
ROWS_OF_A_PRODUCT = 24
# Of the level-1 cache, for what a chain holds at a time. Eight times more loses 3% with products and AVX-512. Without
# products, four times more gains nothing, and takes more scratch.
PRODUCT_SHARE, CHAIN_SHARE = 1, 1 / 4


def choose_algorithm(function: Function, goal: Goal) -> Algorithm:
    if any(block.is_traced for block in function.blocks):
        return Algorithm("traced", function, traced_schedule)
    if (strips := in_strips(function, goal)) is not None:
        return strips
    if (quantized := _integer_algorithm(function) or in_blocks(function)) is not None:
        return quantized
    if not (offers := _offers(function, goal)):
        return _direct(function)
    best, *others = ((offer.cycles() + offer.weight_bytes / BYTES_PER_CYCLE, offer) for offer in offers)
    for other in others:
        best = other if other[0] * MIN_GAIN < best[0] else best
    return best[1].algorithm()


@generic_func
def search_space(function: Function, goal: Goal) -> list[Algorithm]:
    """The algorithms that a tuner tries. It varies the decisions of whatever sampling instructions their rules call."""
    if any(block.is_traced for block in function.blocks):
        return []
    if (strips := in_strips(function, goal)) is not None:
        return [] if goal.is_size else [strips]
    if (quantized := _integer_algorithm(function) or in_blocks(function)) is not None:
        return [quantized, _direct(function)]
    return [offer.algorithm() for offer in _offers(function, goal)] or [_direct(function)]


@generic_func
def default_schedule(schedule: Schedule, goal: Goal) -> None:
    function = schedule.function
    inline_padding(schedule, function.blocks)
    *names, last_name = [stage.name for stage in schedule.state.stages]
    last = Nest(schedule, last_name)
    is_chain = bool(names) and len(schedule.function.outputs) == 1 and last.stage.block.step is None
    if is_chain and not any(block.is_update for block in function.blocks):
        _tile_and_fuse(last, names, goal)
    arrange_block(last, goal)
    for name in reversed(names):
        arrange_block(Nest(schedule, name), goal)


_OWN_RULE = default_schedule.default


def _direct(function: Function) -> Algorithm:
    return Algorithm("direct", pack_nibbles(function), default_schedule)


def _offers(function: Function, goal: Goal) -> list[Offer]:
    """The direct algorithm, and then those that multiply less but have ever larger weights, if there are any."""
    if goal.is_size or (goal.has_state and function.dims) or (factors := float_factors(function)) is None:
        return []
    # With little memory, only the largest saving is worth its room. A user's own rule expects to get the others.
    if goal.is_frugal or current_core().caches is None or default_schedule.resolve().function is not _OWN_RULE:
        others = winograd.offers(function, *factors, is_frugal=True)
    else:
        others = [offer for kind in (strassen, winograd_1d, winograd) for offer in kind.offers(function, *factors)]
    cycles = functools.partial(direct_cycles, function.blocks[-1], function.constants)
    others.sort(key=lambda offer: offer.weight_bytes)
    return others and [Offer(cycles, factors[1].tensor.nbytes, lambda: _direct(function)), *others]


def _integer_algorithm(function: Function) -> Algorithm | None:
    if (folded := fold_zero_points(function)) is None:
        return None
    is_alone = all(is_padding(function, block) for block in function.blocks[:-1])
    return Algorithm("integer", folded, integer_schedule if is_alone else default_schedule)


def _tile_and_fuse(last: Nest, names: list[str], goal: Goal) -> None:
    """Runs the whole chain on a few rows at a time, so that what one block writes is still in cache for the next."""
    schedule, stages = last.schedule, last.state.stages
    held = sum(stage.block.output.nbytes for stage in stages[:-1])
    work = sum(work_of(Nest(schedule, stage.name)) for stage in stages)
    threads = goal.threads if work >= MIN_PARALLEL_WORK else 1
    has_products = any(contraction_of(stage.block) for stage in stages)
    level1 = (last.core.caches or USUAL_CACHES).level1_bytes  # with no cache, the same pieces still save scratch
    budget = int(level1 * (PRODUCT_SHARE if has_products else CHAIN_SHARE))
    others = [int(budget * scale) for scale in (0.5, 2, 0.25, 4, 0.0625, 16)]
    budget = last.choose("bytes held", budget, [size for size in others if size < 2 * held])
    if held <= budget and threads == 1:
        return
    last.split_quotients()
    blocks, vector = [stage.block for stage in stages], ranked_tiles(last)[0].vector_loop
    loops = [var for var in last.output_loops if var is not vector]
    shared = [var for var in loops if is_common_outer_loop(blocks, last.stage.values, var)]
    # Loops that move every operand come first: no other iteration reads what they do.
    shared = sorted(by_stride(last.destination, shared), key=lambda v: not all(a.moves_with(v) for a in last.operands))
    outer: list[Var] = []
    for var in shared:
        if held <= budget and math.prod(loop.extent for loop in outer) >= threads:
            break
        held //= var.extent
        is_row = has_products and not all(access.moves_with(var) for access in last.operands)
        unit = ROWS_OF_A_PRODUCT if is_row else 1
        most = max(budget // max(held, 1) // unit, 1)
        size = unit * even_size(-(-var.extent // unit), most, 1 if outer else threads)
        outer.append(last.split(var, size)[0] if size > 1 else var)
        held *= size
    if not outer:
        return
    if threads > 1 and len(outer) > 1 and outer[1].dims and not outer[0].dims and outer[0].extent % threads:
        # Neither suits every run: the fixed loop divides badly, and the ranged one may have just one turn.
        pair = [outer[1], outer[0]]
        last.reorder([*pair, *(var for var in last.loops if var not in pair)])
        outer[:2] = [last.fuse(pair)]
    last.reorder([*outer, *(var for var in last.loops if var not in outer)])
    if threads > 1:
        schedule.parallel(last.handles[outer[0]])
    for name in reversed(names):
        schedule.compute_at(schedule.get_block(name), last.handles[outer[-1]])
