"""Layers that call one registered operator: `onnx.Resize`, or a plugin's. Its attributes are the keys."""

from __future__ import annotations

import collections.abc
import functools
import inspect
import types
import typing
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, create_model

from netbake.frontend.constants import convert, to_array
from netbake.frontend.layers.layer import Layer, Operand, Results
from netbake.frontend.spec.validation import Section
from netbake.frontend.spec.values import Constant, Several
from netbake.frontend.weights import Stored
from netbake.ops.casting import TYPE_CODES
from netbake.ops.registry import Operator, Static
from netbake.te import Tensor, dtypes

MAX_OUTPUTS = 1024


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
        attributes = {key: _frozen(value) for key, value in keys.model_dump(by_alias=True, exclude_unset=True).items()}
        count = attributes.pop("outputs", None) or attributes.get("num_outputs") or 1
        arguments = [self._argument(layer, inputs, position) for position in range(len(inputs))]
        results = layer.call_many(self.operator.name, arguments, attributes, outputs=count, opset=self.operator.since)
        return {"": results[0], **({str(i): result for i, result in enumerate(results)} if count > 1 else {})}

    def _argument(self, layer: Layer, inputs: Sequence[Operand | None], position: int) -> Tensor | None:
        operand = inputs[position]
        if isinstance(operand, Stored) and self.operator.input_kind(position) != "tensor":
            # Shapes, scales and indices have types of their own, whatever the data's.
            return layer.constants.tensor(operand, "float32" if operand.dtype in dtypes.FLOATS else operand.dtype)
        return None if operand is None else layer.typed(operand, inputs)


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


@functools.lru_cache(maxsize=512)
def _keys_of(operator: Operator) -> type[Section]:
    # Aliases, because an attribute may be called what pydantic has taken, such as "copy".
    fields: dict[str, Any] = {
        f"key_{name}": (_key_type(param), Field(... if param.default is param.empty else None, alias=name))
        for name, param in operator.attributes.items()
    }
    return create_model(operator.name, __base__=Section, outputs=(int, Field(1, gt=0, le=MAX_OUTPUTS)), **fields)


def _key_type(param: inspect.Parameter) -> Any:
    """What the spec's text is read as, going by the attribute's annotation or else by its default."""
    annotation = type(param.default) if param.annotation is param.empty else param.annotation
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
