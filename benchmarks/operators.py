"""Times each family of operators at one and ten times its size: python -m benchmarks.operators"""

from __future__ import annotations

import fnmatch
import os
import sys
import tempfile
import time
import timeit
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

import numpy as np
import onnx
import typer

import netbake
from benchmarks import contenders
from benchmarks.families import FAMILIES, SIZES, Case
from benchmarks.suite import Subject
from benchmarks.timing import median_seconds, processor

MAX_SLOWDOWN = 2
# Only the smaller size fits a core's own caches, which alone makes a plain sum take 47 times as long at the larger. So
# growth is judged on runs that start with those caches full of other data.
EVICTING_BYTES = 16 << 20
# For noise, and for scratch that stays in a cache. Time that goes as n^1.5 grows by 3.2 times more than n.
GROWTH_ALLOWANCE = 1.5


class Figures(NamedTuple):
    work: float
    ours: float  # this and the others are seconds
    theirs: float
    cold: float
    build: float


def main(
    patterns: Annotated[list[str] | None, typer.Argument(help="Names of families, or globs such as 'top_k*'.")] = None,
    rounds: Annotated[int, typer.Option(help="Turns that each contender gets.")] = 5,
) -> None:
    for pattern in patterns or ():
        if not fnmatch.filter(FAMILIES, pattern):
            sys.exit(f'no family matches "{pattern}". Choose from: {", ".join(FAMILIES)}')
    names = [name for name in FAMILIES if any(fnmatch.fnmatch(name, pattern) for pattern in patterns or ["*"])]
    print(f"{processor()}, one thread. Pairs are for the sizes {SIZES[0]:,} and {SIZES[1]:,}.\n")
    print(
        "| Family | Run, µs | Over ONNX Runtime | Build, s | Growth of work, cold run, build | Faults |\n"
        + "|---" * 6
        + "|"
    )
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        os.environ["NETBAKE_CACHE"] = folder  # an empty one, so that builds take their whole time
        measure(FAMILIES["add"](1), Path(folder), 1)  # loads the compiler, and builds the runtime
        for name in names:
            try:
                small, large = (measure(FAMILIES[name](size), Path(folder), rounds) for size in SIZES)
                cells, found = describe(small, large), list(faults(small, large))
            except netbake.NetbakeError as error:
                cells, found = [""] * 4, [f"refused: {error.cause}"]
            print(f"| {' | '.join([name, *cells, '; '.join(found)])} |", flush=True)
            failed += [name] * bool(found)
    if failed:
        sys.exit(f"\n{len(failed)} of {len(names)} families fail: {', '.join(failed)}")


def measure(case: Case, folder: Path, rounds: int) -> Figures:
    onnx.save(case.model, path := folder / "model.onnx")
    start = time.perf_counter()
    model = netbake.compile(path)
    build = time.perf_counter() - start
    ours = contenders.in_place(model, case.inputs)
    theirs = contenders.onnx_runtime(Subject(path.stem, path), case.inputs, threads=1)  # owns what its runs write to
    warm = median_seconds({"ours": ours.run, "theirs": theirs.run}, rounds)
    evict = np.ones(EVICTING_BYTES, np.uint8).max
    cold = min(timeit.repeat(ours.run, setup=evict, number=1, repeat=9 * rounds))
    return Figures(case.work, **warm, cold=cold, build=build)


def describe(small: Figures, large: Figures) -> list[str]:
    return [
        f"{small.ours * 1e6:.1f}, {large.ours * 1e6:.1f}",
        f"{small.ours / small.theirs:.2f}, {large.ours / large.theirs:.2f}",
        f"{small.build:.2f}, {large.build:.2f}",
        f"{large.work / small.work:.1f}, {large.cold / small.cold:.1f}, {large.build / small.build:.1f}",
    ]


def faults(small: Figures, large: Figures) -> Iterator[str]:
    growth = large.work / small.work
    if large.cold / small.cold > growth * GROWTH_ALLOWANCE:
        yield "run time outgrows the work"
    if large.build / small.build > growth:
        yield "build time outgrows the work"
    if any(size.ours > MAX_SLOWDOWN * size.theirs for size in (small, large)):
        yield "over twice ONNX Runtime's time"


if __name__ == "__main__":
    typer.run(main)
