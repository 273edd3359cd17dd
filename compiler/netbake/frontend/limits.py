"""Bounds on what is read, so that a faulty file gets a quick error. docs/specs.md lists them."""

import math
from collections.abc import Sequence

from netbake.errors import NetbakeError

SPEC_BYTES = 8 << 20
SPEC_VALUES = 1_000_000  # with aliases and arguments written out
NESTING = 32  # of YAML collections, of blocks and of includes
LAYERS = 50_000  # with blocks and repeats written out
OUTPUTS = 1024  # of one layer
AXES = 32
TENSOR_BYTES = 2 << 30


def check_tensor(what: str, shape: Sequence[int], item_bytes: int) -> None:
    from netbake.te.size import dims_of, upper  # reading a spec needs no NumPy

    if len(shape) > AXES:
        raise NetbakeError(f"{what} has {len(shape)} axes, past the limit of {AXES}")

    def most(size: int) -> int:
        """Of a streamed signal, only one piece is ever held."""
        if not (dims := dims_of([size])):
            return size
        from netbake.stream import WholeSignal

        return upper(next((dim.piece for dim in dims if isinstance(dim, WholeSignal)), size))

    if (size := math.prod(map(most, shape)) * item_bytes) > TENSOR_BYTES:
        names = " or ".join(sorted(f'"{dim.name}"' for dim in dims_of(shape)))
        cause = f"{what} of shape {list(shape)} takes {size:,} bytes, past the limit of {TENSOR_BYTES:,}"
        hint = f"Memory is planned for the upper ends of ranges. Lower that of {names} in `dims`." if names else ""
        raise NetbakeError(cause, hint=hint)
