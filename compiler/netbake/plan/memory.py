"""Plans one arena for a whole run. Tensors whose lives do not overlap share their bytes."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Literal, NamedTuple

from netbake.passes.kernels import Kernels, Slot
from netbake.plan.overlap import Overlap
from netbake.target.cores import ALIGNMENT, aligned
from netbake.te import Expr

_ATTEMPTS = 8  # at a layout with overlaps, each of which places the highest tensor of the last one first
_WORD_BYTES = 8  # for an int64, and enough for a pointer or a size_t


class Address(NamedTuple):
    """`offset` bytes into the arena, the parameters, or the caller's tensor or the state's window of that `number`."""

    space: Literal["arena", "params", "inputs", "outputs", "windows"]
    number: int
    offset: int


class KernelCall(NamedTuple):
    scratch: Address
    arguments: tuple[Address, ...]


class PlacedWindow(NamedTuple):
    """It has room for `steps`, from `offset` bytes into the aligned part of the state."""

    offset: int
    step_bytes: int
    steps: int
    kept_steps: int
    advance: Expr


@dataclass(frozen=True)
class Memory:
    """The runtime copies `copied_bytes` of the state to `state_in` before a run, and from `state_out` after it.

    It writes the address of each of the `windows` into the arena at `addresses`. `sizes` has where each held size is.
    """

    arena_bytes: int
    state_bytes: int
    state_in: int
    state_out: int
    copied_bytes: int
    has_ranged_state: bool
    sizes: tuple[int, ...]
    windows: tuple[PlacedWindow, ...]
    addresses: int


class Lifetime(NamedTuple):
    size: int
    first: int
    last: int


class Needs(NamedTuple):
    """Of one call."""

    scratch_bytes: int
    arguments: Sequence[Slot]
    overlaps: Sequence[Overlap] = ()


def plan_memory(model: Kernels, calls: Sequence[Needs], alignment: int) -> tuple[Memory, list[KernelCall]]:
    """Gives an address to every slot of the calls."""
    outputs_start = model.input_count + model.state_count
    inner_start = outputs_start + model.output_count + model.state_count
    state = model.buffers[model.input_count : outputs_start]
    *state_offsets, state_bytes = itertools.accumulate((aligned(x.nbytes, alignment) for x in state), initial=0)

    has_ranged_state = any(x.is_ranged for x in state)
    windows = {window.buffer: number for number, window in enumerate(model.windows)}

    def region(slot: Slot) -> tuple[object, int, int]:
        """What the slot is allocated as part of, the size of that, and the slot's offset in it."""
        if slot.buffer >= inner_start:
            return slot.buffer, model.buffers[slot.buffer].nbytes, slot.offset
        name, first = (
            ("before", model.input_count) if slot.buffer < outputs_start else ("after", inner_start - len(state))
        )
        return name, state_bytes, state_offsets[slot.buffer - first] + slot.offset

    def outside(slot: Slot) -> Address | None:
        if slot.buffer < model.input_count:
            return Address("inputs", slot.buffer, slot.offset)
        if slot.buffer in windows:
            return Address("windows", windows[slot.buffer], slot.offset)
        is_output = outputs_start <= slot.buffer < outputs_start + model.output_count
        return Address("outputs", slot.buffer - outputs_start, slot.offset) if is_output else None

    end = len(calls)
    lives: dict[object, Lifetime] = {
        "before": Lifetime(state_bytes, -1, -1),
        "after": Lifetime(state_bytes, -1 if has_ranged_state else end, end),
        **{buffer: Lifetime(_WORD_BYTES, -1, end) for _, buffer in model.sizes.held},
        **({"addresses": Lifetime(_WORD_BYTES * len(windows), -1, end)} if windows else {}),
    }
    for time, (scratch, slots, _) in enumerate(calls):
        lives["scratch", time] = Lifetime(scratch, time, time)
        for key, size, _ in (region(slot) for slot in slots if not outside(slot)):
            life = lives.get(key, Lifetime(size, time, time))
            lives[key] = Lifetime(size, min(life.first, time), max(life.last, time))
    numbers, gaps, heirs = {key: number for number, key in enumerate(lives)}, {}, dict[object, object]()
    for time, (_, slots, overlaps) in enumerate(calls):
        buffers = [slot.buffer for slot in slots]
        whole = [
            n for n, buffer in enumerate(buffers) if buffer >= inner_start and buffer in lives and not slots[n].offset
        ]
        for written, read, gap, is_exact in (overlap for overlap in overlaps if {*overlap[:2]} <= {*whole}):
            new, old = buffers[written], buffers[read]
            if lives[new].first == time == lives[old].last and buffers.count(old) == 1:
                if not is_exact:
                    gaps[numbers[new], numbers[old]] = aligned(gap, alignment)
                elif buffers.count(new) == 1:  # the two become one long life
                    lives[new] = Lifetime(max(lives[new].size, lives[old].size), lives[old].first, lives[new].last)
                    lives[old], heirs[old] = Lifetime(0, time, time), new
    offsets = dict(zip(lives, place(list(lives.values()), gaps, alignment), strict=True))
    for key, heir in reversed(heirs.items()):
        offsets[key] = offsets[heir]

    def address(slot: Slot) -> Address:
        if known := outside(slot):
            return known
        key, _, offset = region(slot)
        return Address("arena", 0, offsets[key] + offset)

    placed, window_bytes = _place_windows(model)
    memory = Memory(
        max(offsets[key] + life.size for key, life in lives.items()),
        state_bytes + window_bytes,
        offsets["before"],
        offsets["after"],
        state_bytes,
        has_ranged_state,
        tuple(offsets[buffer] for _, buffer in model.sizes.held),
        placed,
        offsets.get("addresses", 0),
    )
    return memory, [
        KernelCall(Address("arena", 0, offsets["scratch", n]), (*map(address, call.arguments),))
        for n, call in enumerate(calls)
    ]


