"""Builds a graph call by call, for the front ends. Shapes follow from the operators' bodies."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from netbake import te
from netbake.errors import NetbakeError, blame, suggest
from netbake.graph.ir import Graph, Node, tensors_among
from netbake.ops.registry import Argument, Operator, find_operator, operator_names
from netbake.te import Tensor
from netbake.te.dtypes import Array
from netbake.te.evaluator import run_blocks
from netbake.te.function import collect_blocks, unique_name

Loader = Callable[[], Array]


@dataclass(frozen=True)
class ImportedModel:
    """What a front end gives. Structure, weights and source locations travel apart from here on."""

    graph: Graph
    weights: Mapping[Tensor, Loader]
    places: Mapping[str, str]  # by layer name


class GraphBuilder:
    def __init__(self) -> None:
        self._nodes: list[Node] = []
        self._loaders: dict[Tensor, Loader] = {}
        self._weight_names: set[str] = set()
        self._places: dict[str, str] = {}
        self._constant_formulas: dict[Tensor, Tensor] = {}
        self._known: dict[Tensor, Array] = {}

    def weight(self, name: str, shape: Sequence[int], dtype: str, load: Loader) -> Tensor:
        """A constant whose values are read only when they are needed. Each call makes a new one."""
        tensor = te.placeholder(shape, dtype, name=unique_name(name, self._weight_names))
        self._loaders[tensor] = load
        return tensor

    def call(
        self,
        op: str,
        inputs: Sequence[Argument],
        attributes: Mapping[str, Any] | None = None,
        *,
        opset: int,
        layer: str,
        place: str = "",
        outputs: int = 1,
    ) -> list[Tensor]:
        """Adds a node. An array may stand for an input: it then enters the graph, as an attribute does."""
        self._places.setdefault(layer, place)
        with blame(place=place, layer=layer):
            operator = find_operator(op, opset)
            if operator is None:
                raise NetbakeError(f'unknown operator "{op}" at opset {opset}', hint=suggest(op, operator_names()))
            arguments = tuple(self._argument(operator, position, x) for position, x in enumerate(inputs))
            formulas = operator(arguments, attributes or {}, outputs)
        values = tuple(Tensor(layer, formula.shape, formula.dtype) for formula in formulas)
        self._nodes.append(Node(op, operator.since, arguments, attributes or {}, values, layer))
        for value, formula in zip(values, formulas, strict=True):
            if all(self.is_constant(source) for source in _sources(formula)):
                self._constant_formulas[value] = formula
        return list(values)

    def is_constant(self, value: Tensor) -> bool:
        return value in self._loaders or value in self._constant_formulas

    def value_of(self, constant: Tensor) -> Array:
        """Computes a constant now."""
        pending = [constant]
        while pending:
            value = pending[-1]
            if value in self._known:
                pending.pop()
            elif value in self._loaders:
                self._known[value] = self._loaders[value]()
            elif unknown := [x for x in _sources(self._constant_formulas[value]) if x not in self._known]:
                pending += unknown
            else:
                formula = self._constant_formulas[value]
                given = {source: self._known[source] for source in _sources(formula)}
                [self._known[value]] = run_blocks(collect_blocks([formula]), given, [formula])
        return self._known[constant]

    def finish(
        self,
        inputs: Mapping[str, Tensor],
        outputs: Mapping[str, Tensor],
        state: Mapping[str, tuple[Tensor, Tensor]] | None = None,
    ) -> ImportedModel:
        """The graph of what the outputs and the state need. Inputs are tensors made by `te.placeholder`."""
        state = state or {}
        needed = {*outputs.values(), *(after for _, after in state.values())}
        nodes = []
        for node in reversed(self._nodes):
            if not needed.isdisjoint(node.outputs):
                nodes.append(node)
                needed.update(tensors_among(node.inputs))
        weights = {tensor: load for tensor, load in self._loaders.items() if tensor in needed}
        return ImportedModel(Graph(inputs, outputs, state, tuple(weights), tuple(nodes[::-1])), weights, self._places)

    def _argument(self, operator: Operator, position: int, given: Argument) -> Argument:
        kind = operator.input_kind(position)
        if not isinstance(given, Tensor) or kind == "tensor":
            return given
        if self.is_constant(given):
            return self.value_of(given)
        if kind == "static":
            raise NetbakeError(
                f'the input "{operator.input_at(position).name}" of {operator.name} must be known at build time',
                hint="Shapes are fixed when a model is built. Fix the input that decides it with `value:` in the spec.",
            )
        return given


def _sources(formula: Tensor) -> list[Tensor]:
    """The graph values that a formula really reads: Shape, for one, reads none."""
    read = [formula, *(tensor for block in collect_blocks([formula]) for tensor in block.inputs)]
    return [tensor for tensor in dict.fromkeys(read) if not tensor.source]
