"""`onnx.` layers whose operator has no function of its own here, because the standard defines it by others.

Such a layer is imported as a model of one node. This module loads `onnx`, which is slow, so it is imported on demand.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from netbake.frontend.layers.layer import Layer, Operand, Results
from netbake.frontend.layers.operators import attribute_keys, numbered, split_keys
from netbake.frontend.onnx.importer import Importer
from netbake.frontend.spec.validation import Section
from netbake.ops.registry import Static

_ANNOTATIONS: dict[object, Any] = {
    onnx.defs.OpSchema.AttrType.INT: int,
    onnx.defs.OpSchema.AttrType.FLOAT: float,
    onnx.defs.OpSchema.AttrType.STRING: str,
    onnx.defs.OpSchema.AttrType.INTS: Sequence[int],
    onnx.defs.OpSchema.AttrType.FLOATS: Sequence[float],
    onnx.defs.OpSchema.AttrType.TENSOR: Static,
}


@dataclass(frozen=True)
class StandardLayer:
    schema: onnx.defs.OpSchema
    opset: int

    @functools.cached_property
    def keys(self) -> type[Section]:
        usable = {name: attr for name, attr in self.schema.attributes.items() if attr.type in _ANNOTATIONS}
        return attribute_keys(self.schema.name, {n: (_ANNOTATIONS[a.type], a.required) for n, a in usable.items()})

    @property
    def takes_inputs(self) -> bool:
        return self.schema.max_input > 0

    def apply(self, layer: Layer, inputs: Sequence[Operand | None], keys: Section) -> Results:
        attributes, count = split_keys(keys)
        names = ["" if operand is None else f"{layer.name}:input{i}" for i, operand in enumerate(inputs)]
        outputs = [layer.name, *(f"{layer.name}.{i}" for i in range(1, count))]
        node = onnx.helper.make_node(self.schema.name, names, outputs, name=layer.name)
        for name, value in attributes.items():
            stored = onnx.numpy_helper.from_array(value) if isinstance(value, np.ndarray) else value
            kind: Any = self.schema.attributes[name].type
            node.attribute.append(onnx.helper.make_attribute(name, stored, attr_type=kind.value))
        model = onnx.ModelProto(opset_import=[onnx.helper.make_opsetid("", self.opset)])
        model.graph.node.append(node)
        given = {name: layer.typed(x, inputs) for name, x in zip(names, inputs, strict=True) if x is not None}
        return numbered(list(Importer(model, layer.builder, Path, layer.place).run(given, outputs).values()))


@functools.cache
def find_standard_layer(lower_case_name: str, opset: int) -> StandardLayer | None:
    for name in {schema.name for schema in onnx.defs.get_all_schemas() if schema.name.lower() == lower_case_name}:
        if onnx.defs.has(name, opset):
            return StandardLayer(onnx.defs.get_schema(name, opset), opset)
    return None
