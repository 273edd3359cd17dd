"""Cuts an optimised program into kernels: small functions that know neither layer names nor addresses."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from netbake.graph.conditions import spell_conditions
from netbake.graph.ir import Graph, Labels, Node
from netbake.passes.aliasing import narrow_operands
from netbake.passes.pitch import spread_pixels
from netbake.passes.program import Program
from netbake.passes.recipe import Recipe, derive
from netbake.passes.strips import join_at_peak, join_for_cache
from netbake.passes.subnormals import flushing_kernels
from netbake.te import Expr, Function, Tensor, dtypes, index
from netbake.te.analysis import is_common_outer_loop, is_weighted
from netbake.te.expr import Dim
from netbake.te.function import rename_blocks, unique_name
from netbake.te.size import as_index, as_size
from netbake.te.tensor import Block
from netbake.te.view import View

MAX_BLOCKS = 8  # in one kernel. In benchmarks/rules.py, 3 loses 6%, and 16 changes nothing


class Slot(NamedTuple):
    """`offset` bytes into a buffer."""

    buffer: int
    offset: int


@dataclass(frozen=True, eq=False)
class Kernel:
    function: Function
    arguments: tuple[Slot | Recipe, ...]
    layers: tuple[str, ...]
    flushes: bool  # whether it counts subnormal numbers as zero


class Held(NamedTuple):
    """The buffer that has a dimension, or a size that the runtime reads, as an int64."""

    size: Expr
    buffer: int


class Window(NamedTuple):
    """A buffer in the state's own memory. After a run it starts `advance` steps further along its first axis."""

    buffer: int
    kept_steps: int
    advance: Expr


@dataclass(frozen=True, eq=False)
class Sizes:
    """`dims` are those that a caller chooses, and the first of `held`. `requires` is for people."""

    dims: tuple[Dim, ...] = ()
    held: tuple[Held, ...] = ()
    requires: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Kernels:
    """The first buffers are the inputs, the state before, the outputs and the state after, in that order."""

    buffers: tuple[Tensor, ...]
    input_count: int
    output_count: int
    state_count: int
    kernels: tuple[Kernel, ...]
    labels: dict[str, Labels] = field(default_factory=dict)  # by output
    sizes: Sizes = field(default_factory=Sizes)
    windows: tuple[Window, ...] = ()


def cut_kernels(program: Program, graph: Graph) -> Kernels:
    before, after = ([pair[n] for pair in program.state.values()] for n in (0, 1))
    names = [*graph.inputs, *program.state, *graph.outputs, *program.state]
    interface = zip([*program.inputs, *before, *program.outputs, *after], names, strict=True)
    buffers = {tensor: (number, name) for number, (tensor, name) in enumerate(interface)}
    ranks = {node: rank for rank, node in enumerate(graph.nodes)}
    known = program.constants | program.rematerialized
    recipes = {tensor: block for tensor, block in program.blocks.items() if tensor in known}

    def buffer(tensor: Tensor, name: str) -> int:
        return buffers.setdefault(tensor, (len(buffers), name))[0]

    def argument(tensor: Tensor, layer: str) -> Slot | Recipe:
        if tensor in program.constants:
            return derive(tensor, recipes, lambda weight: weight.name)
        return Slot(buffer(program.root(tensor).base, layer), _place(program, tensor)[0] * dtypes.size_of(tensor.dtype))

    kernels, groups = [], (join_at_peak if program.for_size else join_for_cache)(program, _group(program))
    if not program.for_size:
        spread_pixels(program, groups)
    for blocks, flushes in zip(groups, flushing_kernels(program, groups, program.stored), strict=True):
        nodes = sorted(
            {node for block in blocks for node in program.nodes.get(block.output, ())}, key=ranks.__getitem__
        )
        layers = tuple(dict.fromkeys(node.layer for node in nodes))
        function, params = _function(program, narrow_operands(program, blocks), _label(nodes))
        kernels.append(Kernel(function, tuple(argument(param, ("", *layers)[-1]) for param in params), layers, flushes))
    held = tuple(Held(size, buffer(holder, "size")) for size, holder in program.sizes.items())
    sizes = Sizes(tuple(graph.dims), held, tuple(spell_conditions(graph.requirements())) if held else ())
    windows = tuple(
        Window(buffer(window, "state"), kept if advance else 0, as_index(advance))
        for window, (_, kept, advance) in program.resident.items()
    )
    named = tuple(Tensor(name, tensor.shape, tensor.dtype) for tensor, (_, name) in buffers.items())
    counts = len(graph.inputs), len(graph.outputs), len(program.state)
    return Kernels(named, *counts, tuple(kernels), dict(graph.labels), sizes, windows)


