"""A model's parameters as bytes: in an object, or in a file of their own. runtime/core.c checks the file."""

from __future__ import annotations

import hashlib
import json
import struct
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from netbake.codegen.backend import back_end
from netbake.codegen.data import Blob, Segment, write_segments
from netbake.codegen.names import params_symbol
from netbake.passes.codec import to_json
from netbake.plan.params import FILE_CHECKSUM_BYTES, FILE_HEADER_BYTES
from netbake.plan.plan import Plan
from netbake.target.cores import ALIGNMENT
from netbake.te import dtypes
from netbake.te.dtypes import Array

FILE_MAGIC, FILE_VERSION = b"NBPARAMS", 1


def write_linked(path: Path, plan: Plan, values: Iterable[Array], cc: Sequence[str]) -> None:
    """`values` has each slab of the plan's parameters as it is stored."""
    widths = (dtypes.size_of(param.tensor.dtype) for param in plan.params)
    alignment = max([plan.variants[0].target.core.vector_bytes, *widths])
    blob = Blob(params_symbol(plan.name), _segments(plan), alignment, plan.storage.section)
    back_end(plan.base_target).write_data_object(path, blob, values, plan.base_target, cc)


def write_external(path: Path, file: Path, plan: Plan, values: Iterable[Array], cc: Sequence[str]) -> None:
    """The object holds only the header that the file must start with, so retraining leaves it as it was."""
    target, (segments, header) = plan.base_target, _file_header(plan)
    blob = Blob(params_symbol(plan.name), segments, ALIGNMENT, None)  # netbake_bind_params passes it off as a file
    back_end(target).write_data_object(path, blob, header, target, cc)
    order = back_end(target).byte_order(target, cc)
    with file.open("w+b") as output:
        output.truncate(plan.params_bytes - FILE_CHECKSUM_BYTES)
        write_segments(output, 0, segments, header, order)
        write_segments(output, 0, _segments(plan), values, order)
        output.seek(0)
        checksum = 0
        while chunk := output.read(1 << 20):
            checksum = zlib.crc32(chunk, checksum)
        output.write(struct.pack(f"{order}I", checksum))


def layout_hash(plan: Plan) -> bytes:
    """Covers all that gives the bytes their meaning, and no weight's values."""
    layout = [
        [tensor.name, tensor.dtype, tensor.shape, to_json(recipe), view.dims, offset]
        for tensor, recipe, view, offset in plan.params
    ]
    return hashlib.sha256(json.dumps(layout).encode()).digest()


def _file_header(plan: Plan) -> tuple[tuple[Segment, ...], list[Array]]:
    """Numbers are in the target's byte order, so the version also tells a file for the other order."""
    fields = {
        0: np.frombuffer(FILE_MAGIC, "uint8"),
        8: np.array([FILE_VERSION, FILE_HEADER_BYTES], "uint32"),
        16: np.array([plan.params_bytes, len(plan.params)], "uint64"),
        32: np.frombuffer(layout_hash(plan), "uint8"),
    }
    return tuple(Segment(offset, field.dtype.name, field.size) for offset, field in fields.items()), [*fields.values()]


def _segments(plan: Plan) -> tuple[Segment, ...]:
    slabs = ((param.offset, param.tensor.dtype, slab) for param in plan.params for slab in param.slabs)
    return tuple(Segment(at + slab.offset * dtypes.size_of(dtype), dtype, slab.view.span) for at, dtype, slab in slabs)
