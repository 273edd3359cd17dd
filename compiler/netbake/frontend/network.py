"""Builds the graph of a spec's layers, by wiring each to its inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from netbake.errors import NetbakeError, blame, suggest
from netbake.frontend.constants import Constants
from netbake.frontend.expansion import Apply, Chain, Enter, LayerCall, join
from netbake.frontend.layers.layer import Layer, Operand, Results
from netbake.frontend.spec.document import place_of
from netbake.frontend.spec.schema import LayerKeys
from netbake.frontend.spec.validation import validate
from netbake.graph.builder import GraphBuilder
from netbake.te import Tensor, dtypes


@dataclass(frozen=True)
class _Scope:
    """The model, or one use of a block. `given` holds what a block calls input, input.1, …"""

    name: str
    prefix: str
    given: Mapping[str, Operand | None]


class Network:
    """`imported` has tensors of the model that the layers follow. A layer or a weight of the same name hides one."""

    def __init__(
        self,
        builder: GraphBuilder,
        constants: Constants,
        inputs: Mapping[str, Tensor],
        imported: Mapping[str, Tensor],
        dims: Mapping[str, int],
    ) -> None:
        self._builder, self._constants, self._dims = builder, constants, dims
        self._inputs, self._imported = inputs, imported
        self._float_type = next((x.dtype for x in inputs.values() if x.dtype in dtypes.FLOATS), "float32")
        self._values: dict[str, Operand] = dict(inputs)
        self._places: dict[str, str] = {}

    def build(self, calls: Sequence[LayerCall], first: Tensor | None) -> None:
        """The first layer reads `first`, unless it names its inputs."""
        self._run(calls, _Scope("", "", {}), first)

    def tensor(self, name: str) -> Tensor:
        """A value for the model's interface."""
        operand = self._look_up(name, _Scope("", "", {}))
        return self._layer(name, "", "").typed(operand)

    def _run(self, calls: Sequence[LayerCall], scope: _Scope, before: Operand | None) -> Results:
        results: Results = {}
        for call in calls:
            with blame(place=call.place, layer=call.name):
                if call.inputs is not None:
                    inputs = [None if name is None else self._look_up(name, scope) for name in call.inputs]
                else:
                    inputs = [before] if takes_inputs(call) else []
                if call.name.removeprefix(f"{scope.name}.") in scope.given:
                    raise NetbakeError("inside a block, that name belongs to the block's input")
            results = self._call(call, inputs)
            before = results[""]
        return results

    def _call(self, call: LayerCall, inputs: Sequence[Operand | None]) -> Results:
        with blame(place=call.place, layer=call.name):
            self._claim(call.name, call.place)
            first = inputs[0] if inputs else None
            match call.action:
                case Apply(layer_type, fields):
                    keys = validate(layer_type.keys, fields, dims=self._dims, other_keys=LayerKeys.key_names())
                    results = layer_type.apply(self._layer(call.name, call.prefix, call.place), inputs, keys)
                case Enter(calls):
                    given_inputs = {"input": first, **{f"input.{i}": operand for i, operand in enumerate(inputs)}}
                    results = {"": self._run(calls, _Scope(call.name, call.prefix, given_inputs), first)[""]}
                case Chain(calls):
                    for link in calls:
                        results = {"": self._call(link, [first, *inputs[1:]] if inputs else [])[""]}
                        first = results[""]
            for suffix, result in results.items():
                if suffix:
                    self._claim(join(call.name, suffix), call.place)
                self._values[join(call.name, suffix)] = result
            return results

    def _layer(self, name: str, prefix: str, place: str) -> Layer:
        return Layer(name, prefix, place, self._float_type, self._builder, self._constants)

    def _claim(self, name: str, place: str) -> None:
        if name in self._inputs:
            raise NetbakeError(f'the name "{name}" is repeated', hint="An input of the model has it.")
        if name in self._places:
            raise NetbakeError(f'the name "{name}" is repeated', hint=f"The first is at {self._places[name]}.")
        self._places[name] = place

    def _look_up(self, name: str, scope: _Scope) -> Operand:
        weights = self._constants.by_key
        for found in (
            scope.given.get(name),
            self._values.get(join(scope.name, name)),
            weights.get(join(scope.prefix, name)) if scope.prefix else None,
            self._inputs.get(name),
            weights.get(name),
            None if scope.name else self._imported.get(name),
        ):
            if found is not None:
                return found
        inside = f"{scope.name}." if scope.name else ""
        visible = [other.removeprefix(inside) for other in self._values if other.startswith(inside)]
        near = suggest(name, {*scope.given, *visible, *self._inputs, *self._imported}) or suggest(name, weights)
        hint = self._constants.hint_for_computed(join(scope.prefix, name)) or near
        if name in self._values or name in self._imported:
            hint = "A block does not see the layers outside it. Pass them in its `inputs:`, as input, input.1, …"
        raise NetbakeError(f'"{name}" is not an earlier layer, an input or a weight', place=place_of(name), hint=hint)


def takes_inputs(call: LayerCall) -> bool:
    match call.action:
        case Apply(layer_type):
            return layer_type.takes_inputs
        case Chain(calls):
            return takes_inputs(calls[0])
    return True
