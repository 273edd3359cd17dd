"""`netbake.build`: a lowered function that can be called on NumPy arrays."""

from __future__ import annotations

import ctypes
import dataclasses
import itertools
import os
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from netbake.codegen.backend import back_end, compile_text
from netbake.errors import NetbakeError
from netbake.lowering import ir, lower
from netbake.lowering.ir import LoopFunction, Module
from netbake.run import library
from netbake.schedule import Schedule
from netbake.schedule.state import LoopKind
from netbake.target import Target
from netbake.te import Function, Tensor, dtypes
from netbake.te.expr import Scalar
from netbake.te.view import View

_SYMBOL = "netbake_function"


class _Frame(ctypes.Structure):
    """netbake_frame."""

    _fields_ = (("context", ctypes.POINTER(library.Context)), ("threads", ctypes.c_size_t))


class BuiltFunction:
    """Takes the function's arguments in order, and writes into those that are its outputs."""

    def __init__(self, function: LoopFunction, target: Target) -> None:
        library.check_runs_here(target)
        self._function = function
        statements = list(ir.walk(function.body))
        self._written = {statement.tensor for statement in statements if isinstance(statement, ir.Store)}
        is_parallel = any(isinstance(loop, ir.For) and loop.kind is LoopKind.PARALLEL for loop in statements)
        self._threads = (os.cpu_count() or 1) if is_parallel else 1
        self._pool = library.Pool(self._threads)
        with tempfile.TemporaryDirectory(prefix="netbake-") as folder:
            text = back_end(target).spell_module(Module((dataclasses.replace(function, name=_SYMBOL),)), target)
            compile_text(path := Path(folder, "function.o"), "function", text, target, cc=())
            self._call = ctypes.CFUNCTYPE(ctypes.c_int32)(library.load([path], [_SYMBOL], owner=self)[0])

    def __call__(self, *args: Any) -> None:
        params = self._function.params
        if len(args) != len(params):
            raise NetbakeError(f"{self._function.name} takes {len(params)} arguments, not {len(args)}")
        values = [self._argument(param, arg) for param, arg in zip(params, args, strict=True)]
        arrays = [(param, value) for param, value in zip(params, values, strict=True) if isinstance(param, Tensor)]
        for (one, a), (other, b) in itertools.combinations(arrays, 2):
            if (one in self._written or other in self._written) and np.may_share_memory(a, b):
                raise NetbakeError(f'"{one.name}" and "{other.name}" overlap, and one of them is written')
        scratch = library.aligned_bytes(self._function.scratch.bytes_for(self._threads))
        frame = _Frame(ctypes.pointer(library.Context(pool=self._pool.address)), self._threads)
        raw = [ctypes.c_void_p(x.ctypes.data) if isinstance(x, np.ndarray) else x for x in [scratch, *values]]
        library.check_status(self._call(ctypes.byref(frame), *raw))

    def _argument(self, param: Tensor | Scalar, given: Any) -> Any:
        dtype = dtypes.to_numpy(param.dtype)
        if isinstance(param, Scalar):
            value = np.asarray(given).astype(dtype)
            value = value.view(np.uint16) if param.dtype in dtypes.HALVES else value
            return np.ctypeslib.as_ctypes_type(value.dtype)(value.item())
        if not isinstance(given, np.ndarray):
            raise NetbakeError(f'"{param.name}" must be a NumPy array, not {type(given).__name__}')
        if (given.dtype, given.shape) != (dtype, param.shape):
            found, expected = f"{given.dtype}{list(given.shape)}", f"{param.dtype}{list(param.shape)}"
            raise NetbakeError(f'"{param.name}" is {found}, expected {expected}')
        view = self._function.views[param]
        is_in_place = view == View.dense(param.shape) and given.flags.c_contiguous and given.flags.aligned
        if param in self._written and not (is_in_place and given.flags.writeable):
            raise NetbakeError(f'"{param.name}" is an output, so it must be a contiguous, writable array')
        return given if is_in_place else view.store(given)


def build(source: Schedule | Function | Module) -> BuiltFunction:
    """Compiles for the current target, or else for this machine."""
    with Target.current() or Target("native") as target:
        [function] = lower(source).functions
        return BuiltFunction(function, target)
