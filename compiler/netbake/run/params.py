"""Reads the parameters of a loaded model, through the same calls as a C program makes."""

from __future__ import annotations

import ctypes
from ctypes import POINTER, c_size_t
from typing import NamedTuple

import numpy as np

from netbake.run import library
from netbake.te import dtypes
from netbake.te.dtypes import Array
from netbake.te.view import LayoutDim, View


class Param(NamedTuple):
    """`value` is a copy at its own shape, however it is stored. `derived` is as in netbake_param."""

    name: str
    id: int
    derived: bool
    value: Array


class _Param(ctypes.Structure):
    """netbake_param."""

    _fields_ = (
        *(("name", ctypes.c_char_p), ("id", c_size_t), ("data", ctypes.c_void_p)),
        *(("dtype", ctypes.c_uint32), ("derived", ctypes.c_bool), ("rank", c_size_t), ("shape", POINTER(c_size_t))),
        *(("size", c_size_t), ("bytes", c_size_t), ("offset", c_size_t)),
        *(("digits", POINTER(c_size_t * 4)), ("digit_count", c_size_t)),
    )


def read_param(descriptor: int, number: int, file: Array | None) -> Param:
    """`file` has the bytes of external parameters."""
    found = _Param()
    status = library.runtime().netbake_param_by_id(ctypes.c_void_p(descriptor), c_size_t(number), ctypes.byref(found))
    if file is None:
        library.check_status(status)
        stored = np.frombuffer((ctypes.c_uint8 * found.bytes).from_address(found.data), np.uint8)
    else:
        stored = file[found.offset : found.offset + found.bytes]
    view = View(tuple(LayoutDim(*found.digits[n]) for n in range(found.digit_count)))
    shape = [found.shape[axis] for axis in range(found.rank)]
    value = view.load(stored.view(dtypes.to_numpy([*dtypes.STORABLE][found.dtype])), shape)
    return Param(found.name.decode(), number, found.derived, value)
