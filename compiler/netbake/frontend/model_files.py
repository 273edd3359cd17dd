"""Reads an ONNX or TFLite file into a `Source`. Without a spec, this loads neither YAML nor pydantic."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field
from pathlib import Path

from netbake.errors import blame
from netbake.frontend.dims import Dims, check_dims, read_dims
from netbake.frontend.files import Locate, Reference, find, is_tflite, resolve, show
from netbake.frontend.spec.document import Text
from netbake.graph.builder import GraphBuilder, ImportedModel
from netbake.te import Tensor
from netbake.te.dtypes import Array

# From a file's inputs, its own outputs and the names of all its tensors to those that are to be imported.
Wanted = Callable[[Sequence[str], Sequence[str], Set[str]], list[str]]


@dataclass(frozen=True)
class Source:
    """A model as its layers or its file have it. `value` finds what `outputs` and `state` may name."""

    builder: GraphBuilder
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]
    value: Callable[[str], Tensor]
    dimensions: Collection[str]  # the names that `dims` may have, besides those that the spec's shapes use
    state: Mapping[Text, Text] = field(default_factory=dict)  # the spec's, with its globs written out


def import_file(src: str, dims: Dims, locate: Locate) -> ImportedModel:
    """With the file's own interface."""
    sizes = read_dims({}, dims)
    source = read_model_file(src, find(src, locate), {}, {}, lambda inputs, own, tensors: [*own], sizes, locate)
    check_dims(sizes, source.dimensions)
    return source.builder.finish(source.inputs, source.outputs)


def read_model_file(
    file: Reference,
    path: Path,
    shapes: Mapping[str, Sequence[int]],
    values: Mapping[str, Array],
    wanted: Wanted,
    dims: Mapping[str, int],
    locate: Locate,
) -> Source:
    """`shapes` and `values` are those that are given to inputs."""
    with blame(place=show(file)):
        if is_tflite(file, path):
            return _import_tflite(file, path, shapes, values, wanted)
        from netbake.frontend.onnx import OWN_FILE, free_inputs, import_proto, read_structure, tensor_names

        proto = read_structure(path)
        model = import_proto(
            proto,
            shown=show(file),
            dims=dims,
            shapes=shapes,
            values=values,
            locate=lambda name: path if name == OWN_FILE else find(resolve(file, name), locate),
            outputs=wanted(
                free_inputs(proto.graph), [info.name for info in proto.graph.output], tensor_names(proto.graph)
            ),
        )
    return Source(model.builder, model.inputs, model.outputs, model.outputs.__getitem__, model.dimensions)


def _import_tflite(
    file: Reference, path: Path, shapes: Mapping[str, Sequence[int]], values: Mapping[str, Array], wanted: Wanted
) -> Source:
    from netbake.frontend.tflite import TfliteModel, read_file

    model, builder = TfliteModel(read_file(path)), GraphBuilder()
    chosen = wanted([*model.inputs], [*model.outputs], model.tensors.keys())
    inputs, outputs = model.build(builder, show(file), shapes, values, chosen)
    return Source(builder, inputs, outputs, outputs.__getitem__, ())
