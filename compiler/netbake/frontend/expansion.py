"""Writes out blocks and repeats, and gives every layer its name and the prefix of its weights."""

from __future__ import annotations

import collections
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from netbake.errors import NetbakeError, blame, suggest
from netbake.frontend import limits
from netbake.frontend.layers import LayerType, find_layer_type, is_exact_op, op_names
from netbake.frontend.spec.document import Fields, Items, Text, Value
from netbake.frontend.spec.schema import Block, LayerKeys
from netbake.frontend.spec.validation import spacing_hint, validate


@dataclass(frozen=True)
class LayerCall:
    """One use of an op. `name` is the whole path, such as "body.0.conv"."""

    name: str
    is_named: bool
    prefix: str
    place: str
    inputs: Sequence[Text | None] | None
    action: Apply | Enter | Chain


@dataclass(frozen=True)
class Apply:
    type: LayerType
    keys: Fields


@dataclass(frozen=True)
class Enter:
    """A block: its calls have a scope of their own."""

    calls: Sequence[LayerCall]


@dataclass(frozen=True)
class Chain:
    """A repeat: each call's result is the next one's first input."""

    calls: Sequence[LayerCall]


def join(*parts: str) -> str:
    return ".".join(part for part in parts if part)


class Expander:
    def __init__(self, blocks: Mapping[str, Block], opset: int) -> None:
        self._blocks, self._opset = blocks, opset
        self._by_lower_case = {name.lower(): name for name in sorted(blocks)}
        self._open_blocks: list[str] = []
        self._count = 0

    def calls(self, layers: Sequence[Fields], scope: str = "", prefix: str = "") -> list[LayerCall]:
        calls, unnamed, common_keys = [], collections.Counter[str](), LayerKeys.key_names()
        for layer in layers:
            keys = Fields(((key, value) for key, value in layer.items() if key not in common_keys), layer.place)
            if "op" not in layer:
                _reject_mistyped_op(keys)
            common = validate(LayerKeys, Fields(((k, v) for k, v in layer.items() if k in common_keys), layer.place))
            label = common.op.lower().removeprefix("onnx.")
            unnamed[label] += common.name is None
            name = join(scope, common.name or f"{label}#{unnamed[label]}")
            own_prefix = (common.name or "") if common.weights is None else common.weights.removesuffix(".")
            with blame(place=layer.place, layer=name):
                calls.append(self._call(common, keys, name, join(prefix, own_prefix)))
        return calls

    def _call(self, common: LayerKeys, keys: Fields, name: str, prefix: str) -> LayerCall:
        self._count += 1
        if self._count + (common.repeat or 0) > limits.LAYERS:
            raise NetbakeError(
                f"with blocks and repeats expanded, the model is past the limit of {limits.LAYERS:,} layers"
            )
        action: Apply | Enter | Chain
        if common.repeat:
            once = common.model_copy(update={"repeat": None, "inputs": None})
            action = Chain([self._call(once, keys, f"{name}.{i}", join(prefix, str(i))) for i in range(common.repeat)])
        elif block := self._block_named(common.op):
            action = Enter(self._block_calls(block, keys, name, prefix))
        elif layer_type := find_layer_type(common.op, self._opset):
            action = Apply(layer_type, keys)
        else:
            hint = suggest(common.op, [*self._blocks, *op_names()])
            hint += "\nAn op is a built-in layer, a block, `onnx.` and an ONNX operator, or an operator from `plugins`."
            raise NetbakeError(f'unknown op "{common.op}"', place=common.op.place, hint=hint.strip())
        return LayerCall(name, common.name is not None, prefix, keys.place, common.inputs, action)

    def _block_named(self, op: str) -> str | None:
        """Case is ignored only when nothing has the exact name, so that a block `Linear` can use `linear`."""
        if op in self._blocks:
            return op
        return None if is_exact_op(op) else self._by_lower_case.get(op.lower())

    def _block_calls(self, name: str, given: Fields, scope: str, prefix: str) -> list[LayerCall]:
        if name in self._open_blocks:
            cycle = " -> ".join([*self._open_blocks[self._open_blocks.index(name) :], name])
            hint = "A block hides the built-in op of its name, inside itself too." if is_exact_op(name) else ""
            raise NetbakeError(f"block cycle: {cycle}", hint=hint)
        if len(self._open_blocks) == limits.NESTING:
            raise NetbakeError(f"blocks nest past the limit of {limits.NESTING} levels")
        block = self._blocks[name]
        arguments: dict[str, Value] = dict(block.args.items())
        for key, value in given.items():
            if key not in arguments:
                hint = spacing_hint(key) or suggest(key, [*arguments, *LayerKeys.key_names()])
                raise NetbakeError(f'unknown key "{key}" for the block "{name}"', place=given.place_of(key), hint=hint)
            arguments[key] = arguments[key] if value is None else value
        for key, value in arguments.items():
            if value is None:
                raise NetbakeError(f'the block "{name}" needs the key "{key}"')
        self._open_blocks.append(name)
        calls = self.calls([_substitute_fields(layer, arguments) for layer in block.layers], scope, prefix)
        self._open_blocks.pop()
        return calls


def _reject_mistyped_op(keys: Fields) -> None:
    for key in keys:
        if key.lower().partition(":")[0] in ("op", "ops", "type", "operator"):
            hint = spacing_hint(key) or 'Did you mean "op"?'
            raise NetbakeError(f'unknown key "{key}"', place=keys.place_of(key), hint=hint)


def _substitute_fields(fields: Fields, arguments: Mapping[str, Value]) -> Fields:
    return Fields(((key, _substitute(value, arguments)) for key, value in fields.items()), fields.place)


def _substitute(value: Value, arguments: Mapping[str, Value]) -> Value:
    """An argument keeps its own place, so a fault in it is reported where it was written."""
    if isinstance(value, Items):
        return Items((_substitute(item, arguments) for item in value), value.place)
    if isinstance(value, Text) and value.startswith("$"):
        if value[1:] not in arguments:
            hint = suggest(value, [f"${name}" for name in arguments])
            raise NetbakeError(f'the block has no argument "{value[1:]}"', place=value.place, hint=hint)
        return arguments[value[1:]]
    return value
