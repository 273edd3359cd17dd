"""A model's parameters as bytes: in an object, or in a file of their own. runtime/core.c checks the file.

All that needs a compiler is in the shells, which no weight's values change. So retraining loads no back end.
"""

from __future__ import annotations

import struct
import zlib
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from netbake.codegen.data import Segment, Shell, write_segments
from netbake.plan.params import Param
from netbake.target.universal import write_universal
from netbake.te import dtypes
from netbake.te.dtypes import Array

Values = Callable[[], Iterable[Array]]  # each slab of the parameters, as it is stored


class Shells(NamedTuple):
    """One for each architecture. With external parameters they are whole, and the file starts with `file_header`."""

    objects: Sequence[Shell]
    file_header: bytes = b""

    def to_json(self) -> Any:
        objects = [[[piece.hex() for piece in pieces], order] for pieces, order in self.objects]
        return {"objects": objects, "file_header": self.file_header.hex()}

    @staticmethod
    def from_json(data: Any) -> Shells:
        objects = [Shell(tuple(map(bytes.fromhex, pieces)), order) for pieces, order in data["objects"]]
        return Shells(objects, bytes.fromhex(data["file_header"]))


def write_object(path: Path, shells: Shells, params: Sequence[Param], values: Values) -> None:
    write_universal(path, shells.objects, lambda thin, shell: shell.fill(thin, segments_of(params), values))


def write_external(path: Path, shells: Shells, params: Sequence[Param], values: Values) -> None:
    segments, order = segments_of(params), shells.objects[0].order
    with path.open("w+b") as file:
        file.write(shells.file_header)
        if segments:
            file.truncate(segments[-1].end)
        write_segments(file, 0, segments, values(), order)
        file.seek(0)
        checksum = 0
        while chunk := file.read(1 << 20):
            checksum = zlib.crc32(chunk, checksum)
        file.write(struct.pack(f"{order}I", checksum))


def segments_of(params: Sequence[Param]) -> tuple[Segment, ...]:
    slabs = ((param.offset, param.tensor.dtype, slab) for param in params for slab in param.slabs)
    return tuple(Segment(at + slab.offset * dtypes.size_of(dtype), dtype, slab.view.span) for at, dtype, slab in slabs)
