"""What the tuner asks of its workers. Each trial takes a builder and JSON, so that any machine can run it."""

from __future__ import annotations

import dataclasses
import functools
import itertools
import json
import math
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np

from netbake.codegen.backend import back_end
from netbake.errors import NetbakeError
from netbake.passes.recipe import run_recipe
from netbake.plan.scheduling import Solution, at_run_time
from netbake.target import Target
from netbake.target.cores import aligned
from netbake.te import Function, Tensor, dtypes, evaluate
from netbake.te.dtypes import Array
from netbake.te.ranged import Specializer
from netbake.te.serialize import function_from_json, function_to_json, view_from_json, view_to_json
from netbake.te.view import View
from netbake.tuning.builder import Builder, Setup
from netbake.worker import Json

TOLERANCE = 1e-4  # of the largest value, as in ModelTest
# Enough weights to overflow a large level-3 cache, and to outlast the calls of one trial.
MAX_COLD_BYTES, MAX_COLD_COPIES = 64 << 20, 512


class KernelSpec(NamedTuple):
    """A kernel to run. `sizes` has the bytes behind each pointer, scratch first, and whether it is a weight.

    `points` has the values of its ranged dimensions, in order, for each time that it is measured.
    """

    description: str
    sizes: Sequence[tuple[int, bool]]
    points: Sequence[Mapping[str, int]] = ({},)

    @staticmethod
    def of(solution: Solution, points: Sequence[Mapping[str, int]] = ()) -> KernelSpec:
        """With no `points`, it runs at the upper ends."""
        function = solution.function
        params = zip(function.tensors, solution.views, strict=True)
        sizes = [(view.span * dtypes.size_of(tensor.dtype), tensor in function.constants) for tensor, view in params]
        points = [{dim.name: point.get(dim.name, dim.high) for dim in function.dims} for point in points or [{}]]
        return KernelSpec(solution.description, ((solution.scratch_bytes, False), *sizes), points)

    def bytes_of(self, *, weights: bool) -> int:
        return sum(aligned(size) for size, is_weight in self.sizes if is_weight == weights)

    def offsets(self, weights_start: int) -> list[int]:
        """Scratch goes last, so that two kernels have their inputs in the same place."""
        ends, offsets = {False: 0, True: weights_start}, []
        for size, is_weight in [*self.sizes[1:], self.sizes[0]]:
            offsets.append(ends[is_weight])
            ends[is_weight] += aligned(size)
        return [offsets[-1], *offsets[:-1]]


class CorrectnessCheck(NamedTuple):
    """The kernel as the model states it, the same kernel by a kernel's algorithm, and the kernel's layouts."""

    stated: str
    rewritten: str
    views: Sequence[Json]

    @staticmethod
    def of(solution: Solution) -> CorrectnessCheck:
        stated, rewritten = map(function_to_json, (solution.problem.function, solution.algorithm.function))
        return CorrectnessCheck(json.dumps(stated), json.dumps(rewritten), [*map(view_to_json, solution.views)])


_builders: list[Builder] = []


def start(setup: Json, folder: str) -> None:
    _builders.append(Builder(Setup(*setup), Path(folder)))


def run(name: str, arguments: Sequence[Json]) -> Json:
    return globals()[name](_builders[0], *arguments)


def time_pair(builder: Builder, pair: Sequence[Json], model_bytes: int, runs: int) -> list[float]:
    """The challenger's time over the champion's, for each run of a program. Runs stop at the first clear loss.

    They run in turns, so that noise slows both alike. `model_bytes` of other weights pass between two calls.
    For a ranged kernel, each ratio is the geometric mean over its points.
    """
    champion, challenger = (KernelSpec(*kernel) for kernel in pair)
    ratios: list[float] = []
    program = _program(builder, champion, challenger)
    while len(ratios) < runs and sum(ratios) <= len(ratios):
        layouts = (harness_layout(champion, challenger, model_bytes, n) for n in range(len(champion.points)))
        times = (builder.seconds(program, ["time", *layout]) for layout in layouts)
        ratios.append(statistics.geometric_mean(new / old for old, new in times))
    return ratios


def is_right(builder: Builder, spec: Json, functions: Json) -> bool:
    """Whether a kernel agrees with the evaluator, on seeded inputs and weights."""
    kernel, check = KernelSpec(*spec), CorrectnessCheck(*functions)
    program = _program(builder, kernel, kernel)
    return all(_is_right_at(builder, program, kernel, check, point) for point in range(len(kernel.points)))