def _place(program: Program, tensor: Tensor) -> tuple[int, View]:
    """How many elements into its buffer a kernel's pointer goes, and where the tensor lies from there."""
    base, offset = program.root(tensor)
    strides = index.dense_strides(program.stored.get(base, base.shape))
    start = as_index(sum(at * step for at, step in zip(offset, strides, strict=True)))
    fixed = max(index.parts(start)[1], 0)
    return fixed, View(View.strided(tensor.shape, strides).dims, as_size(start - fixed))


def _group(program: Program) -> list[list[Block]]:
    """A block joins the kernel of its readers if a schedule could then keep its results in cache, or not store them."""
    groups: list[list[Block]] = []
    group_of: dict[Tensor, list[Block]] = {}
    for block in reversed(program.runtime_blocks()):
        consumers = [group_of.get(reader.output) for reader in program.readers(block.output)]
        if block.step is not None and groups and groups[-1][0].step is block.step:
            group = groups[-1]
        elif (
            consumers
            and consumers[0]
            and all(consumer is consumers[0] for consumer in consumers)
            and _joins(program, block, consumers[0])
        ):
            group = consumers[0]
        else:
            groups.append(group := [])
        group.insert(0, block)
        group_of[block.output] = group
        if block.is_update and block.output not in program.resident:  # appending overwrites nothing
            group_of.clear()  # an earlier block may read what this one overwrites, so it must stay earlier
    return groups[::-1]


def _joins(program: Program, block: Block, group: list[Block]) -> bool:
    is_repeated = block.step is not None or group[0].step is not None
    if is_repeated or not program.is_internal(block.output) or len(group) >= MAX_BLOCKS:
        return False
    if group[-1].is_update:
        return False  # no schedule computes a block within an update's loops
    if group[-1].is_traced:
        return False  # the block keeps the kernel that it would have without the trace
    if block.padded_load is not None:
        return len(group) == 1 and group[0].reduction is not None
    blocks = [block, *group]
    # Working row by row would read the weights again for every few rows.
    if any(is_weighted(b, program.constants) for b in blocks) or any(b.padded_load is not None for b in group):
        return False
    axes = {axis: axis for axis in group[-1].axes}
    is_one_row = all(sum(extent > 1 for extent in b.output.extents) <= 1 for b in blocks)
    return is_one_row or any(axis.extent > 1 and is_common_outer_loop(blocks, axes, axis) for axis in axes)


def _function(program: Program, blocks: Sequence[Block], name: str) -> tuple[Function, list[Tensor]]:
    written = [block.output for block in blocks]
    # An earlier kernel has left an update's base in the memory of its output, unless both are in a repeat.
    bases = {block.base: block.output for block in blocks if block.base is not None}
    reads = list(dict.fromkeys(t for block in blocks for t in block.inputs if t not in written and t not in bases))
    needed = set(program.results)
    results = [
        tensor
        for tensor in written
        if tensor in needed
        or (tensor in program.subviews and tensor not in bases)
        or any(reader.output not in written for reader in program.readers(tensor))
    ]
    taken: set[str] = set()
    names = {**{t: "weight" if t in program.constants else "input" for t in reads}, **dict.fromkeys(results, "output")}
    own = {t: Tensor(unique_name(names.get(t, t.name), taken), t.shape, t.dtype) for t in [*reads, *written]}
    own |= {base: own[output] for base, output in bases.items() if base not in written}
    params = [*reads, *results]
    views = {own[t]: view for t in params if (view := _place(program, t)[1]) != View.dense(t.shape)}
    constants = frozenset(own[tensor] for tensor in reads if tensor in program.constants)
    return Function(name, tuple(own[t] for t in params), tuple(rename_blocks(blocks, own)), views, constants), params


def _label(nodes: Sequence[Node]) -> str:
    """What a profiler shows, such as "conv_relu"."""
    names = dict.fromkeys(re.sub(r"\W", "_", node.op.rpartition(".")[2], flags=re.ASCII).lower() for node in nodes)
    return "_".join(list(names)[:4]) or "copy"
