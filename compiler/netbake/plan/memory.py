"""Plans one arena for a whole run. Tensors whose lives do not overlap share their bytes."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from netbake.passes.kernels import Kernels, Slot
from netbake.target.cores import aligned


class Address(NamedTuple):
    """`offset` bytes into the arena, the parameters, or the caller's tensor of that `number`."""

    space: Literal["arena", "params", "inputs", "outputs"]
    number: int
    offset: int


class KernelCall(NamedTuple):
    scratch: Address
    arguments: tuple[Address, ...]


@dataclass(frozen=True)
class Memory:
    """The runtime copies the state to `state_in` before a run, and from `state_out` after it."""

    calls: tuple[KernelCall, ...]
    arena_bytes: int
    state_bytes: int
    state_in: int
    state_out: int


class Lifetime(NamedTuple):
    size: int
    first: int
    last: int


def plan_memory(model: Kernels, calls: Sequence[tuple[int, Sequence[Slot | Address]]]) -> Memory:
    """Gives an address to every slot of the calls, each of which comes with its bytes of scratch."""
    outputs_start = model.input_count + model.state_count
    inner_start = outputs_start + model.output_count + model.state_count
    state = model.buffers[model.input_count : outputs_start]
    *state_offsets, state_bytes = itertools.accumulate((aligned(tensor.nbytes) for tensor in state), initial=0)

    def region(slot: Slot) -> tuple[object, int, int]:
        """What the slot is allocated as part of, the size of that, and the slot's offset in it."""
        if slot.buffer >= inner_start:
            return slot.buffer, model.buffers[slot.buffer].nbytes, slot.offset
        name, first = (
            ("before", model.input_count) if slot.buffer < outputs_start else ("after", inner_start - len(state))
        )
        return name, state_bytes, state_offsets[slot.buffer - first] + slot.offset

    def outside(slot: Slot | Address) -> Address | None:
        if isinstance(slot, Address):
            return slot
        if slot.buffer < model.input_count:
            return Address("inputs", slot.buffer, slot.offset)
        is_output = outputs_start <= slot.buffer < outputs_start + model.output_count
        return Address("outputs", slot.buffer - outputs_start, slot.offset) if is_output else None

    end = len(calls)
    lives: dict[object, Lifetime] = {"before": Lifetime(state_bytes, -1, -1), "after": Lifetime(state_bytes, end, end)}
    for time, (scratch, slots) in enumerate(calls):
        lives["scratch", time] = Lifetime(scratch, time, time)
        for key, size, _ in (region(slot) for slot in slots if isinstance(slot, Slot) and not outside(slot)):
            life = lives.get(key, Lifetime(size, time, time))
            lives[key] = Lifetime(size, min(life.first, time), max(life.last, time))
    offsets = dict(zip(lives, place(list(lives.values())), strict=True))

    def address(slot: Slot | Address) -> Address:
        if known := outside(slot):
            return known
        assert isinstance(slot, Slot)
        key, _, offset = region(slot)
        return Address("arena", 0, offsets[key] + offset)

    return Memory(
        tuple(
            KernelCall(Address("arena", 0, offsets["scratch", n]), (*map(address, call[1]),))
            for n, call in enumerate(calls)
        ),
        max(offsets[key] + life.size for key, life in lives.items()),
        state_bytes,
        offsets["before"],
        offsets["after"],
    )


def place(lives: Sequence[Lifetime]) -> list[int]:
    """An offset for each. Largest first, each takes the lowest gap that is free for its whole life."""
    offsets = [0] * len(lives)
    taken: dict[int, list[tuple[int, int]]] = collections.defaultdict(list)
    begun: dict[int, list[tuple[int, int]]] = collections.defaultdict(list)
    for number in sorted(range(len(lives)), key=lambda n: -lives[n].size):
        size, times = aligned(lives[number].size), range(lives[number].first, lives[number].last + 1)
        # Another life overlaps this one if it holds its first moment, or begins within it.
        for start, end in sorted([*taken[times[0]], *(other for time in times[1:] for other in begun[time])]):
            if offsets[number] + size <= start:
                break
            offsets[number] = max(offsets[number], end)
        begun[times[0]].append(span := (offsets[number], offsets[number] + size))
        for time in times:
            taken[time].append(span)
    return offsets