def _is_right_at(builder: Builder, program: Path, kernel: KernelSpec, check: CorrectnessCheck, point: int) -> bool:
    given, expected = _evaluated(check.stated, tuple(kernel.points[point].items()))
    ranged, sources = at_run_time(function_from_json(json.loads(check.rewritten)))
    fixing = _fixing(ranged, kernel.points[point])
    function, views = fixing.function(ranged), [fixing.view(view_from_json(view)) for view in check.views]
    layout = harness_layout(kernel, kernel, 0, point)
    order = back_end(target := Target(builder.setup.target)).byte_order(target, builder.setup.cc)
    places = [
        (x, source, dataclasses.replace(view, offset=0), start + view.offset * dtypes.size_of(x.dtype))
        for x, source, view, start in zip(function.tensors, sources, views, kernel.offsets(layout[1])[1:], strict=True)
    ]

    def stored(block: Array, tensor: Tensor, view: View, offset: int) -> Array:
        width = dtypes.size_of(tensor.dtype)
        return block[offset : offset + view.span * width].view(f"{order}u{width}")

    block = np.full(layout[0], 0xFF, np.uint8)  # NaN, so that reading what was never written shows
    for tensor, source, view, offset in places:
        if tensor in function.inputs:
            values = given[tensor.name] if isinstance(source, int) else run_recipe(source, given.__getitem__)
            stored(block, tensor, view, offset)[...] = view.store(values).view(f"u{values.itemsize}")
    output = builder.run(program, ["check", *layout], block.tobytes())
    if len(output) != block.size:
        raise NetbakeError("the runner did not pass on the program's output unchanged")
    for tensor, _, view, offset in places:
        if (wanted := expected.get(tensor.name)) is not None:
            bits = stored(np.frombuffer(output, np.uint8), tensor, view, offset).astype(f"u{wanted.itemsize}")
            is_used = view.store(np.ones(tensor.shape, bool))
            if not _is_close(bits.view(wanted.dtype)[is_used], view.store(wanted)[is_used]):
                return False
    return True


def time_models(
    builder: Builder, name: str, archives: Sequence[str], rounds: int, sizes: Sequence[Sequence[Sequence[int]]]
) -> list[list[list[list[float]]]]:
    """Runs builds of a whole model in turns. The seconds are by round, series of `sizes`, build and call.

    The whole run's follow the calls'. Every other round is in the reverse order, so that no build gains by its place.
    """
    macros = {"MODEL": f"{name}_model", "PROFILE": f"{name}_profile"}
    programs = [builder.program(file, "model.c", macros, [builder.folder / file]) for file in archives]
    lines = [[len(series), *itertools.chain(*series)] for series in sizes]
    steps = itertools.islice(itertools.cycle([1, -1]), rounds)
    return [[[builder.seconds(x, line) for x in programs[::step]][::step] for line in lines] for step in steps]


def _program(builder: Builder, champion: KernelSpec, challenger: KernelSpec) -> Path:
    roles = {"champion": champion, "challenger": challenger}
    objects = [builder.kernel(f"tuning_{role}", kernel.description) for role, kernel in roles.items()]
    return builder.program("pair", "kernels.c", harness_macros(champion, challenger), objects)


def harness_macros(*pair: KernelSpec) -> dict[str, str]:
    kinds = (["AT"] * len(kernel.sizes) + ["DIM"] * len(kernel.points[0]) for kernel in pair)
    arguments = (",".join(f"{kind}({n})" for n, kind in enumerate(listed)) for listed in kinds)
    return dict(zip(("CHAMPION", "CHALLENGER"), arguments, strict=True))


def harness_layout(champion: KernelSpec, challenger: KernelSpec, model_bytes: int, point: int = 0) -> list[int]:
    """The numbers on the command line of kernels.c."""
    most = max(kernel.bytes_of(weights=True) for kernel in (champion, challenger))
    weight_bytes = max(most, min(model_bytes, MAX_COLD_BYTES, MAX_COLD_COPIES * most))
    first = max(kernel.bytes_of(weights=False) for kernel in (champion, challenger))
    each = ([x.bytes_of(weights=True), *x.offsets(first), *x.points[point].values()] for x in (champion, challenger))
    return [first + weight_bytes, first, *itertools.chain(*each)]


def _fixing(function: Function, sizes: Mapping[str, int]) -> Specializer:
    return Specializer({dim: sizes[dim.name] for dim in function.dims})


@functools.lru_cache(maxsize=16)
def _evaluated(stated: str, sizes: tuple[tuple[str, int], ...]) -> tuple[dict[str, Array], dict[str, Array]]:
    """Inputs and outputs, by name. Weights are about as small as trained ones, or a recurrence would be chaotic."""
    ranged, random = function_from_json(json.loads(stated)), np.random.default_rng(0)
    function = _fixing(ranged, dict(sizes)).function(ranged)
    given = {}
    for tensor in (tensor for tensor in function.tensors if tensor in function.inputs):
        if tensor.dtype in dtypes.FLOATS:
            scale = max(tensor.size, 1) ** -0.25 if tensor in function.constants else 1
            values = random.standard_normal(tensor.shape) * scale
        else:
            values = random.integers(0, 1, tensor.shape, endpoint=True)  # valid as indices and as masks
        given[tensor.name] = np.asarray(values, dtypes.to_numpy(tensor.dtype))
    results = evaluate(function, *given.values())
    return given, {tensor.name: result for tensor, result in zip(function.outputs, results, strict=True)}


def _is_close(actual: Array, expected: Array) -> bool:
    if expected.dtype.name not in dtypes.FLOATS:
        return np.array_equal(actual, expected)
    share = max(TOLERANCE, 2 * float(ml_dtypes.finfo(expected.dtype).eps))  # type: ignore[no-untyped-call]
    actual, expected = actual.astype(float), expected.astype(float)
    largest = np.abs(expected[np.abs(expected) < math.inf]).max(initial=0)
    return np.allclose(actual, expected, rtol=0, atol=share * largest, equal_nan=True)
