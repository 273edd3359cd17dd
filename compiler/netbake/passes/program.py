"""A whole model as blocks. This is what the graph passes edit, so they never need to know an operator."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from netbake import te
from netbake.graph.ir import Graph, Node
from netbake.passes.tracing import tap, traced_values
from netbake.te import Expr, Tensor, index
from netbake.te.expr import Load
from netbake.te.function import collect_blocks
from netbake.te.rewrite import rewrite
from netbake.te.tensor import Block


class SubView(NamedTuple):
    """Says that a tensor is stored as the box of `base` that starts at `offset`."""

    base: Tensor
    offset: tuple[int, ...]


class Resident(NamedTuple):
    """Of a window in the state's memory. Up to `kept` steps along `axis`, from `advance` on, are the next state."""

    axis: int
    kept: int
    advance: int


@dataclass(eq=False)
class Program:
    """`state` has each tensor before a run and after it. `blocks` goes by output, in the order of running."""

    inputs: list[Tensor]
    outputs: list[Tensor]
    state: dict[str, tuple[Tensor, Tensor]]
    constants: set[Tensor]  # weights, and whatever is computed from them at build time
    for_size: bool
    blocks: dict[Tensor, Block] = field(default_factory=dict)
    nodes: dict[Tensor, tuple[Node, ...]] = field(default_factory=dict)  # whose work each block does
    subviews: dict[Tensor, SubView] = field(default_factory=dict)
    rematerialized: set[Tensor] = field(default_factory=set)  # constants that are cheaper to compute than to store
    sizes: dict[Expr, Tensor] = field(default_factory=dict)  # what holds each dimension, and each size of a result
    kept: set[Tensor] = field(default_factory=set)  # computed for the sake of their checks
    resident: dict[Tensor, Resident] = field(default_factory=dict)
    _readers: dict[Tensor, dict[Tensor, None]] = field(default_factory=lambda: collections.defaultdict(dict))

    def __str__(self) -> str:
        def line(block: Block) -> str:
            layers = dict.fromkeys(node.layer for node in self.nodes.get(block.output, ()))
            when = " at build time" if block.output in self.constants else ""
            return f"{block!r}  # {block.output.dtype}{list(block.output.shape)}{when}: {', '.join(layers)}"

        return "\n".join(map(line, self.blocks.values()))

    def readers(self, tensor: Tensor) -> list[Block]:
        return [self.blocks[reader] for reader in self._readers[tensor]]

    def runtime_blocks(self) -> list[Block]:
        """The blocks that are left for run time."""
        return [block for block in self.blocks.values() if block.output not in self.constants]

    @property
    def results(self) -> list[Tensor]:
        """What a run is for, whether or not any block reads it."""
        following = (after for _, after in self.state.values())
        return [*self.outputs, *following, *self.sizes.values(), *self.kept, *self.resident]

    @property
    def stored(self) -> dict[Tensor, tuple[int, ...]]:
        """What outlasts a run, with the shape that it is laid out for. No element then moves when a size changes."""
        copied = {tensor: pair[0].extents for pair in self.state.values() for tensor in pair}
        return copied | {window: window.extents for window in self.resident}

    def is_internal(self, tensor: Tensor) -> bool:
        """Whether nothing but its readers needs the tensor to be stored."""
        is_result = tensor in self.subviews or tensor in self.results or tensor in self.constants
        block = self.blocks.get(tensor)
        return not is_result and block is not None and not (block.is_history or block.is_traced or block.is_update)

    def put(self, block: Block) -> None:
        """Replaces the block with the same output, or else adds one at the end."""
        self._unlink(block.output)
        self.blocks[block.output] = block
        for tensor in block.inputs:
            self._readers[tensor][block.output] = None

    def remove(self, tensor: Tensor) -> None:
        self._unlink(tensor)
        del self.blocks[tensor]

    def inline(self, producer: Block, readers: Iterable[Block]) -> None:
        """Puts the formula into these readers, and drops the block if no others are left."""
        for reader in (reader for reader in readers if not reader.is_traced):  # which would run it in plain loops
            self.put(reader.inline(producer))
            self.merge_provenance(reader.output, producer.output)
        if not self._readers[producer.output] and self.is_internal(producer.output):
            self.remove(producer.output)

    def merge_provenance(self, tensor: Tensor, source: Tensor) -> None:
        """Notes that the block of `tensor` has taken over the work of the block of `source`."""
        self.nodes[tensor] = tuple(dict.fromkeys([*self.nodes.get(source, ()), *self.nodes.get(tensor, ())]))

    def splice(self, replacements: Mapping[Tensor, Sequence[Block]]) -> None:
        """Puts any blocks in the place of each of these."""
        self.reset([new for old in self.blocks.values() for new in replacements.get(old.output, [old])])

    def reset(self, blocks: Sequence[Block]) -> None:
        self.blocks = {}
        self._readers.clear()
        for block in blocks:
            self.put(block)

    def root(self, tensor: Tensor) -> SubView:
        """The tensor that owns the memory, and where this one lies in it."""
        offset = (0,) * tensor.ndim
        while tensor in self.subviews:
            tensor, shift = self.subviews[tensor]
            offset = tuple(a + b for a, b in zip(offset, shift, strict=True))
        return SubView(tensor, offset)

    def part_of(self, base: Tensor, formula: Block, axis: int, start: int, count: int) -> Block:
        """A block that writes these elements of the formula into their place in `base`."""
        offset = tuple(start if n == axis else 0 for n in range(base.ndim))
        part = Tensor(base.name, (*base.shape[:axis], count, *base.shape[axis + 1 :]), base.dtype)
        axes = index.axes_of(part.shape)
        self.subviews[part] = SubView(base, offset)
        self.merge_provenance(part, base)
        return Block(part, axes, formula.at([at + n for at, n in zip(axes, offset, strict=True)]))

    def _unlink(self, output: Tensor) -> None:
        for tensor in self.blocks[output].inputs if output in self.blocks else ():
            del self._readers[tensor][output]


