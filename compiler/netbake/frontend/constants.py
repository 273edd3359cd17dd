"""The constants of a spec: tensors of its weights files, and numbers written in it."""

from __future__ import annotations

import functools
import unicodedata
from collections.abc import Iterable

import numpy as np

from netbake.errors import NetbakeError, suggest, warn
from netbake.frontend import limits
from netbake.frontend.spec.values import Numbers
from netbake.frontend.weights import Stored
from netbake.graph.builder import GraphBuilder
from netbake.te import Tensor, dtypes
from netbake.te.dtypes import Array


class Constants:
    """Makes each constant one weight of the graph, however often it is read."""

    def __init__(self, builder: GraphBuilder) -> None:
        self.by_key: dict[str, Stored] = {}
        self._builder = builder
        self._tensors: dict[tuple[Stored, str], Tensor] = {}

    def add_shard(self, shard: Iterable[Stored]) -> None:
        for stored in shard:
            key = unicodedata.normalize("NFC", stored.name)  # as the spec's names are
            if (first := self.by_key.setdefault(key, stored)) is not stored:
                raise NetbakeError(f'the weight "{stored.name}" is in both {first.file} and {stored.file}')

    def tensor(self, stored: Stored, dtype: str) -> Tensor:
        if (stored, dtype) not in self._tensors:
            if stored.dtype not in dtypes.STORABLE:
                raise NetbakeError(f'weight "{stored.name}" has the unsupported type {stored.dtype}')
            limits.check_tensor(f'weight "{stored.name}"', stored.shape, dtypes.size_of(dtype))
            load = functools.partial(stored.load, dtype)
            if stored.is_literal:
                convert(stored.read(), dtype)
            self._tensors[stored, dtype] = self._builder.weight(stored.name, stored.shape, dtype, load)
        return self._tensors[stored, dtype]

    def hint_for_missing(self, key: str) -> str:
        if not self.by_key:
            return "Name a file that has it under `weights:`."
        # A wrapper such as DataParallel puts its own name before every key.
        if longer := min((other for other in self.by_key if other.endswith(f".{key}")), key=len, default=""):
            return f'The file has "{longer}". A layer\'s `name:`, or its `weights:`, is the prefix of its keys.'
        return suggest(key, self.by_key.keys() - self._read_keys()) or suggest(key, self.by_key)

    def warn_of_unread(self, place: str) -> None:
        unread = sorted(
            key for key in self.by_key.keys() - self._read_keys() if not key.endswith("num_batches_tracked")
        )
        if unread:
            listed = ", ".join(f'"{key}"' for key in unread[:8])
            more = f" and {len(unread) - 8} more" if len(unread) > 8 else ""
            warn(f"{place}: no layer reads the weights {listed}{more}")

    def _read_keys(self) -> set[str]:
        read = {stored for stored, _ in self._tensors}
        return {key for key, stored in self.by_key.items() if stored in read}


def to_array(numbers: Numbers) -> Array:
    """Booleans, int64 or float64, by how the numbers are written."""
    try:
        array = np.array(numbers)
    except ValueError:
        raise NetbakeError("the lists of the value differ in length") from None
    return array.astype("float64") if array.dtype.hasobject else array


def convert(array: Array, dtype: str) -> Array:
    """Numbers from the spec as another type. Only floats may be rounded."""
    with np.errstate(all="ignore"):
        converted = array.astype(dtypes.to_numpy(dtype))
    fits = np.isfinite(converted) == np.isfinite(array) if dtype in dtypes.FLOATS else converted == array
    if not fits.all():
        raise NetbakeError(f"the value {array[~fits].flat[0]} does not fit the type {dtype}")
    return converted


def literal(name: str, numbers: Numbers) -> Stored:
    array = to_array(numbers)
    return Stored(name, array.shape, array.dtype.name, "", lambda: array, is_literal=True)
