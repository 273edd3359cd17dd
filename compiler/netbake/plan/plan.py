"""The plan: everything that is decided about a model, from which its objects can be made independently."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

from netbake.passes.recipe import recipe_from_json, recipe_to_json
from netbake.plan.memory import Address, KernelCall, Memory
from netbake.plan.params import FILE_HEADER_BYTES, Param, Storage
from netbake.target import Target
from netbake.target.cores import ALIGNMENT
from netbake.te import Tensor
from netbake.te.serialize import Json, view_from_json, view_to_json


class Variant(NamedTuple):
    """The kernel that each call runs on one target."""

    target: Target
    symbols: tuple[str, ...]


class Work(NamedTuple):
    """What a call does, for people."""

    layers: tuple[str, ...]
    algorithm: str
    flops: int


@dataclass(frozen=True, eq=False)
class Plan:
    """`variants` go from the most demanding target to the least. `kernels` has the description of each symbol."""

    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    threads: int
    memory: Memory
    params: tuple[Param, ...]
    storage: Storage
    variants: tuple[Variant, ...]
    work: tuple[Work, ...]
    kernels: dict[str, str]
    profile: bool = False  # not stored: it changes the entry alone, so that step sets it

    @property
    def arena_bytes(self) -> int:
        """What the application provides: the runtime rounds its address up."""
        return self.memory.arena_bytes + ALIGNMENT - 1

    @property
    def params_bytes(self) -> int:
        start = FILE_HEADER_BYTES if self.storage.is_external else 0
        return self.params[-1].offset + self.params[-1].nbytes if self.params else start

    @property
    def base_target(self) -> Target:
        """The target of the code that runs before a variant is chosen."""
        return (
            self.variants[0].target
            if len(self.variants) == 1
            else Target(f"x86-64 -mtriple={self.variants[0].target.triple}")
        )

    def to_json(self) -> Json:
        return {
            "name": self.name,
            "inputs": [*map(_tensor_to_json, self.inputs)],
            "outputs": [*map(_tensor_to_json, self.outputs)],
            "threads": self.threads,
            "memory": dataclasses.astuple(self.memory),
            "params": [[_tensor_to_json(t), recipe_to_json(r), view_to_json(v), at] for t, r, v, at in self.params],
            "storage": dataclasses.astuple(self.storage),
            "variants": [[str(target), symbols] for target, symbols in self.variants],
            "work": self.work,
            "kernels": self.kernels,
        }

    @staticmethod
    def from_json(data: Json) -> Plan:
        calls, *sizes = data["memory"]
        calls = tuple(
            KernelCall(Address(*scratch), tuple(Address(*a) for a in arguments)) for scratch, arguments in calls
        )
        return Plan(
            data["name"],
            tuple(map(_tensor_from_json, data["inputs"])),
            tuple(map(_tensor_from_json, data["outputs"])),
            data["threads"],
            Memory(calls, *sizes),
            tuple(
                Param(_tensor_from_json(t), recipe_from_json(r), view_from_json(v), at)
                for t, r, v, at in data["params"]
            ),
            Storage(*data["storage"]),
            tuple(Variant(Target(target), tuple(symbols)) for target, symbols in data["variants"]),
            tuple(Work(tuple(layers), algorithm, flops) for layers, algorithm, flops in data["work"]),
            data["kernels"],
        )


def _tensor_to_json(tensor: Tensor) -> Json:
    return {"name": tensor.name, "dtype": tensor.dtype, "shape": list(tensor.shape)}


def _tensor_from_json(data: Json) -> Tensor:
    return Tensor(data["name"], tuple(data["shape"]), data["dtype"])