def expand(graph: Graph, *, for_size: bool, trace: Sequence[str] = ()) -> Program:
    """Calls every operator. Each output is a copy at first, as it may also be an input, a weight or another output."""
    program = Program([*graph.inputs.values()], [], {}, set(graph.weights), for_size)
    tensors: dict[Tensor, Tensor] = {}
    traced = traced_values(graph, trace)

    def add(formulas: Sequence[Tensor], nodes: tuple[Node, ...]) -> None:
        for block in collect_blocks(formulas):
            block.output.source = ()
            if block.output.size:
                program.put(block.with_body(_without_empty_reads(block.body)))
                program.nodes[block.output] = nodes
            if block.base is not None:
                program.subviews[block.base] = SubView(block.output, (0,) * block.output.ndim)

    for node in graph.nodes:
        formulas = node.expand([tensors.get(x, x) if isinstance(x, Tensor) else x for x in node.inputs])
        formulas = [tap(f, traced[x]) if x in traced else f for x, f in zip(node.outputs, formulas, strict=True)]
        tensors.update(zip(node.outputs, formulas, strict=True))
        counts = [tensors[count] for count in node.counts.values()]
        program.sizes.update(zip(node.decides, counts, strict=True))
        add([*counts, *formulas], (node,))  # the others may have the sizes that these decide

    def copy_of(value: Tensor) -> Tensor:
        add([copy := te.elementwise(Expr.astype, tensors.get(value, value), value.dtype, name="output")], ())
        return copy

    program.outputs = [*map(copy_of, graph.outputs.values())]
    program.state = {name: (before, copy_of(after)) for name, (before, after) in graph.state.items()}
    return program


def _without_empty_reads(body: Expr) -> Expr:
    if all(load.tensor.size for load in body.loads):
        return body
    return rewrite(body, lambda x: te.const(0, x.dtype) if isinstance(x, Load) and not x.tensor.size else None)


def is_plain(block: Block) -> bool:
    """Whether it has fixed sizes and no effect, and lies in no loop that carries state."""
    return not (block.dims or block.step is not None or block.is_traced or block.is_update)


def drop_unused(program: Program) -> None:
    needed, pending = set(), [*program.results, *(x for x, block in program.blocks.items() if block.is_traced)]
    parts = collections.defaultdict(list)
    for tensor, subview in program.subviews.items():
        parts[subview.base].append(tensor)
    while pending:
        if (tensor := pending.pop()) not in needed:
            needed.add(tensor)
            pending += [*parts[tensor], *(program.blocks[tensor].inputs if tensor in program.blocks else ())]
    program.reset([block for block in program.blocks.values() if block.output in needed])
