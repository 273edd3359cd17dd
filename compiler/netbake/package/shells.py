"""What surrounds a model's parameters in their object, and the header of their file."""

from __future__ import annotations

import hashlib
import json
import struct
from collections.abc import Sequence
from pathlib import Path

from netbake.codegen.backend import back_end
from netbake.codegen.data import Blob, ByteOrder, Segment, Shell
from netbake.codegen.names import params_symbol
from netbake.package.params import Shells, segments_of
from netbake.passes.codec import to_json
from netbake.plan.params import FILE_HEADER_BYTES
from netbake.plan.plan import Plan
from netbake.target.cores import ALIGNMENT
from netbake.te import dtypes

FILE_MAGIC, FILE_VERSION = b"NBPARAMS", 1


def make_shells(plan: Plan, cc: Sequence[str], scratch: Path) -> Shells:
    """An object for external parameters holds only the header that the file must start with."""
    shells = [back_end(part.base_target).data_shell(_blob(part), part.base_target, cc, scratch) for part in plan.slices]
    if not plan.storage.is_external:
        return Shells(shells)
    header = _file_header(plan, shells[0].order)
    return Shells([Shell((header.join(pieces),), order) for pieces, order in shells], header)


def _blob(plan: Plan) -> Blob:
    if plan.storage.is_external:  # netbake_bind_params passes it off as a file
        return Blob(params_symbol(plan.name), (Segment(0, "uint8", FILE_HEADER_BYTES),), ALIGNMENT, None)
    widths = (dtypes.size_of(param.tensor.dtype) for param in plan.params)
    alignment = max([plan.variants[0].target.core.vector_bytes, *widths])
    return Blob(params_symbol(plan.name), segments_of(plan.params), alignment, plan.storage.section)


def _file_header(plan: Plan, order: ByteOrder) -> bytes:
    """Numbers are in the target's byte order, so the version also tells a file for the other order."""
    numbers = struct.pack(f"{order}IIQQ", FILE_VERSION, FILE_HEADER_BYTES, plan.params_bytes, len(plan.params))
    return FILE_MAGIC + numbers + _layout_hash(plan)


def _layout_hash(plan: Plan) -> bytes:
    """Covers all that gives the bytes their meaning, and no weight's values."""
    layout = [
        [tensor.name, tensor.dtype, tensor.shape, to_json(recipe), view.dims, offset]
        for tensor, recipe, view, offset in plan.params
    ]
    return hashlib.sha256(json.dumps(layout).encode()).digest()