def _place_windows(model: Kernels) -> tuple[tuple[PlacedWindow, ...], int]:
    """With the bytes that they add to the state, as runtime/sized.c lays it out."""
    placed, end = [], aligned(_WORD_BYTES * len(model.windows), ALIGNMENT)
    for buffer, kept_steps, advance in model.windows:
        window = model.buffers[buffer]
        step_bytes, steps = window.nbytes // window.extents[0], window.extents[0] + kept_steps
        placed.append(PlacedWindow(end, step_bytes, steps, kept_steps, advance))
        end += aligned(steps * step_bytes, ALIGNMENT)
    return tuple(placed), end + ALIGNMENT if placed else 0


def place(
    lives: Sequence[Lifetime], gaps: Mapping[tuple[int, int], int] = MappingProxyType({}), alignment: int = ALIGNMENT
) -> list[int]:
    """An offset for each. `gaps` has pairs that may overlap, if the first starts that many bytes before the second."""
    largest_first = sorted(range(len(lives)), key=lambda n: -lives[n].size)
    layouts = [_first_fit(lives, largest_first, {}, alignment)]

    def ends(offsets: Sequence[int]) -> list[int]:
        return [at + life.size for at, life in zip(offsets, lives, strict=True)]

    # Latest first, each tensor of a chain lies just above the next.
    for order in (largest_first, sorted(largest_first, key=lambda n: -lives[n].first)) if gaps else ():
        for _ in range(_ATTEMPTS):
            layouts.append(_first_fit(lives, order, gaps, alignment))
            highest = max(order, key=ends(layouts[-1]).__getitem__)
            order = [highest, *(n for n in order if n != highest)]
    return min(layouts, key=lambda offsets: max(ends(offsets), default=0))


def _first_fit(
    lives: Sequence[Lifetime], order: Sequence[int], gaps: Mapping[tuple[int, int], int], alignment: int
) -> list[int]:
    """In turn, each takes the lowest place that is free for its whole life."""
    offsets, sizes = [0] * len(lives), [aligned(life.size, alignment) for life in lives]
    alive: dict[int, list[int]] = collections.defaultdict(list)
    begun: dict[int, list[int]] = collections.defaultdict(list)

    def span(other: int, number: int) -> tuple[int, int]:
        """`number` must end by the first offset, or start from the second."""
        start, end = offsets[other], offsets[other] + sizes[other]
        if (number, other) in gaps:
            return start + max(sizes[number] - gaps[number, other], 0), end
        return start, min(end, start + gaps.get((other, number), sizes[other]))

    for number in order:
        times = range(lives[number].first, lives[number].last + 1)
        # Another life overlaps this one if it holds its first moment, or begins within it.
        others = [*alive[times[0]], *(other for time in times[1:] for other in begun[time])]
        for start, end in sorted(span(other, number) for other in others):
            if offsets[number] + sizes[number] <= start:
                break
            offsets[number] = max(offsets[number], end)
        begun[times[0]].append(number)
        for time in times:
            alive[time].append(number)
    return offsets
