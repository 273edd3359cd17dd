"""Tensors of text. Each holds places in a list of labels, which `GraphBuilder.labels` keeps and the report gives."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
import onnx

from netbake.errors import NetbakeError
from netbake.frontend.onnx.call import Call
from netbake.frontend.onnx.files import read_texts
from netbake.frontend.onnx.scope import Value, operator_name
from netbake.graph.builder import GraphBuilder
from netbake.te import Tensor

# The results of these hold elements of their first input.
_MOVERS = frozenset(
    ["Flatten", "Gather", "Identity", "Reshape", "Slice", "Squeeze", "Unsqueeze", "ai.onnx.ml.ArrayFeatureExtractor"]
)
_READERS = frozenset(f"ai.onnx.ml.{name}" for name in ("CategoryMapper", "LabelEncoder", "OneHotEncoder"))


def text_constant(builder: GraphBuilder, name: str, stored: onnx.TensorProto) -> Tensor:
    places = np.arange(len(texts := read_texts(stored)), dtype="int64").reshape(tuple(stored.dims))
    tensor = builder.weight(name, places.shape, "int64", places.view)
    builder.labels[tensor] = tuple(texts)
    return tensor


def labels_of(builder: GraphBuilder, value: Value) -> tuple[str | int, ...] | None:
    return builder.labels.get(value) if isinstance(value, Tensor) else None


def run_with_labels(call: Call, run: Callable[[Call], Sequence[Value]]) -> Sequence[Value]:
    """Runs a node, and passes on its inputs' labels. One that would take their places for numbers is refused."""
    name, lists = operator_name(call.node), [labels_of(call.builder, x) for x in call.inputs]
    if all(labels is None for labels in lists) or name in _READERS:
        return run(call)
    if name == "Cast" and call.attributes.get("to") == onnx.TensorProto.STRING:
        return call.inputs
    if name == "Concat" and None not in lists:
        labels = tuple(dict.fromkeys(label for own in lists for label in own or ()))
        places = {label: place for place, label in enumerate(labels)}
        tables = (np.array([places[label] for label in own or ()], "int64") for own in lists)
        call = dataclasses.replace(
            call, inputs=[call.emit("Gather", *p) for p in zip(tables, call.inputs, strict=True)]
        )
    elif name in _MOVERS and lists[0] is not None and not any(lists[1:]):
        labels = lists[0]
    else:
        raise NetbakeError(
            f"{call.node.op_type} on text or on a map is not supported", hint="Name its input under `outputs`."
        )
    results = run(call)
    call.builder.labels.update((call.tensor(y), labels) for y in results)
    return results
