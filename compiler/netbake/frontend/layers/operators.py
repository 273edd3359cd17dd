"""Layers that call one registered operator: `onnx.Resize`, or a plugin's. Its attributes are the keys."""

from __future__ import annotations

import collections.abc
import functools
import types
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, create_model

from netbake.frontend import limits
from netbake.frontend.constants import convert, to_array
from netbake.frontend.layers.layer import Layer, Operand, Results
from netbake.frontend.spec.validation import Section
from netbake.frontend.spec.values import Constant, Several
from netbake.frontend.weights import Stored
from netbake.ops.casting import TYPE_CODES
from netbake.ops.registry import Operator, Static
from netbake.te import Tensor, dtypes


@dataclass(frozen=True)
class OperatorLayer:
    operator: Operator

    @property
    def keys(self) -> type[Section]:
        return _keys_of(self.operator)

    @property
    def takes_inputs(self) -> bool:
        return bool(self.operator.inputs)

    def apply(self, layer: Layer, inputs: Sequence[Operand | None], keys: Section) -> Results:
        attributes, count = split_keys(keys)
        arguments = [self._argument(layer, inputs, position) for position in range(len(inputs))]
        results = layer.call_many(self.operator.name, arguments, attributes, outputs=count, opset=self.operator.since)
        return numbered(results)

    def _argument(self, layer: Layer, inputs: Sequence[Operand | None], position: int) -> Tensor | None:
        operand = inputs[position]
        if isinstance(operand, Stored) and self.operator.input_kind(position) != "tensor":
            # Shapes, scales and indices have types of their own, whatever the data's.
            return layer.constants.tensor(operand, "float32" if operand.dtype in dtypes.FLOATS else operand.dtype)
        return None if operand is None else layer.typed(operand, inputs)


def attribute_keys(op: str, attributes: Mapping[str, tuple[Any, bool]]) -> type[Section]:
    """The keys of an operator's layer, given each attribute's annotation and whether it is required."""
    # Aliases, because an attribute may have a name that pydantic has taken, such as "copy".
    fields: dict[str, Any] = {
        f"key_{name}": (_key_type(annotation), Field(... if required else None, alias=name))
        for name, (annotation, required) in attributes.items()
    }
    return create_model(op, __base__=Section, outputs=(int, Field(1, gt=0, le=limits.OUTPUTS)), **fields)


def split_keys(keys: Section) -> tuple[dict[str, Any], int]:
    """The attributes that the spec gives, and the number of results that it asks for."""
    given = {name.removeprefix("key_"): value for name, value in keys if name in keys.model_fields_set}
    count = given.pop("outputs", None) or min(max(given.get("num_outputs", 1), 1), limits.OUTPUTS)
    return {name: tuple(value) if isinstance(value, list) else value for name, value in given.items()}, count


def numbered(results: Sequence[Tensor]) -> Results:
    return {"": results[0], **{str(i): result for i, result in enumerate(results) if len(results) > 1}}


@functools.lru_cache(maxsize=512)
def _keys_of(operator: Operator) -> type[Section]:
    attributes = {}
    for name, param in operator.attributes.items():
        # A plugin may leave out annotations, and then the default shows the type.
        annotation = type(param.default) if param.annotation is param.empty else param.annotation
        attributes[name] = annotation, param.default is param.empty
    return attribute_keys(operator.name, attributes)


def _key_type(annotation: Any) -> Any:
    """What the spec's text is read as."""
    if typing.get_origin(annotation) in (types.UnionType, typing.Union):
        annotation = next(choice for choice in typing.get_args(annotation) if choice is not types.NoneType)
    if annotation is int:
        return Annotated[int, Field(ge=-(2**63), lt=2**63), BeforeValidator(_whole_number)]
    if annotation in (float, str, bool) or typing.get_origin(annotation) is typing.Literal:
        return annotation
    if annotation in (Static, Tensor):
        return Annotated[Constant, AfterValidator(_tensor)]
    if typing.get_origin(annotation) in (collections.abc.Sequence, list, tuple):
        return Several[typing.get_args(annotation)[0]]  # type: ignore[misc]
    return Constant


def _whole_number(value: object) -> object:
    """ONNX spells flags and element types as integers. People write `true` and `float32`."""
    return {"true": 1, "false": 0, **TYPE_CODES}.get(value.lower(), value) if isinstance(value, str) else value


def _tensor(numbers: Any) -> Static:
    array = to_array(numbers)
    return convert(array, "float32") if array.dtype.name in dtypes.FLOATS else array
