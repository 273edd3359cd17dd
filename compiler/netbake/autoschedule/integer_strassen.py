"""Strassen's algorithm for products of bytes.

Sums of two bytes fit int16, so it is exact, and free where bytes are widened anyway. As in integer_winograd.py, the
weights are transformed as it runs, a panel at a time.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from netbake import te
from netbake.autoschedule import cost
from netbake.autoschedule.algorithm import Goal
from netbake.autoschedule.block import arrange_block
from netbake.autoschedule.choices import choose
from netbake.autoschedule.nest import Nest
from netbake.autoschedule.strassen import PRODUCTS, Product, arrange_signal, match_product, multiply, split_rows
from netbake.autoschedule.transformed import byte_factors, inline_copies, replace_sum, weight_vectors
from netbake.errors import NetbakeError
from netbake.schedule.instruction import BlockHandle, register_instruction
from netbake.schedule.schedule import Schedule
from netbake.schedule.state import Stage
from netbake.target import current_core
from netbake.te import Expr
from netbake.te.expr import Load

# Fitted to 25 layers of ResNet-50, MobileNetV2 and MiniLM on Zen 3, where those that it takes gain 3% to 8%.
TRANSFORM_COST = 1  # in multiply-adds, for each vector that is transformed
MAX_CHUNK = 100  # pairs of rows. Each chunk transforms the weights again: with half as many, that loses up to 8%


def _match(stage: Stage) -> Product | None:
    if (factors := byte_factors(stage)) is None or stage.block.reduction is None:
        return None
    signal, weight = factors
    reducing, last = stage.block.reduction.axes, signal.loads[-1].indices
    depths = [at for at in last if at in reducing and at in weight.indices]
    if not depths:
        return None
    product = match_product(
        stage.block, signal, weight, max((x for x in reducing if x in depths), key=lambda x: x.extent)
    )
    # Weights may be packed in fours, and each half must start with a whole group.
    is_whole = product and len(product.columns) == 1 and product.width % 2 == 0 and product.depth.extent % 8 == 0
    return product if is_whole else None


@register_instruction("strassen")
def strassen(schedule: Schedule, block: BlockHandle, *, group: int) -> list[Stage]:
    """Gives the blocks that it puts before the product: the sums of the signal and of the weights, and the products."""
    stage = schedule.stage(block)
    if (product := _match(stage)) is None or group not in (1, 2):
        raise NetbakeError(f'Strassen\'s algorithm cannot compute "{stage.name}"')
    window, deep = [tap.extent for tap in product.taps], product.depth.extent // 2

    def right(p: Expr, *at: Expr) -> Expr:
        *tap, k, o, member = at
        return product.weight_sum(p, tap, k * group + member, o, "int16")

    def term(left: Expr, p: Expr, taps: Sequence[Expr], k: Expr, o: Expr) -> Expr:
        return left.astype("int32") * rights[p, *taps, k // group, o, k % group].astype("int32")

    rights = te.compute((PRODUCTS, *window, deep // group, product.half_width, group), right, name="weight_sums")
    total, (lefts, products) = multiply(product, "int16", term)
    return replace_sum(schedule.state, stage, total, [lefts, rights, products])


def applies(schedule: Schedule) -> bool:
    """Whether the function ends in a product that is quicker this way."""
    last = schedule.state.stages[-1]
    if (product := _match(last)) is None:
        return False
    return choose(schedule, f"{last.name}.strassen", _saving(product) > 0, [True, False])


def _saving(product: Product) -> float:
    """In cycles."""
    core, pairs = current_core(), product.pairs
    assert core.best_dot is not None
    if core.best_dot.operands != ("int16", "int16"):
        return 0
    rows, steps = product.height, product.steps / core.best_dot.group
    whole, half = (math.ceil(product.width / parts / core.lanes(4)) for parts in (1, 2))
    direct = 2 * steps * min(cost.product_cycles(rows, whole).values())
    products = PRODUCTS * steps * min(cost.product_cycles(pairs, half).values())
    chunks = math.ceil(pairs / MAX_CHUNK)
    vectors = pairs * (product.steps / core.lanes(2) + half) + chunks * steps * half
    return direct - products - cost.map_cycles(PRODUCTS * vectors, TRANSFORM_COST)


def arrange(schedule: Schedule, goal: Goal, group: int) -> None:
    """A chunk of rows is transformed once. Then each panel of weights is, and is multiplied by all of the chunk."""
    result = schedule.state.stages[-1]
    product = _match(result)
    assert product is not None
    added = schedule.apply(strassen, schedule.get_block(result.name), group=group)
    lefts, rights, products = (schedule.stage(block).name for block in added)
    inline_copies(schedule, lefts)

    last = Nest(schedule, result.name)
    chunks, pair, parity, columns, p = split_rows(last, product, goal, MAX_CHUNK)
    (half, column), lanes = last.split(columns, product.run), last.core.lanes(4)
    panels, lane = last.split_by_choice(column, "panel", 2 * lanes, [4 * lanes, lanes])
    last.reorder([chunks, panels, pair, parity, half, p, lane])
    last.unroll(parity, half, p)
    last.vectorize(lane)
    if goal.threads > 1:
        schedule.parallel(last.handles[chunks if chunks.extent > 1 else panels])

    schedule.compute_at(schedule.get_block(products), last.handles[panels])
    arrange_signal(last, lefts, chunks, goal)
    _arrange_products(Nest(schedule, products), rights, goal)
    _arrange_weights(Nest(schedule, rights), product.weight)


def _arrange_products(nest: Nest, weights: str, goal: Goal) -> None:
    """Each of the seven makes its own weights, which then stay in the level-1 cache. That gains up to 5%."""
    pair, p, *others = nest.stage.loops
    nest.reorder([p, pair, *others])
    nest.unroll(p)
    nest.schedule.compute_at(nest.schedule.get_block(weights), nest.handles[p])
    arrange_block(nest, goal)


def _arrange_weights(nest: Nest, weight: Load) -> None:
    _, *taps, k, output, member, quarter = nest.stage.loops
    outer, inner = weight_vectors(nest, k, output, member)
    if any(access.can_pack for access in nest.operands):
        nest.reorder([quarter, *taps, *outer, *inner])  # a product reads only one or two of the quarters
        nest.schedule.pack(nest.block, weight.tensor.name)
    nest.reorder([*taps, *outer, quarter, *inner])
    nest.unroll(quarter)
    nest.vectorize(nest.fuse(inner))
