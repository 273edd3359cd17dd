"""Reads a model's bytes without those of its large tensors, which Protocol Buffers would copy twice over.

Each of those becomes external data that lies in the model's own file.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import onnx
from google.protobuf.message import DecodeError

OWN_FILE = "<the model's own file>"  # as the location of external data

_LARGE_BYTES = 1 << 14  # less is quicker to copy than to look into
_MAX_DEPTH = 32
_VARINT, _SIZED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}  # by wire type


class _Field(NamedTuple):
    """Positions in the file: of its tag, of what it holds, and just past it."""

    number: int
    start: int
    content: int
    end: int


def read_outline(path: Path) -> bytes:
    """Whatever is malformed stays as it is, for Protocol Buffers to judge."""
    with path.open("rb") as file:
        return _message(file, 0, path.stat().st_size, onnx.ModelProto.DESCRIPTOR, 0)


def _message(file: BinaryIO, start: int, end: int, descriptor: Any, depth: int) -> bytes:
    with contextlib.suppress(DecodeError):
        large = [field for field in _sized_fields(file, start, end) if field.end - field.content >= _LARGE_BYTES]
        if descriptor is onnx.TensorProto.DESCRIPTOR:
            return _tensor(file, start, end, large)
        parts, done = [], start
        for field in large if depth < _MAX_DEPTH else ():
            if kind := getattr(descriptor.fields_by_number.get(field.number), "message_type", None):
                inner = _message(file, field.content, field.end, kind, depth + 1)
                parts += [
                    _read(file, done, field.start),
                    _varint(field.number << 3 | _SIZED),
                    _varint(len(inner)),
                    inner,
                ]
                done = field.end
        return b"".join([*parts, _read(file, done, end)])
    return _read(file, start, end)


def _tensor(file: BinaryIO, start: int, end: int, large: list[_Field]) -> bytes:
    if [field.number for field in large] == [onnx.TensorProto.RAW_DATA_FIELD_NUMBER]:
        [data] = large
        tensor = onnx.TensorProto.FromString(_read(file, start, data.start) + _read(file, data.end, end))
        if tensor.data_location != tensor.EXTERNAL and not tensor.external_data and not tensor.HasField("raw_data"):
            tensor.data_location = tensor.EXTERNAL
            for key, value in {"location": OWN_FILE, "offset": data.content, "length": data.end - data.content}.items():
                tensor.external_data.add(key=key, value=str(value))
            return bytes(tensor.SerializeToString())
    return _read(file, start, end)


def _sized_fields(file: BinaryIO, start: int, end: int) -> Iterator[_Field]:
    while file.seek(start) < end:
        number, wire_type = divmod(_read_varint(file), 8)
        if wire_type not in (_VARINT, _SIZED, *_FIXED_BYTES):
            raise DecodeError
        value = _FIXED_BYTES.get(wire_type) or _read_varint(file)
        field = _Field(number, start, file.tell(), file.tell() + (0 if wire_type == _VARINT else value))
        if (start := field.end) > end:
            raise DecodeError
        if wire_type == _SIZED:
            yield field


def _read(file: BinaryIO, start: int, end: int) -> bytes:
    file.seek(start)
    return file.read(end - start)


def _read_varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return value
    raise DecodeError


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _varint(value >> 7)
