"""Reads a model's file, and the tensors that it stores in itself or beside itself."""

from __future__ import annotations

import math
import posixpath
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PureWindowsPath

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message

from netbake.errors import NetbakeError, blame
from netbake.frontend.limits import check_tensor
from netbake.frontend.onnx.outline import OWN_FILE, read_outline
from netbake.graph.builder import Loader
from netbake.ops.casting import element_type
from netbake.te import dtypes
from netbake.te.dtypes import Array

Locate = Callable[[str], Path]

MAX_FILE_BYTES = 2**31 - 1  # Protocol Buffers' own limit

_NIBBLE_TYPES: dict[int, str] = {onnx.TensorProto.INT4: "int4", onnx.TensorProto.UINT4: "uint4"}
NIBBLE_ZEROS = {"int4": 8, "uint4": 0}  # the level that stands for 0


def read_structure(path: Path) -> onnx.ModelProto:
    """As `read_model`, but large tensors stay where they are: as external data, whose location is `OWN_FILE`."""
    return read_model(path, read_outline)


def read_model(path: Path, read: Callable[[Path], bytes] = Path.read_bytes) -> onnx.ModelProto:
    """Like the files of external data, `path` comes from `find`, which has checked that it can be read."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise NetbakeError("an ONNX file holds 2 GiB at most", hint="Save the weights as external data.")
    data = read(path)
    try:
        model: onnx.ModelProto = onnx.ModelProto.FromString(data)
    except DecodeError:
        raise _not_a_model(data) from None
    # A file cut between two fields still parses, but the opsets come after the graph.
    if not model.HasField("graph") or (model.ir_version >= 3 and not model.opset_import):
        raise _not_a_model(data)
    _decode_text(model)
    return model


def _decode_text(message: Message) -> None:
    """Protocol Buffers gives bytes for text that is not UTF-8, which some exporters write."""

    def decoded(text: str | bytes) -> str:
        return text if isinstance(text, str) else text.decode(errors="backslashreplace")

    if isinstance(message, onnx.TensorProto):  # listing its fields would copy its data
        named = (message.DESCRIPTOR.fields_by_name[name] for name in ("name", "external_data"))
        fields = [(field, getattr(message, field.name)) for field in named]
    else:
        fields = message.ListFields()
    for field, value in fields:
        if field.type == field.TYPE_MESSAGE:
            for part in [value] if isinstance(value, Message) else value:
                _decode_text(part)
        elif field.type == field.TYPE_STRING and isinstance(value, bytes):
            setattr(message, field.name, decoded(value))
        elif field.type == field.TYPE_STRING and not isinstance(value, str):
            value[:] = map(decoded, list(value))


def _not_a_model(data: bytes) -> NetbakeError:
    if not data:
        return NetbakeError("the file is empty")
    if data.startswith((b"PK\x03\x04", b"\x80")):
        hint = "Convert a PyTorch model with torch.onnx.export; unpack an archive first."
        return NetbakeError("the file is a zip archive or a pickle, not an ONNX model", hint=hint)
    if data[:256].lstrip().startswith(b"<"):
        return NetbakeError("the file is a web page, not an ONNX model", hint="Download the raw file.")
    return NetbakeError("the file is truncated, damaged or not an ONNX model")


def external_files(model: onnx.ModelProto) -> list[str]:
    """The files that hold a model's external data, relative to its folder."""
    locations = dict.fromkeys(map(external_location, stored_tensors(model)))
    return [location for location in locations if location and location != OWN_FILE]


