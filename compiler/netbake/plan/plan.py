"""The plan: everything that is decided about a model, from which its objects can be made independently."""

from __future__ import annotations

import dataclasses
import itertools
from dataclasses import dataclass
from typing import NamedTuple

from netbake.graph.ir import Labels
from netbake.passes.kernels import Sizes
from netbake.plan.memory import KernelCall, Memory
from netbake.plan.params import FILE_CHECKSUM_BYTES, FILE_HEADER_BYTES, Param, Storage
from netbake.target import Target
from netbake.target.cores import ALIGNMENT
from netbake.te import Tensor


class Variant(NamedTuple):
    """For each call on one target: its kernel, that kernel's algorithm, and the addresses that it takes."""

    target: Target
    symbols: tuple[str, ...]
    algorithms: tuple[str, ...]
    calls: tuple[KernelCall, ...]


class Work(NamedTuple):
    """What a call does, for people."""

    layers: tuple[str, ...]
    flops: int
    integer: bool  # it has a product that is summed in int32


@dataclass(frozen=True, eq=False)
class Plan:
    """`variants` go from the most preferred target to the least. `kernels` has the description of each symbol."""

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
    labels: dict[str, Labels]  # by output
    is_random: bool  # the state then starts with the counter
    flushes: tuple[bool, ...]  # for each call, whether it counts subnormal numbers as zero
    sizes: Sizes
    profile: bool = False  # it changes the entry alone, so that step sets it

    @property
    def arena_bytes(self) -> int:
        """What the application provides: the runtime rounds its address up."""
        return self.memory.arena_bytes + ALIGNMENT - 1

    @property
    def params_bytes(self) -> int:
        start, checksum = (FILE_HEADER_BYTES, FILE_CHECKSUM_BYTES) if self.storage.is_external else (0, 0)
        return (self.params[-1].offset + self.params[-1].nbytes if self.params else start) + checksum

    def params_read_by(self, variant: Variant) -> list[Param]:
        offsets = {at.offset for call in variant.calls for at in call.arguments if at.space == "params"}
        return [param for param in self.params if param.offset in offsets]

    @property
    def has_sizing(self) -> bool:
        """Whether its runs go through runtime/sized.c."""
        return bool(self.sizes.held or self.memory.windows)

    @property
    def is_ranged(self) -> bool:
        """Whether its interface has sizes that vary."""
        return any(tensor.is_ranged for tensor in (*self.inputs, *self.outputs))

    def changes_mode(self, call: int) -> bool:
        """Whether the entry sets the floating-point mode before this call. A run starts out flushing."""
        return self.flushes[call] != (self.flushes[call - 1] if call else True)

    @property
    def slices(self) -> list[Plan]:
        """The plan with only the variants of each architecture. A universal archive has several."""
        groups = itertools.groupby(self.variants, lambda variant: variant.target.architecture)
        return [dataclasses.replace(self, variants=tuple(variants)) for _, variants in groups]

    @property
    def base_target(self) -> Target:
        """The target of the code that runs before a variant is chosen, in the first slice."""
        first, *others = (variant.target for variant in self.slices[0].variants)
        if not others:
            return first
        return Target(f"{first.kind} -mcpu=x86-64 -mtriple={first.triple}").with_cflags(first.cflags)
