"""Writes the C programs of ModelTest and ModelBenchmark: tables of data, followed by a harness that reads them.

The data is inside the program, so that it runs on a target with no files.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from netbake.graph.arrays import Column, count_cases, sizes_of_cases
from netbake.graph.ir import Graph
from netbake.te import Tensor, dtypes
from netbake.te.size import dims_of, size_at_most
from netbake.verify.cases import Cases, seeded, seeded_inputs
from netbake.verify.coverage import timed_sizes

_NUMBERS_IN_A_LINE = 12
_PATTERN = 1021  # a prime, so that rows differ
_GUARD_BYTES = 64  # the widest vector

_HEAD = """\
/* Written by netbake: do not edit. */
#ifdef _MSC_VER
#pragma warning(disable : 4127 4996) /* conditions on the constants below, and fopen */
#endif

#include "{name}.netbake.h"

#define MODEL {name}_model
#define ARENA_BYTES {NAME}_ARENA_BYTES
#define STATE_BYTES {NAME}_STATE_BYTES
#define INPUT_COUNT {inputs}
#define OUTPUT_COUNT {outputs}
#define THREADS {threads}
"""


class Subject(NamedTuple):
    """The attributes of the library that a program is for."""

    name: str
    threads: int
    params: str


def emit_test(model: Subject, graph: Graph, cases: Cases, rtol: float, atol: float, slack: Mapping[str, float]) -> str:
    """`slack` is the error that some outputs are allowed on top of the tolerances."""
    inputs, answers = cases
    guard = _GUARD_BYTES * _is_ranged(graph)
    lines = [
        *_tables(model, graph, {name: inputs[name] for name in graph.inputs}, guard),
        *_table("answers", {output: answers.get(output) for output in graph.outputs}),
        f"#define CASE_COUNT {count_cases(answers)}",
        f"#define GUARD_BYTES {guard}",
        f"#define RTOL {rtol!r}",
        f"#define ATOL {atol!r}",
        f"static const double slack[] = {{{', '.join(repr(slack.get(name, 0.0)) for name in graph.outputs)}}};",
    ]
    if _is_ranged(graph):
        lines += _case_sizes(graph, cases)
    return "\n".join([*lines, "", _harness("test.c")])


def emit_benchmark(model: Subject, graph: Graph) -> str:
    if not graph.dims and not graph.state_dims:
        return "\n".join([*_tables(model, graph, seeded_inputs(graph, count=1)), _harness("benchmark.c")])
    # The program repeats a few seeded elements, since inputs at the upper ends may be too large to hold as text.
    random = np.random.default_rng(0)
    patterns = {name: seeded(random, [1, _PATTERN], x.dtype) for name, x in graph.inputs.items()}
    lines = [*_tables(model, graph, patterns), f"#define PATTERN {_PATTERN}", *_buffers("input", graph.inputs)]
    entries = []
    for number, series in enumerate(timed_sizes(graph)):
        rows = [[sizes[dim] for dim in graph.dims] for sizes in series.calls]
        rows = rows[:1] if all(row == rows[0] for row in rows) else rows
        lines += _numbers("size_t", f"dims{number}", [size for row in rows for size in row])
        label = "".join(f"\\{byte:03o}" for byte in series.label.encode())  # a name may hold any character
        stride = len(graph.dims) * (len(rows) > 1)
        entries.append(f'{{"{label}", dims{number}, {stride}, {len(series.calls)}, {int(series.fills)}}}')
    lines.append(f"#define SERIES {', '.join(entries)}")
    return "\n".join([*lines, _harness("benchmark.c")])


def _is_ranged(graph: Graph) -> bool:
    return bool(graph.state_dims) or any(x.is_ranged for x in (*graph.inputs.values(), *graph.outputs.values()))


def _case_sizes(graph: Graph, cases: Cases) -> Iterator[str]:
    """For each case: its dimensions, the bytes of each input, and the shape of each output."""
    inputs, answers = cases
    numbers: list[int] = []
    all_sizes = sizes_of_cases(graph, inputs, count_cases(answers))
    for case, sizes in enumerate(all_sizes):
        numbers += [*(sizes[dim] for dim in graph.dims), *(inputs[name][case].nbytes for name in graph.inputs)]
        for name, y in graph.outputs.items():
            numbers += answers[name][case].shape if name in answers else [size_at_most(n, sizes) for n in y.shape]
    yield from _numbers("size_t", "case_sizes", numbers)
    outputs = graph.outputs.values()
    yield from _numbers("bool", "varies", [y.is_ranged for y in outputs])
    yield from _numbers("bool", "is_decided", [not dims_of(y.shape) <= all_sizes[-1].keys() for y in outputs])
    yield f"#define DIM_COUNT {len(graph.dims)}"
    yield f"#define CASE_WORDS {len(numbers) // len(all_sizes)}"
    yield f"#define MAX_RANK {max(1, *(y.ndim for y in outputs))}"


def _tables(model: Subject, graph: Graph, inputs: Mapping[str, Column], guard: int = 0) -> Iterator[str]:
    yield _HEAD.format(
        name=model.name,
        NAME=model.name.upper(),
        inputs=len(graph.inputs),
        outputs=len(graph.outputs),
        threads=model.threads,
    )
    if model.params == "external":
        yield f'#define PARAMS_FILE "{model.name}.netbake.params"\n'
    yield from _buffers("output", graph.outputs, guard)
    yield from _table("cases", inputs, guard)
    yield _harness("context.c")


def _buffers(role: str, tensors: Mapping[str, Tensor], guard: int = 0) -> Iterator[str]:
    """Each has `guard` bytes more at both ends."""
    pointers = []
    for number, tensor in enumerate(tensors.values()):
        width = dtypes.size_of(tensor.dtype)
        yield f"static uint{8 * width}_t {role}{number}[{max(tensor.capacity + 2 * guard // width, 1)}];"
        pointers.append(f"{role}{number} + {guard // width}")
    yield f"static void *const {role}s[] = {{{', '.join(pointers) or 'NULL'}}};\n"


def _table(table: str, columns: Mapping[str, Column | None], guard: int = 0) -> Iterator[str]:
    """Cases lie end to end, but for `guard` bytes of 0xFF around each, which are NaN.

    Elements are written as unsigned integers, which keeps every bit in either byte order.
    """
    pointers = []
    for number, column in enumerate(columns.values()):
        if column is None:
            pointers.append("NULL")
            continue
        width = column[0].itemsize
        gap = np.full(guard, 0xFF, "u1").view(f"u{width}")
        array = np.concatenate([gap, *(part for case in column for part in (np.ravel(case).view(gap.dtype), gap))])
        yield from _numbers(f"uint{8 * width}_t", f"{table}{number}", array.tolist())
        pointers.append(f"{table}{number} + {gap.size}")
    yield f"static const void *const {table}[] = {{{', '.join(pointers) or 'NULL'}}};\n"


def _numbers(c_type: str, name: str, numbers: Sequence[int]) -> Iterator[str]:
    yield f"static const {c_type} {name}[] = {{"
    for start in range(0, max(len(numbers), 1), _NUMBERS_IN_A_LINE):
        yield ",".join(map(hex, numbers[start : start + _NUMBERS_IN_A_LINE] or [0])) + ","
    yield "};"


def _harness(name: str) -> str:
    return Path(__file__).with_name("harness").joinpath(name).read_text(encoding="utf-8")
