"""What a node can see where it stands: in the model's graph, in a subgraph or in a function."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import onnx

from netbake.ops.registry import Static
from netbake.te import Tensor

# Arrays are part of an operator's meaning, lists are ONNX's sequences, and None is an absent optional value.
Value: TypeAlias = "Tensor | Static | list[Value] | None"
Stored: TypeAlias = onnx.TensorProto | onnx.SparseTensorProto


@dataclass(frozen=True)
class Scope:
    opsets: Mapping[str, int]
    # An initializer is opened when it is first read, so that an unused one may be of any type.
    values: ChainMap[str, Value | Stored]
    path: str = ""  # starts the names of layers and weights
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)  # of the enclosing function's call
    operator_layer: str = ""  # set inside the function that defines a standard operator
    live: Tensor | None = None  # false at run time where a branch's results are discarded
    constant_slices: bool = False  # whether a Slice must have its start at build time
    depth: int = 0


def domain_of(item: onnx.NodeProto | onnx.OperatorSetIdProto | onnx.FunctionProto) -> str:
    return "" if item.domain == "ai.onnx" else item.domain


def operator_name(node: onnx.NodeProto) -> str:
    return f"{node.domain}.{node.op_type}" if domain_of(node) else node.op_type


def node_name(node: onnx.NodeProto) -> str:
    return node.name or next((name for name in node.output if name), node.op_type)


def read_opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    """The version of each domain. Of two, the later holds, as in ONNX Runtime."""
    return {domain_of(entry): entry.version for entry in imports}


def subgraphs(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    return (attribute.g for attribute in node.attribute if attribute.HasField("g"))


def needed_nodes(nodes: Sequence[onnx.NodeProto], outputs: Iterable[str]) -> list[onnx.NodeProto]:
    """The nodes that `outputs` depend on, in the file's order except where a node precedes what it reads."""
    nodes = list(nodes)
    producers = {name: number for number, node in enumerate(nodes) for name in node.output if name}

    def sources(names: Iterable[str]) -> list[int]:
        return [producers[name] for name in names if name in producers]

    reads = [sources(names_read(node)) for node in nodes]
    needed = _depth_first(sources(outputs), reads)
    return [nodes[number] for number in _depth_first(sorted(needed), reads)]


def names_read(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for graph in subgraphs(node):
        own = {item.name for item in (*graph.input, *graph.initializer)}
        own.update(name for inner in graph.node for name in inner.output)
        read = [*(info.name for info in graph.output), *(name for inner in graph.node for name in names_read(inner))]
        yield from (name for name in read if name not in own)


def _depth_first(roots: Sequence[int], reads: Sequence[Sequence[int]]) -> list[int]:
    order: list[int] = []
    seen: set[int] = set()
    stack = [(root, False) for root in reversed(roots)]
    while stack:
        number, expanded = stack.pop()
        if expanded:
            order.append(number)
        elif number not in seen:
            seen.add(number)
            stack += [(number, True), *((source, False) for source in reads[number])]
    return order
