"""Joins the C runtime's registry to Python's generic functions, so that a process has just one.

The runtime hands every request to the hooks here. A function of C's is kept as a Python callable, but C is given back
its own pointer, so a trace calls it without passing through Python.
"""

from __future__ import annotations

import atexit
import contextlib
import ctypes
import functools
import numbers
from collections.abc import Callable, Iterator
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

import numpy as np

from netbake.codegen.abi import DTYPE_CODES, NONE_CODE, POINTER_CODE, STRING_CODE, Status
from netbake.errors import NetbakeError
from netbake.target import Target
from netbake.target.funcs import register_func, remove_func
from netbake.target.generic import get_generic_func

_MEMBERS = {
    **{DTYPE_CODES[dtype]: dtype for dtype in ("int32", "int64", "float32", "float64")},
    STRING_CODE: "string",
    POINTER_CODE: "pointer",
}
_CODES = {member: code for code, member in _MEMBERS.items()}


class _Payload(ctypes.Union):
    _fields_ = (
        *(("int32", ctypes.c_int32), ("int64", ctypes.c_int64)),
        *(("float32", ctypes.c_float), ("float64", ctypes.c_double)),
        *(("string", c_char_p), ("pointer", c_void_p)),
    )


class _Value(ctypes.Structure):
    """netbake_value."""

    _fields_ = (("type", ctypes.c_uint32), ("payload", _Payload))


_Callback = CFUNCTYPE(c_int, c_void_p, POINTER(_Value), c_size_t, POINTER(_Value))


class _Func(ctypes.Structure):
    """netbake_func."""

    _fields_ = (("callback", c_void_p), ("user", c_void_p))


_Add = CFUNCTYPE(c_int, c_char_p, c_char_p, POINTER(_Func), c_bool)
_Remove = CFUNCTYPE(c_int, c_char_p, c_char_p)
_Find = CFUNCTYPE(c_int, c_char_p, c_char_p, POINTER(_Func))


class _Registry(ctypes.Structure):
    """netbake_registry."""

    _fields_ = (("add", _Add), ("remove", _Remove), ("find", _Find))


class _Target(ctypes.Structure):
    """netbake_target."""

    _fields_ = (("text", c_char_p), ("keys", c_char_p))


_attached: list[ctypes.CDLL] = []
# C may hold on to whatever it was given, so these are never emptied.
_lent_functions: dict[int, Callable[..., Any]] = {}
_lent_strings: dict[bytes, bytes] = {}
# An exception cannot pass through C. The latest behind each status waits here for the Python that called C.
_causes: dict[int, BaseException] = {}


class _CFunction:
    def __init__(self, name: str, func: _Func) -> None:
        self.__name__, self.func = name, _Func(func.callback, func.user)

    def __call__(self, *args: object) -> Any:
        values, result = (_Value * len(args))(*map(_to_c, args)), _Value(NONE_CODE)
        with showing_target():
            status = _Callback(self.func.callback)(self.func.user, values, len(args), result)
        if status:
            raise explain(status, f'the C function "{self.__name__}" failed with status {status}')
        return _from_c(result)


@contextlib.contextmanager
def showing_target() -> Iterator[None]:
    """Makes this thread's current target that of the C code which it calls."""
    target, runtime = Target.current(), _attached[-1]
    texts = () if target is None else (str(target).encode(), ",".join(target.keys).encode())
    swapped = _Target(*(_lent_strings.setdefault(text, text) for text in texts))
    runtime.netbake_swap_target(ctypes.byref(swapped))
    try:
        yield
    finally:
        runtime.netbake_swap_target(ctypes.byref(swapped))


def attach(runtime: ctypes.CDLL) -> None:
    _attached.append(runtime)
    runtime.netbake_use_registry(ctypes.byref(_HOOKS))
    atexit.register(runtime.netbake_use_registry, None)


def explain(status: int, text: str) -> BaseException:
    """What to raise for a status from C: whatever Python failed with on the way, or else `text`."""
    cause = _causes.pop(status, None)
    return NetbakeError(text) if cause is None else cause


def _failing_as(status: Status) -> Callable[[Callable[..., None]], Callable[..., int]]:
    def decorate(hook: Callable[..., None]) -> Callable[..., int]:
        @functools.wraps(hook)
        def guarded(*args: Any) -> int:
            try:
                hook(*args)
            except BaseException as error:
                _causes[status] = error
                return status
            return Status.OK

        return guarded

    return decorate


@_failing_as(Status.FUNC)
def _call_python(user: int, args: Any, count: int, result: Any) -> None:
    function = _lent_functions[user]
    try:
        returned = _to_c(function(*(_from_c(args[n]) for n in range(count))))
    except Exception as error:
        name = getattr(function, "__name__", function)
        raise NetbakeError(f'the function "{name}" failed: {type(error).__name__}: {error}') from error
    if returned.type == STRING_CODE:
        text = returned.payload.string
        returned.payload.string = _lent_strings.setdefault(text, text)
    result[0] = returned


@_failing_as(Status.TAKEN)
def _add(name: bytes, key: bytes | None, func: Any, allow_override: bool) -> None:
    register = register_func(name.decode(), key.decode() if key else None, allow_override=allow_override)
    register(_CFunction(name.decode(), func[0]))


@_failing_as(Status.NO_FUNC)
def _remove(name: bytes, key: bytes | None) -> None:
    remove_func(name.decode(), key.decode() if key else None)


@_failing_as(Status.NO_FUNC)
def _find(name: bytes, keys: bytes | None, func: Any) -> None:
    function = get_generic_func(name.decode()).resolve_keys(keys.decode().split(",") if keys else ()).function
    _causes.pop(Status.FUNC, None)  # one that C dealt with must not be blamed for this call
    if isinstance(function, _CFunction):
        func[0] = function.func
    else:
        _lent_functions[id(function)] = function
        func[0] = _Func(ctypes.cast(_CALL_PYTHON, c_void_p), id(function))


_CALL_PYTHON = _Callback(_call_python)
_HOOKS = _Registry(_Add(_add), _Remove(_remove), _Find(_find))


def _from_c(value: _Value) -> Any:
    if value.type == NONE_CODE:
        return None
    if value.type not in _MEMBERS:
        raise NetbakeError(f"C passed a value with the unknown tag {value.type}")
    plain = getattr(value.payload, _MEMBERS[value.type])
    if value.type == POINTER_CODE:
        return c_void_p(plain)
    return plain.decode() if isinstance(plain, bytes) else plain


def _to_c(value: Any) -> _Value:
    plain: object
    match value:
        case None:
            return _Value(NONE_CODE)
        case np.generic() if value.dtype.name in ("int32", "float32"):
            member, plain = value.dtype.name, value.item()
        case numbers.Integral() | np.bool_() if -(2**63) <= int(value) < 2**63:
            member, plain = "int64", int(value)
        case float() | np.floating():
            member, plain = "float64", float(value)
        case str() if "\0" not in value:
            member, plain = "string", value.encode()
        case c_void_p():
            member, plain = "pointer", value.value
        case _:
            hint = "It takes None, 64-bit integers, floats, text and ctypes.c_void_p."
            raise NetbakeError(f"{value!r} cannot be passed to C", hint=hint)
    return _Value(_CODES[member], _Payload(**{member: plain}))