def stored_tensors(model: onnx.ModelProto) -> list[onnx.TensorProto]:
    """Those of the model, its subgraphs and its functions."""

    def in_graph(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
        yield from graph.initializer
        yield from (part for sparse in graph.sparse_initializer for part in (sparse.values, sparse.indices))
        yield from in_nodes(graph.node)

    def in_nodes(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.TensorProto]:
        for attribute in (attribute for node in nodes for attribute in node.attribute):
            if attribute.HasField("t"):
                yield attribute.t
            if attribute.HasField("g"):
                yield from in_graph(attribute.g)

    return [*in_graph(model.graph), *in_nodes(node for function in model.functions for node in function.node)]


def external_location(tensor: onnx.TensorProto) -> str | None:
    """The file that holds a tensor's data, relative to the model's folder, if the tensor does not."""
    if tensor.data_location != onnx.TensorProto.EXTERNAL:
        return None
    given = next((entry.value for entry in tensor.external_data if entry.key == "location"), "")
    location = posixpath.normpath(given.replace("\\", "/"))
    if location == "." or "\0" in location:
        raise NetbakeError(f'the tensor "{tensor.name}" has external data, but names no file for it')
    if PureWindowsPath(location).anchor or location.split("/")[0] == "..":
        raise NetbakeError(
            f'the external data of "{tensor.name}" is in "{given}", outside the model\'s folder',
            hint="Save the model again with its data beside it.",
        )
    return location


def open_tensor(
    tensor: onnx.TensorProto | onnx.SparseTensorProto, name: str, locate: Locate, place: str
) -> tuple[tuple[int, ...], str, Loader]:
    """A tensor's shape and type, and a function that reads its values."""
    shape = _shape(tensor, name)
    if isinstance(tensor, onnx.SparseTensorProto):
        _, dtype, values = open_tensor(tensor.values, name, locate, place)
        _, _, indices = open_tensor(tensor.indices, name, locate, place)

        def read() -> Array:
            return _densify(shape, values(), indices())
    else:
        dtype, location = element_type(tensor.data_type), external_location(tensor)
        read = (
            _open_external(tensor, name, location, locate, dtype, shape) if location else lambda: _read_embedded(tensor)
        )
    return _checked(name, shape, dtype, read, place)


def nibble_type(tensor: onnx.TensorProto | onnx.SparseTensorProto) -> str | None:
    return _NIBBLE_TYPES.get(tensor.data_type) if isinstance(tensor, onnx.TensorProto) else None


def open_nibbles(
    tensor: onnx.TensorProto, name: str, locate: Locate, place: str
) -> tuple[tuple[int, ...], str, Loader]:
    """As `open_tensor`, for int4 and uint4. Each value becomes a uint8 level from 0 to 15."""
    shape, location = _shape(tensor, name), external_location(tensor)
    count, zero = math.prod(shape), NIBBLE_ZEROS[_NIBBLE_TYPES[tensor.data_type]]
    size = (count + 1) // 2

    def embedded() -> Array:
        return (
            np.frombuffer(tensor.raw_data, "uint8") if tensor.raw_data else np.array(tensor.int32_data).astype("uint8")
        )

    read_pairs = _open_external(tensor, name, location, locate, "uint8", (size,)) if location else embedded

    def read() -> Array:
        pairs = read_pairs().reshape(size)
        return np.asarray(np.stack([pairs & 15, pairs >> 4], 1).ravel()[:count] ^ zero).reshape(shape)

    return _checked(name, shape, "uint8", read, place)


def _shape(tensor: onnx.TensorProto | onnx.SparseTensorProto, name: str) -> tuple[int, ...]:
    if any(extent < 0 for extent in tensor.dims):
        raise NetbakeError(f'the tensor "{name}" has the shape {list(tensor.dims)}')
    return tuple(tensor.dims)


def _checked(
    name: str, shape: tuple[int, ...], dtype: str, read: Loader, place: str
) -> tuple[tuple[int, ...], str, Loader]:
    check_tensor(f'the tensor "{name}"', shape, dtypes.size_of(dtype))

    def load() -> Array:
        with blame(place=place):
            try:
                return read()
            except (ValueError, IndexError, OSError):
                raise _misfit(name, shape) from None

    return shape, dtype, load


def _misfit(name: str, shape: Iterable[int]) -> NetbakeError:
    return NetbakeError(f'the data of "{name}" does not fit its shape {list(shape)}')


def read_texts(tensor: onnx.TensorProto) -> list[str]:
    if len(tensor.string_data) != math.prod(tensor.dims) or any(extent < 0 for extent in tensor.dims):
        raise _misfit(tensor.name, tensor.dims)
    return [text.decode(errors="replace") for text in tensor.string_data]


def _read_embedded(tensor: onnx.TensorProto) -> Array:
    return np.asarray(onnx.numpy_helper.to_array(tensor), dtypes.to_numpy(element_type(tensor.data_type)))


def _open_external(
    tensor: onnx.TensorProto, name: str, location: str, locate: Locate, element: str, shape: tuple[int, ...]
) -> Loader:
    dtype, count = dtypes.to_numpy(element), math.prod(shape)
    entries, size = {entry.key: entry.value for entry in tensor.external_data}, count * dtype.itemsize
    offset, length = entries.get("offset", "0"), entries.get("length", str(size))
    if location == OWN_FILE and length != str(size):
        raise _misfit(name, tensor.dims)
    if not offset.isdecimal() or length != str(size):
        raise NetbakeError(f'"{name}" takes {size} bytes, but its external data has {length} at offset {offset}')
    path = locate(location)
    if (available := path.stat().st_size) < (end := int(offset) + size):
        raise NetbakeError(f'"{location}" is truncated: it has {available} bytes, and "{name}" ends at {end}')

    def read() -> Array:
        words = np.fromfile(path, f"<u{dtype.itemsize}", count, offset=int(offset))
        return words.astype(f"=u{dtype.itemsize}", copy=False).view(dtype).reshape(shape)

    return read


def _densify(shape: tuple[int, ...], values: Array, indices: Array) -> Array:
    dense = np.zeros(shape, values.dtype)
    dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)] = values
    return dense
