"""netbake as an ONNX backend: `prepare(model).run(inputs)`, or `run_model(model, inputs)`.

A model is compiled at its first run, for the shapes of those inputs and for the values of any that decide a shape.
It is compiled again when one of them changes. Keyword arguments are those of `netbake.compile`.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx.backend.base import Backend, BackendRep, namedtupledict

from netbake.errors import NetbakeError, suggest
from netbake.frontend.onnx import import_proto
from netbake.frontend.onnx.inputs import input_type
from netbake.frontend.onnx.model import free_inputs
from netbake.graph.builder import ImportedModel, NotConstantError
from netbake.ops.registry import NEWEST_OPSET
from netbake.run.model import Model, compile_imported
from netbake.te import dtypes
from netbake.te.dtypes import Array

__all__ = ["prepare", "run_model", "run_node", "supports_device"]

Inputs = Mapping[str, ArrayLike] | Sequence[ArrayLike] | Array
Feed = dict[str, Array]


class _Compiled(NamedTuple):
    fixed: Collection[str]
    signature: object
    model: Model


class _PreparedModel(BackendRep):
    def __init__(self, model: onnx.ModelProto, options: Mapping[str, Any]) -> None:
        self._model, self._options = model, options
        self._compiled: list[_Compiled] = []

    def run(self, inputs: Inputs, **_: Any) -> tuple[Any, ...]:
        """Takes the inputs by name or in order. Gives the outputs in order, which can be indexed by name too."""
        feed = _feed(self._model.graph, inputs)
        compiled = self._compiled_for(feed)
        results = compiled.model.run({name: x for name, x in feed.items() if name not in compiled.fixed})
        names = [info.name for info in self._model.graph.output]
        return namedtupledict("Outputs", names)(*(results[name] for name in names))

    def _compiled_for(self, feed: Feed) -> _Compiled:
        for compiled in self._compiled:
            if compiled.signature == _signature(feed, compiled.fixed):
                return compiled
        imported = _import_for(self._model, feed)
        fixed = feed.keys() - imported.graph.inputs.keys()
        self._compiled.append(_Compiled(fixed, _signature(feed, fixed), compile_imported(imported, **self._options)))
        return self._compiled[-1]


def _feed(graph: onnx.GraphProto, inputs: Inputs) -> Feed:
    required, infos = free_inputs(graph), {info.name: info for info in graph.input}
    if not isinstance(inputs, Mapping):
        arrays = [inputs] if isinstance(inputs, np.ndarray) else inputs
        if len(arrays) != len(required):
            raise NetbakeError(f"the model takes {len(required)} inputs, not {len(arrays)}")
        inputs = dict(zip(required, arrays, strict=True))
    for name in required:
        if name not in inputs:
            raise NetbakeError(f'the input "{name}" is missing')
    feed = {}
    for name, given in inputs.items():
        if name not in infos:
            raise NetbakeError(f'the model has no input "{name}"', hint=suggest(name, infos))
        dtype = input_type(infos[name])
        if isinstance(given, np.ndarray) and given.dtype.name != dtype:
            raise NetbakeError(f'the input "{name}" is of type {dtype}, not {given.dtype}')
        feed[name] = np.asarray(given, dtypes.to_numpy(dtype))
    return feed


def _signature(feed: Feed, fixed: Collection[str]) -> object:
    """All that compiled code assumes of its inputs."""
    return {name: (x.shape, x.tobytes() if name in fixed else None) for name, x in feed.items()}


def _import_for(model: onnx.ModelProto, feed: Feed) -> ImportedModel:
    """Fixes the inputs that replace an initializer, and then those that turn out to decide a shape."""
    shapes = {name: x.shape for name, x in feed.items()}
    values = {name: feed[name] for name in sorted(feed.keys() - free_inputs(model.graph))}
    while True:
        try:
            # The start of a Slice decides its shape too, if the end of the axis cuts it short.
            result = import_proto(model, shapes=shapes, values=values, locate=_no_file, constant_slices=True)
            return result.builder.finish(result.inputs, result.outputs)
        except NotConstantError as error:
            values |= {name: feed[name] for name in error.inputs}


def _no_file(location: str) -> Path:
    raise NetbakeError(f'the data in "{location}" has not been loaded', hint="Read the model with onnx.load.")


class _Backend(Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **options: Any) -> _PreparedModel:
        if not cls.supports_device(device):
            raise NetbakeError(f'the device "{device}" is not supported', hint='Use "CPU".')
        # ONNX's test runner passes a case's tolerances along with the options.
        return _PreparedModel(model, {key: value for key, value in options.items() if key not in ("rtol", "atol")})

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **options: Any
    ) -> tuple[Any, ...]:
        feed = dict(zip(filter(None, node.input), map(np.asarray, inputs), strict=True))
        types = {name: onnx.helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in feed.items()}
        infos = [onnx.helper.make_tensor_value_info(name, code, None) for name, code in types.items()]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
        opset = onnx.helper.make_opsetid("", options.pop("opset_version", NEWEST_OPSET))
        model = onnx.helper.make_model(onnx.helper.make_graph([node], "node", infos, outputs), opset_imports=[opset])
        return cls.prepare(model, device, **options).run(feed)


prepare = _Backend.prepare
run_model = _Backend.run_model
run_node = _Backend.run_node
supports_device = _Backend.supports_device
