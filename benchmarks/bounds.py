"""The least time that a kernel could take: its arithmetic at the core's peak, or its bytes at their bandwidth."""

from __future__ import annotations

import collections
import math
import random
import statistics
import timeit
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

import netbake
from benchmarks.timing import in_registers
from netbake import te
from netbake.autoschedule.cost import formula_cost
from netbake.run.library import aligned_bytes
from netbake.target import current_core
from netbake.te import Expr, Function, Tensor
from netbake.te.arithmetic import const
from netbake.te.expr import Const, Lookup, Op, Reduce
from netbake.te.rewrite import substitute
from netbake.te.tensor import Block

_SAMPLES = 200  # of a sum's terms, which gives the share of zeros to about 3%
_TIMINGS = 20
_READ_BYTES = 32 << 20  # in one timing, at the least


class Level(NamedTuple):
    name: str
    capacity: float  # in bytes
    bandwidth: float  # in bytes a second


class Bound(NamedTuple):
    seconds: float
    cause: str  # "arithmetic", or the level whose bytes take the longest


@dataclass(frozen=True)
class Machine:
    peak: float  # in FLOP/s
    levels: Sequence[Level]  # the smallest first. The last holds everything

    def level_for(self, size: int) -> Level:
        return next(level for level in self.levels if size <= level.capacity)

    def bound(self, function: Function, params_bytes: int) -> Bound:
        """Between two runs the whole model's parameters pass through the caches, so their size says where they are."""
        weights, others = bytes_moved(function)
        by_level: dict[str, float] = collections.defaultdict(float)
        for size, level in ((weights, self.level_for(params_bytes)), (others, self.level_for(others))):
            by_level[level.name] += size / level.bandwidth
        memory = Bound(sum(by_level.values()), max(by_level, key=by_level.__getitem__))
        return max(Bound(flops(function) / self.peak, "arithmetic"), memory)


def flops(function: Function) -> float:
    """Of the algorithm that the function holds. An exp or the like counts for the steps of its approximation."""
    return sum(map(_block_flops, function.blocks))


def _block_flops(block: Block) -> float:
    each: float = formula_cost(block.body)
    if (reduction := block.reduction) is not None:
        each += math.prod(axis.extent for axis in reduction.axes) * _mean_step(reduction) - formula_cost(
            reduction.value
        )
    return each * math.prod(var.extent for var in {*block.axes, block.step} if var is not None)


def _mean_step(reduction: Reduce) -> float:
    """Terms on the padding, or on the zeros of a transform's matrix, are never computed. Sampling finds how many."""
    terms = [term := reduction.value]
    if any(isinstance(node, Lookup) or node.is_choice for node in term.walk()):
        rng, counters = random.Random(0), sorted(term.variables, key=lambda var: var.sort_key)
        places = ({var: const(rng.randrange(var.extent), var.dtype) for var in counters} for _ in range(_SAMPLES))
        terms = [substitute(term, place) for place in places]
    return statistics.fmean(0 if _is_skipped(term) else formula_cost(term) + 1 for term in terms)


def _is_skipped(term: Expr) -> bool:
    match term:
        case Op("mul", factors):
            return any(isinstance(factor, Const) and factor.value == 0 for factor in factors)
    return isinstance(term, Const)


def bytes_moved(function: Function) -> tuple[int, int]:
    """Of its weights, and of its other arguments. Each element counts once, and of a table just the rows looked up."""
    elements: dict[Tensor, int] = collections.defaultdict(int)
    for block in function.blocks:
        elements[block.output] += block.output.size
        for load in block.body.loads:
            elements[load.tensor] += math.prod(var.extent for var in load.variables)
    sizes = {x: x.nbytes * min(elements[x], x.size) // max(x.size, 1) for x in function.tensors}
    weights = sum(size for tensor, size in sizes.items() if tensor in function.constants)
    return weights, sum(sizes.values()) - weights


def measure_machine(peak: float, threads: int) -> Machine:
    """One core is measured. Each other thread is taken to add as much again, and caches of its own but for the last."""
    *private, shared = sizes = _cache_sizes()
    # At a quarter of its size, a cache holds the data even if other programs use it too.
    bandwidths = [read_bandwidth(size // 4) for size in sizes]
    capacities = [*(size * threads for size in private), shared]
    levels = [Level(f"L{n}", *pair) for n, pair in enumerate(zip(capacities, bandwidths, strict=True), 1)]
    levels.append(Level("memory", math.inf, read_bandwidth(4 * shared)))
    return Machine(peak * threads, [level._replace(bandwidth=level.bandwidth * threads) for level in levels])


def _cache_sizes() -> list[int]:
    """As Linux gives them, or else as the machine table does."""
    folders = sorted(Path("/sys/devices/system/cpu/cpu0/cache").glob("index*"))
    data = [folder for folder in folders if (folder / "type").read_text().strip() != "Instruction"]
    caches = netbake.Target("native").core.caches
    assert caches is not None
    known = [caches.level1_bytes, caches.level2_bytes, caches.level3_bytes]
    return [int((folder / "size").read_text().strip().removesuffix("K")) << 10 for folder in data] or known


def read_bandwidth(size: int) -> float:
    """The bytes a second at which one core sums an array of that size, again and again, from four places at once."""
    with netbake.Target("native"):
        lanes, repeats = current_core().lanes(4), max(_READ_BYTES // size, 1)
        x = te.placeholder((4, size // (32 * lanes), 2, lanes), name="x")
        again, k = te.reduce_axis(repeats), te.reduce_axis(x.shape[1])
        y = te.compute((4, 2, lanes), lambda place, v, lane: te.sum(x[place, k, v, lane], [again, k]), name="y")
        function = in_registers([x, y])
    data, sums = aligned_bytes(x.nbytes).view(np.float32).reshape(x.shape), np.empty(y.shape, np.float32)
    data.fill(1)  # untouched pages would all be the same page of zeros
    return x.nbytes * repeats / min(timeit.repeat(lambda: function(data, sums), number=1, repeat=_TIMINGS))
