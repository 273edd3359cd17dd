"""Times contenders in turns, so that a noisy machine slows them all alike."""

from __future__ import annotations

import platform
import re
import statistics
import time
import timeit
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

import netbake
from netbake import te
from netbake.target import current_core

TURN_SECONDS = 0.1


def median_seconds(runs: Mapping[str, Callable[[], object]], rounds: int, rest: float = 0) -> dict[str, float]:
    """The median time of a call. Each turn starts with a call that is not timed, which warms the caches.

    `rest` is a pause before each turn, for the threads of the last contender to stop spinning.
    """
    samples: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            time.sleep(rest)
            run()
            before = time.perf_counter()
            deadline = before + TURN_SECONDS
            while before < deadline:
                run()
                after = time.perf_counter()
                samples[name].append(after - before)
                before = after
    return {name: statistics.median(times) for name, times in samples.items()}


def peak_flops() -> float:
    """What one core reaches on twelve vectors of multiply-adds, with operands in the level-1 cache."""
    with netbake.Target("native"):
        lanes, rows, depth, repeats = current_core().lanes(4), 6, 64, 20_000
        a, b = te.placeholder((depth, rows), name="a"), te.placeholder((depth, 2, lanes), name="b")
        again, k = te.reduce_axis(repeats), te.reduce_axis(depth)
        c = te.compute((rows, 2, lanes), lambda i, v, lane: te.sum(a[k, i] * b[k, v, lane], [again, k]), name="c")
        function = in_registers([a, b, c])
    arrays = [np.ones(tensor.shape, np.float32) for tensor in (a, b, c)]
    return 2 * c.size * depth * repeats / min(timeit.repeat(lambda: function(*arrays), number=1, repeat=300))


def in_registers(tensors: Sequence[te.Tensor]) -> Callable[..., object]:
    """Builds the last tensor, a sum of rows by vectors by lanes, with all of its totals in registers."""
    schedule = netbake.Schedule(te.create_function(tensors))
    row, vector, lane, *steps = schedule.get_loops(schedule.get_block(tensors[-1].name))
    schedule.reorder(*steps, row, vector, lane)
    schedule.unroll(row)
    schedule.unroll(vector)
    schedule.vectorize(lane)
    return netbake.build(schedule)


def processor() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    target = netbake.Target("native")
    return f"{name[1] if name else platform.processor()} ({target.cpu}, {target.keys[0]})"
