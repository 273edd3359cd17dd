"""Operators by name and opset. An operator is one function that builds blocks, and its signature is its schema.

Inputs are positional, and their annotations say what the function is given:

- `Tensor`: a tensor, whose values stay out of the graph even if they are constant;
- `Static`: the values themselves, which must be known at build time (shapes, axes);
- `Tensor | Static`: the values if they are known (indices, exponents), and else a tensor.

Attributes are keyword-only. One called `outputs` is given the number of outputs that the model asks for.
"""

from __future__ import annotations

import inspect
import typing
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np

from netbake import te
from netbake.errors import NetbakeError, suggest
from netbake.te import Tensor
from netbake.te.dtypes import HALVES

Static: TypeAlias = np.ndarray[Any, Any]
Argument: TypeAlias = Tensor | Static | None
InputKind: TypeAlias = Literal["tensor", "static", "either"]

OLDEST_OPSET, NEWEST_OPSET = 7, 29

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(frozen=True)
class Operator:
    name: str
    since: int
    function: Callable[..., Tensor | Sequence[Tensor]]
    widens: bool

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function, eval_str=True)

    @cached_property
    def inputs(self) -> list[inspect.Parameter]:
        return [param for param in self.signature.parameters.values() if param.kind != param.KEYWORD_ONLY]

    @cached_property
    def attributes(self) -> dict[str, inspect.Parameter]:
        keywords = (param for param in self.signature.parameters.values() if param.kind == param.KEYWORD_ONLY)
        return {param.name: param for param in keywords if param.name != "outputs"}

    def input_at(self, position: int) -> inspect.Parameter:
        if position < len(self.inputs):
            return self.inputs[position]
        if self.inputs and self.inputs[-1].kind == inspect.Parameter.VAR_POSITIONAL:
            return self.inputs[-1]
        raise NetbakeError(f"{self.name} takes at most {len(self.inputs)} inputs")

    def input_kind(self, position: int) -> InputKind:
        annotation = self.input_at(position).annotation
        choices = (annotation, *typing.get_args(annotation))
        return "tensor" if Static not in choices else "either" if Tensor in choices else "static"

    def __call__(self, inputs: Sequence[Argument], attributes: Mapping[str, Any], outputs: int) -> list[Tensor]:
        """Checks a call against the signature, and builds the blocks of its first `outputs` results."""
        self._check(inputs, attributes)
        inputs = [
            te.literal(x) if isinstance(x, np.ndarray) and self.input_kind(position) == "tensor" else x
            for position, x in enumerate(inputs)
        ]
        keywords = {**attributes, "outputs": outputs} if "outputs" in self.signature.parameters else attributes
        half = next((x.dtype for x in inputs if self.widens and isinstance(x, Tensor) and x.dtype in HALVES), None)
        if half:
            inputs = [x.astype("float32") if isinstance(x, Tensor) and x.dtype in HALVES else x for x in inputs]
        returned = self.function(*inputs, **keywords)
        results = [returned] if isinstance(returned, Tensor) else list(returned)
        if len(results) < outputs:
            raise NetbakeError(f"{self.name} gives {len(results)} outputs here, not {outputs}")
        return [y.astype(half) if half and y.dtype == "float32" else y for y in results[:outputs]]

    def _check(self, inputs: Sequence[Argument], attributes: Mapping[str, Any]) -> None:
        for name in attributes:
            if name not in self.attributes:
                raise NetbakeError(f'{self.name} has no attribute "{name}"', hint=suggest(name, self.attributes))
        for name, param in self.attributes.items():
            if param.default is param.empty and name not in attributes:
                raise NetbakeError(f'{self.name} needs the attribute "{name}"')
        for position, param in enumerate(self.inputs):
            is_absent = position >= len(inputs) or inputs[position] is None
            if is_absent and param.default is param.empty and param.kind != param.VAR_POSITIONAL:
                raise NetbakeError(f'{self.name} needs the input "{param.name}"')


_OPERATORS: dict[str, dict[int, Operator]] = {}


def operator(name: str, *, since: int = 1, widens: bool = True) -> Callable[[F], F]:
    """Registers the meaning that an operator has from opset `since` on. Outside ONNX's domain it is "domain.Name".

    Unless `widens` is false, the function sees 16-bit floats as float32, and its float32 results are rounded back.
    """

    def register(function: F) -> F:
        versions = _OPERATORS.setdefault(name, {})
        if since in versions:
            raise NetbakeError(f'the operator "{name}" is already defined for opset {since}')
        versions[since] = Operator(name, since, function, widens)
        return function

    return register


def find_operator(name: str, opset: int) -> Operator | None:
    versions = _OPERATORS.get(name, {})
    return versions.get(max((since for since in versions if since <= opset), default=-1))


def operator_names() -> list[str]:
    return sorted(_OPERATORS)


def choice(name: str, value: str, choices: Collection[str]) -> str:
    """An attribute that is one of a few words."""
    if value not in choices:
        raise NetbakeError(f'{name} cannot be "{value}"', hint=suggest(value, choices))
    return value


def integers(name: str, values: Static | Sequence[int], count: int | None = None) -> list[int]:
    """A static input as a list, of `count` values if that is given."""
    array = np.asarray(values)
    if array.ndim > 1 or (array.size and array.dtype.kind not in "iu") or count not in (None, array.size):
        raise NetbakeError(f"{name} must be {'a list of' if count is None else count} integers, not {array.tolist()}")
    return [int(value) for value in array.flat]
