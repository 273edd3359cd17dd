"""Models in the formats of the peers that do not read ONNX. Each is written once, into build/benchmarks."""

from __future__ import annotations

import hashlib
import importlib.metadata
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

from benchmarks import suite
from benchmarks.downloads import Unavailable
from benchmarks.second_set import declare_shape
from benchmarks.suite import Subject
from netbake.te.dtypes import Array

CONVERTER = suite.ROOT.parent / "shared" / "convert.py"
_PROBED_ROWS = 16  # pnnx tries a model on random indices below this, whatever inputs it is given


def converted(model: Subject, suffix: str) -> Path:
    """One of the files that `CONVERTER` writes: ".tflite", "_int8.tflite" or "_int8.onnx"."""

    def write(folder: Path) -> None:
        if not CONVERTER.exists():
            raise Unavailable(f"it is converted by {CONVERTER}, which is missing")
        (source := folder / f"{model.name}.onnx").symlink_to(model.path.resolve())
        _run(CONVERTER.name, [sys.executable, CONVERTER, ".", model.name], folder)
        source.unlink()

    return _once(model, "tflite", write) / f"{model.name}{suffix}"


def as_tflite(model: Subject, inputs: Mapping[str, Array]) -> Path:
    if {name: value.shape for name, value in inputs.items()} != {"x": (1, 3, 224, 224)}:
        raise Unavailable(f"{CONVERTER.name} writes a .tflite only for convolutional classifiers of 224 x 224 pixels")
    return converted(model, ".tflite")


def as_ncnn(model: Subject, inputs: Mapping[str, Array]) -> Path:
    """The folder of pnnx's files, which start with "model". Their weights stay float32."""
    try:
        # The package's Python wrapper would import PyTorch, which its program does not need.
        program = Path(str(importlib.metadata.distribution("pnnx").locate_file("pnnx/pnnx")))
    except importlib.metadata.PackageNotFoundError as error:
        raise Unavailable("pnnx is not installed") from error

    def write(folder: Path) -> None:
        onnx.save(_for_pnnx(onnx.load(model.path), inputs), source := folder / "model.onnx")
        _run("pnnx", [program, source.name, "fp16=0"], folder)
        for unused in (source, *folder.glob("model*pnnx*")):
            unused.unlink()

    return _once(model, "ncnn", write)


def _for_pnnx(model: onnx.ModelProto, inputs: Mapping[str, Array]) -> onnx.ModelProto:
    """The same function with fixed shapes, and without what is known to stop pnnx."""
    lookups = [node.input for node in model.graph.node if node.op_type == "Gather" and node.input[1] in inputs]
    tables, indices = ({lookup[place] for lookup in lookups} for place in (0, 1))
    for table in model.graph.initializer:
        if table.name in tables and table.dims[0] < _PROBED_ROWS:
            longer = np.resize(numpy_helper.to_array(table), (_PROBED_ROWS, *table.dims[1:]))
            table.CopyFrom(numpy_helper.from_array(longer, table.name))
    del model.graph.value_info[:]
    for tensor in (tensor for tensor in model.graph.input if tensor.name in inputs):
        declare_shape(tensor, inputs[tensor.name].shape)
        if tensor.name not in indices:  # ncnn cannot cast, so a mask comes as floats
            tensor.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return _with_split_sizes(model)


def _with_split_sizes(model: onnx.ModelProto) -> onnx.ModelProto:
    """pnnx loses the sizes of an even split unless they are an input, which they may be since opset 13."""
    splits = [node for node in model.graph.node if node.op_type == "Split" and len(node.input) == 1]
    if not splits or max(opset.version for opset in model.opset_import) < 13:
        return model
    shapes = {x.name: x.type.tensor_type.shape.dim for x in onnx.shape_inference.infer_shapes(model).graph.value_info}
    for node in splits:
        if [attribute.name for attribute in node.attribute] == ["axis"] and node.input[0] in shapes:
            count, length = len(node.output), shapes[node.input[0]][node.attribute[0].i].dim_value
            node.input.append(name := f"{node.output[0]}.sizes")
            model.graph.initializer.append(numpy_helper.from_array(np.full(count, length // count), name))
    return model


def _once(model: Subject, kind: str, write: Callable[[Path], None]) -> Path:
    """A folder that `write` has filled. Its name changes with the model, since users' files may."""
    with model.path.open("rb") as file:
        folder = suite.WORK / f"{model.name}-{hashlib.file_digest(file, 'sha256').hexdigest()[:8]}-{kind}"
    if not folder.exists():
        suite.WORK.mkdir(parents=True, exist_ok=True)
        # An interrupted run must not leave half a model for the next.
        with tempfile.TemporaryDirectory(dir=suite.WORK) as scratch:
            (draft := Path(scratch, "draft")).mkdir()
            write(draft)
            draft.replace(folder)
    return folder


def _run(name: str, command: Sequence[str | Path], folder: Path) -> None:
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2]
        raise Unavailable(f"{name} failed: {reason}")
