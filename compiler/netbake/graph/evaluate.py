"""Runs a graph in NumPy, node by node and with no optimisation: the reference for compiled models."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping

import numpy as np

from netbake.graph.builder import Loader
from netbake.graph.ir import Graph, Node, tensors_among
from netbake.te import Tensor, dtypes, semantics
from netbake.te.dtypes import Array
from netbake.te.evaluator import run_blocks
from netbake.te.function import collect_blocks


def run_nodes(
    graph: Graph, weights: Mapping[Tensor, Loader], values: dict[Tensor, Array]
) -> Iterator[tuple[Node, list[Array]]]:
    """Gives each node with its results. `values` starts with the inputs and state, and ends with the outputs too."""
    kept = [*graph.outputs.values(), *(after for _, after in graph.state.values())]
    uses = collections.Counter([*kept, *(value for node in graph.nodes for value in tensors_among(node.inputs))])
    values.update((value, weights[value]()) for value in kept if value in weights)
    widened: dict[Tensor, Tensor] = {}  # stand-ins for the 16-bit values that are held as float32
    for node in graph.nodes:
        inputs = tensors_among(node.inputs)
        formulas = node.expand([widened.get(x, x) if isinstance(x, Tensor) else x for x in node.inputs])
        given = {widened.get(value, value): weights[value]() if value in weights else values[value] for value in inputs}
        results = run_blocks(collect_blocks(formulas), given, formulas)
        values.update(zip(node.outputs, results, strict=True))
        for value, formula in zip(node.outputs, formulas, strict=True):
            if formula.dtype != value.dtype:
                widened[value] = Tensor(value.name, value.shape, formula.dtype)
        yield node, results
        for value in inputs:
            uses[value] -= 1
            if not uses[value]:
                values.pop(value, None)
    values.update((x, semantics.apply("cast", [values[x]], x.dtype)) for x in kept if x in widened)


def evaluate_graph(
    graph: Graph, weights: Mapping[Tensor, Loader], inputs: Mapping[str, Array], state: dict[str, Array] | None = None
) -> dict[str, Array]:
    """The outputs by name. `state` is updated in place, and holds zeros where it is empty."""
    state = {} if state is None else state
    values = {tensor: inputs[name] for name, tensor in graph.inputs.items()}
    for name, (before, _) in graph.state.items():
        values[before] = state[name] if name in state else np.zeros(before.shape, dtypes.to_numpy(before.dtype))
    collections.deque(run_nodes(graph, weights, values), maxlen=0)
    state.update((name, values[after]) for name, (_, after) in graph.state.items())
    return {name: values[tensor] for name, tensor in graph.outputs.items()}
