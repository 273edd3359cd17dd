"""Memory that a caller has laid out in its own way."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from netbake.errors import NetbakeError
from netbake.te import dtypes, index
from netbake.te.tensor import placeholder


@dataclass(frozen=True, eq=False)
class Buffer:
    name: str
    shape: tuple[int, ...]
    dtype: str
    strides: tuple[int, ...]  # in elements
    data_alignment: int  # of the first element, in bytes

    @property
    def overlaps_itself(self) -> bool:
        """False only if each axis steps over all the axes of smaller stride, as in any slice of a dense array."""
        reach = 0
        for stride, extent in sorted(zip(self.strides, self.shape, strict=True)):
            if extent > 1 and stride <= reach:
                return 0 not in self.shape
            reach += stride * (extent - 1)
        return False


def decl_buffer(
    shape: Iterable[int],
    dtype: str = "float32",
    *,
    name: str = "buffer",
    strides: Iterable[int] | None = None,
    data_alignment: int | None = None,
) -> Buffer:
    """A layout for `binds` to give a tensor. By default it is dense, and aligned as one element is."""
    shape, size = placeholder(shape, dtype).shape, dtypes.size_of(dtype)
    steps = index.dense_strides(shape) if strides is None else tuple(strides) if isinstance(strides, Iterable) else None
    if steps is None or len(steps) != len(shape) or not all(hasattr(s, "__index__") and s >= 0 for s in steps):
        raise NetbakeError(f'"{name}" needs {len(shape)} strides, in elements and none negative, not {strides!r}')
    alignment = size if data_alignment is None else data_alignment
    if type(alignment) is not int or not size <= alignment <= 2**30 or alignment.bit_count() != 1:
        raise NetbakeError(f'the alignment of "{name}" must be a power of two, at least {size}, not {alignment!r}')
    return Buffer(name, shape, dtype, tuple(map(int, steps)), alignment)
