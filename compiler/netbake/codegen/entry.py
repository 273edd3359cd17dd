"""A model's entry, as data that any back end can spell: its calls in order, and its descriptor."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from netbake.codegen.abi import ALIGNMENT, DTYPE_CODES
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


# An int is a size_t and a str a C string. A list is a pointer to an array, or null if it is empty.
Field: TypeAlias = "int | str | Code | Symbol | Zeros | Record | list[int] | list[Record]"


def params_symbol(model: str) -> str:
    return f"{model}_netbake_params"


def body_symbol(model: str) -> str:
    return f"{model}_netbake_body"


def arena_bytes(plan: Plan) -> int:
    """What the application provides: the runtime rounds its address up."""
    return plan.memory.arena_bytes + ALIGNMENT - 1


def describe_model(plan: Plan) -> Record:
    inputs, outputs = ([_tensor(tensor) for tensor in tensors] for tensors in (plan.inputs, plan.outputs))
    memory = plan.memory
    return Record(
        "netbake_model",
        (
            *(plan.name, inputs, len(inputs), outputs, len(outputs)),
            *(arena_bytes(plan), memory.state_bytes, plan.params_bytes, plan.threads),
            *(Symbol(body_symbol(plan.name)), Symbol(params_symbol(plan.name)), memory.state_in, memory.state_out),
        ),
    )


def _tensor(tensor: Tensor) -> Record:
    fields = (tensor.name, Code(DTYPE_CODES[tensor.dtype]), tensor.ndim, list(tensor.shape), tensor.size, tensor.nbytes)
    return Record("netbake_tensor", fields)
