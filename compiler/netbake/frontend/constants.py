"""The constants of a spec: tensors of its weights files, and numbers written in it."""

from __future__ import annotations

import functools
import re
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

# Where the key of a part of a computed weight differs from that of the weight: see `_parts_of`.
_PART = re.compile(r"_(g|v|u|orig|mask)$|parametrizations\.(?P<name>\w+)\..*")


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

    def weight_norm_of(self, key: str) -> tuple[Stored, Stored] | None:
        """The length and the direction that either of PyTorch's `weight_norm`s saves in place of a weight."""
        parts = self._parts_of(key)
        for length, direction in (("g", "v"), ("original0", "original1")):
            if parts.keys() == {length, direction}:
                return parts[length], parts[direction]
        return None

    def _parts_of(self, key: str) -> dict[str, Stored]:
        """What PyTorch saves of a weight that it computes from others, by the ends of their keys."""
        module, dot, name = key.rpartition(".")
        prefix = f"{module}{dot}parametrizations.{name}."
        keys = {end: f"{key}_{end}" for end in ("g", "v", "u", "orig", "mask")}
        keys |= {other.removeprefix(prefix): other for other in self.by_key if other.startswith(prefix)}
        return {end: self.by_key[other] for end, other in keys.items() if other in self.by_key}

    def hint_for_computed(self, key: str) -> str:
        """Such a weight's parts have similar keys, but renaming one of them would give wrong numbers."""
        if not (parts := self._parts_of(key)):
            return ""
        listed = ", ".join(f'"{stored.name}"' for stored in parts.values())
        return (
            f"The file has {listed}, from which PyTorch computes it. Only a built-in layer's weight_norm is read.\n"
            "Before saving, call torch.nn.utils' remove_weight_norm, remove_spectral_norm, prune.remove or "
            "parametrize.remove_parametrizations."
        )

    def hint_for_missing(self, key: str, unless: str) -> str:
        """`unless` is the layer's key that does without the weight."""
        if not self.by_key:
            return "Name a file that has it under `weights:`."
        optional = f"If the layer was trained without it, add `{unless}`." if unless else ""
        return self.hint_for_computed(key) or f"{optional} {self._hint_for_typo(key)}".strip()

    def _hint_for_typo(self, key: str) -> str:
        # A part of another weight is never what was meant, so the weight itself stands for it.
        wholes = {other: _PART.sub(lambda part: part["name"] or "", other) for other in self.by_key}
        # A wrapper such as DataParallel puts its own name before every key.
        if longer := min((other for other in wholes.values() if other.endswith(f".{key}")), key=len, default=""):
            return f'The file has "{longer}". A layer\'s `name:`, or its `weights:`, is the prefix of its keys.'
        unread = self.by_key.keys() - self._read_keys()
        return suggest(key, {wholes[other] for other in unread}) or suggest(key, set(wholes.values()))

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
