"""A model's entry, as data that any back end can spell: its calls in order, and its descriptor."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from netbake.codegen.abi import ALIGNMENT, DTYPE_CODES
from netbake.graph.params import Param
from netbake.graph.plan import Plan
from netbake.te import Tensor


class Symbol(NamedTuple):
    """The address of a function or of data."""

    name: str


class Code(NamedTuple):
    """A uint32_t."""

    value: int


class Zeros(NamedTuple):
    """The address of writable memory that starts as zeros, aligned as a uint64_t."""

    size: int


@dataclass(frozen=True)
class Record:
    """A C struct, with its fields in order."""

    type: str
    fields: tuple[Field, ...]


# An int is a size_t, a str a C string and None a null pointer. A list is a pointer to an array, or null if it is empty.
Field: TypeAlias = "bool | int | str | Code | Symbol | Zeros | Record | list[int] | list[Record] | None"


def params_symbol(model: str) -> str:
    return f"{model}_netbake_params"


def body_symbol(model: str) -> str:
    return f"{model}_netbake_body"


def arena_bytes(plan: Plan) -> int:
    """What the application provides: the runtime rounds its address up."""
    return plan.memory.arena_bytes + ALIGNMENT - 1


def core_symbol(model: str) -> str:
    return f"{model}_netbake_core"


def describe_models(plan: Plan) -> dict[str, Record]:
    """By symbol. NAME_run uses a descriptor with no table of parameters, so that a linker can drop the other."""
    table = [_param(number, param) for number, param in enumerate(plan.params)]
    return {core_symbol(plan.name): _model(plan, []), f"{plan.name}_model": _model(plan, table)}


def _model(plan: Plan, table: list[Record]) -> Record:
    inputs, outputs = ([_tensor(tensor) for tensor in tensors] for tensors in (plan.inputs, plan.outputs))
    memory = plan.memory
    return Record(
        "netbake_model",
        (
            *(plan.name, inputs, len(inputs), outputs, len(outputs)),
            *(arena_bytes(plan), memory.state_bytes, plan.params_bytes, plan.threads),
            *(len(table), plan.storage.is_external),
            *(Symbol(body_symbol(plan.name)), Symbol(params_symbol(plan.name)), table),
            *(memory.state_in, memory.state_out),
        ),
    )


def _param(number: int, param: Param) -> Record:
    tensor, digits = param.tensor, [Record("netbake_digit", digit) for digit in param.view.digits]
    return Record(
        "netbake_param",
        (
            *(tensor.name, number, None, Code(DTYPE_CODES[tensor.dtype]), param.is_derived),
            *(tensor.ndim, list(tensor.shape), tensor.size, param.nbytes, param.offset, digits, len(digits)),
        ),
    )


def _tensor(tensor: Tensor) -> Record:
    fields = (tensor.name, Code(DTYPE_CODES[tensor.dtype]), tensor.ndim, list(tensor.shape), tensor.size, tensor.nbytes)
    return Record("netbake_tensor", fields)
