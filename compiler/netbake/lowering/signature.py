"""Gives a function the name, the order of arguments and the layouts that its caller wants."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from netbake.errors import NetbakeError
from netbake.lowering.ir import Module
from netbake.lowering.write_loops import write_loops
from netbake.schedule import Schedule
from netbake.te import Function, Tensor
from netbake.te.buffer import Buffer
from netbake.te.expr import Scalar
from netbake.te.view import View

Arguments: TypeAlias = Sequence[Tensor | Buffer | Scalar]
Binds: TypeAlias = Mapping[Tensor, Buffer]


def schedule_to_module(
    source: Schedule | Function, args: Arguments | None = None, *, name: str | None = None, binds: Binds | None = None
) -> Module:
    """The loops as the schedule has them, before any pass. A function stands for its untouched schedule."""
    if not isinstance(source, Schedule | Function):
        raise NetbakeError(f"schedule_to_module takes a Schedule or a function, not {type(source).__name__}")
    if name is not None and not (isinstance(name, str) and name.isidentifier()):
        raise NetbakeError(f"the name of a function must be an identifier, not {name!r}")
    schedule = source if isinstance(source, Schedule) else Schedule(source)
    function, buffers = schedule.function, _bound(schedule, {} if binds is None else binds)
    state = copy.copy(schedule.state)
    state.views = state.views | {tensor: View.strided(b.shape, b.strides) for tensor, b in buffers.items()}
    params = function.params if args is None else _ordered(function, args, buffers)
    loops = dataclasses.replace(write_loops(state), name=name or function.name, params=params, buffers=buffers)
    return Module((loops,))


def _bound(schedule: Schedule, binds: Binds) -> dict[Tensor, Buffer]:
    if not isinstance(binds, Mapping) or not all(
        isinstance(tensor, Tensor) and isinstance(buffer, Buffer) for tensor, buffer in binds.items()
    ):
        raise NetbakeError("binds must be a dict from tensors to buffers from te.decl_buffer")
    function = schedule.function
    buffers: dict[Tensor, Buffer] = {}
    for given, buffer in binds.items():
        tensor = function.declared.get(given, given)
        if tensor not in function.params:
            raise NetbakeError(f'"{tensor.name}" is bound, but is not an argument of {function.name}')
        if (buffer.shape, buffer.dtype) != (tensor.shape, tensor.dtype):
            raise NetbakeError(f'the buffer "{buffer.name}" is {buffer.dtype}{list(buffer.shape)}, unlike {tensor!r}')
        if tensor in schedule.state.views or tensor in buffers:
            raise NetbakeError(f'"{tensor.name}" already has a layout')
        if buffer in buffers.values():
            raise NetbakeError(f'the buffer "{buffer.name}" is bound to two tensors')
        if tensor in function.outputs and buffer.overlaps_itself:
            raise NetbakeError(f'"{tensor.name}" is written, but the strides {list(buffer.strides)} overlap')
        buffers[tensor] = buffer
    return buffers


def _ordered(function: Function, args: Arguments, buffers: Binds) -> tuple[Tensor | Scalar, ...]:
    if not isinstance(args, list | tuple):
        raise NetbakeError(f"args must be a list of tensors, buffers and scalars, not {type(args).__name__}")
    meanings: dict[object, Tensor | Scalar] = {param: param for param in function.params}
    meanings.update(function.declared.items())
    meanings.update((buffer, tensor) for tensor, buffer in buffers.items())
    params: list[Tensor | Scalar] = []
    for arg in args:
        if not isinstance(arg, Tensor | Buffer | Scalar):
            raise NetbakeError(f"an argument is a tensor, a buffer or a te.var, not {type(arg).__name__}")
        if arg not in meanings:
            hint = "Tie it to a tensor in binds." if isinstance(arg, Buffer) else "List it in te.create_function."
            raise NetbakeError(f'"{arg.name}" is not an argument of {function.name}', hint=hint)
        if meanings[arg] in params:
            raise NetbakeError(f'"{meanings[arg].name}" is listed twice in args')
        params.append(meanings[arg])
    for param in function.params:
        if param not in params:
            raise NetbakeError(f'args lacks "{param.name}"')
    return tuple(params)
