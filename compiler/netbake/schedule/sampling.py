"""Instructions that choose. Each has a function that draws a decision, and one that checks it and gives the results."""

from __future__ import annotations

import contextlib
import enum
import math
import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from netbake.errors import NetbakeError
from netbake.schedule import placement
from netbake.schedule.instruction import BlockHandle, LoopHandle, StaleDecisionError
from netbake.schedule.state import Loop

if TYPE_CHECKING:
    from netbake.schedule.schedule import Schedule


_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "//": operator.floordiv, "%": operator.mod}


class Place(enum.Enum):
    """Where a block can be computed, other than at a loop. The values are their decisions."""

    ROOT = -1
    INLINE = -2


def draw_perfect_tile(schedule: Schedule, loop: LoopHandle, n: int, max_innermost: int | None) -> list[int]:
    """The innermost factor is any divisor that fits; the primes that are left go to the others at random."""
    extent = _tiled_extent(schedule, loop, n, max_innermost)
    if extent == 0:
        return [1] * n
    divisors = _divisors(extent)
    innermost = schedule.random.choice([divisor for divisor in divisors if divisor <= (max_innermost or extent)])
    outer, rest = [1] * (n - 1), extent // innermost
    for divisor in divisors[1:]:
        while rest % divisor == 0:
            outer[schedule.random.randrange(n - 1)] *= divisor
            rest //= divisor
    return [*outer, innermost]


def sample_perfect_tile(
    schedule: Schedule, loop: LoopHandle, n: int, max_innermost: int | None, *, decision: Any
) -> list[int]:
    extent = max(_tiled_extent(schedule, loop, n, max_innermost), 1)
    are_factors = isinstance(decision, list) and len(decision) == n and all(map(_is_count, decision))
    if not are_factors or math.prod(decision) != extent or decision[-1] > (max_innermost or extent):
        limit = f", the last at most {max_innermost}" if max_innermost else ""
        raise StaleDecisionError(f"the decision {decision!r} is not {n} factors of {extent}{limit}")
    return list(decision)


def repair_perfect_tile(
    schedule: Schedule, loop: LoopHandle, n: int, max_innermost: int | None, *, decision: Any
) -> list[int] | None:
    """Inner factors matter most to speed, so they stay as near as they can, and the outermost takes what is left."""
    if not isinstance(decision, list) or not all(map(_is_count, decision)):
        return None
    rest, limit, factors = max(_tiled_extent(schedule, loop, n, max_innermost), 1), max_innermost, []
    for old in [*reversed(decision), *[1] * n][: n - 1]:
        factors.append(_nearest(old, [divisor for divisor in _divisors(rest) if divisor <= (limit or rest)]))
        rest, limit = rest // factors[-1], None
    return [rest, *reversed(factors)]


def _divisors(extent: int) -> list[int]:
    small = [divisor for divisor in range(1, math.isqrt(extent) + 1) if extent % divisor == 0]
    return sorted({*small, *(extent // divisor for divisor in small)})


def _nearest(number: int, choices: Iterable[int]) -> int:
    return min(choices, key=lambda choice: (abs(choice - number), choice))


def _tiled_extent(schedule: Schedule, loop: LoopHandle, n: int, max_innermost: int | None) -> int:
    if not _is_count(n) or not 2 <= n <= 64:
        raise NetbakeError(f"n must be an integer from 2 to 64, not {n!r}")
    if max_innermost is not None and not _is_count(max_innermost):
        raise NetbakeError(f"max_innermost must be a positive integer or None, not {max_innermost!r}")
    return schedule.loop(loop).var.extent


def draw_categorical(schedule: Schedule, candidates: list[Any], probs: list[float] | None) -> int:
    _check_categories(candidates, probs)
    return schedule.random.choices(range(len(candidates)), probs)[0]


def sample_categorical(schedule: Schedule, candidates: list[Any], probs: list[float] | None, *, decision: Any) -> Any:
    _check_categories(candidates, probs)
    if type(decision) is not int or not 0 <= decision < len(candidates):
        raise StaleDecisionError(f"the decision {decision!r} is not a position among {len(candidates)} candidates")
    return candidates[decision]


def _check_categories(candidates: list[Any], probs: list[float] | None) -> None:
    if (
        not isinstance(candidates, list)
        or not candidates
        or not all(isinstance(x, int | float | str) for x in candidates)
    ):
        raise NetbakeError(f"candidates must be a list of numbers or strings, not {candidates!r}")
    if probs is not None:
        are_weights = isinstance(probs, list) and all(isinstance(p, int | float) and 0 <= p < 1e300 for p in probs)
        if not are_weights or len(probs) != len(candidates) or not any(probs):
            raise NetbakeError(f"probs must be {len(candidates)} weights, none negative and not all 0, not {probs!r}")


def draw_choice(schedule: Schedule, name: str, candidates: list[Any]) -> Any:
    _check_choice(name, candidates)
    return schedule.random.choices(candidates, likelihoods(len(candidates)))[0]


def likelihoods(count: int) -> list[float]:
    """Earlier candidates are likelier, but none is out of reach."""
    return [1 / (rank + 4) for rank in range(count)]


def sample_choice(schedule: Schedule, name: str, candidates: list[Any], *, decision: Any) -> Any:
    _check_choice(name, candidates)
    if not any(type(decision) is type(candidate) and decision == candidate for candidate in candidates):
        raise StaleDecisionError(f'the decision {decision!r} is not among the candidates for "{name}"')
    return decision


def _check_choice(name: str, candidates: list[Any]) -> None:
    if not isinstance(name, str):
        raise NetbakeError(f"the name of a choice must be a string, not {name!r}")
    _check_categories(candidates, None)


def draw_compute_location(schedule: Schedule, block: BlockHandle) -> int:
    return schedule.random.choice(list(_locations(schedule, block)))


def sample_compute_location(schedule: Schedule, block: BlockHandle, *, decision: Any) -> Loop | Place:
    locations = _locations(schedule, block)
    if type(decision) is not int or decision not in locations:
        name = schedule.stage(block).name
        raise StaleDecisionError(f'the decision {decision!r} is not among the places for "{name}", {list(locations)}')
    return locations[decision]


def repair_compute_location(schedule: Schedule, block: BlockHandle, *, decision: Any) -> int | None:
    return _nearest(decision, _locations(schedule, block)) if type(decision) is int else None


def _locations(schedule: Schedule, block: BlockHandle) -> dict[int, Loop | Place]:
    """By decision. Legal loops are numbered from 0, block by block and outermost first."""
    state, stage = schedule.state, schedule.stage(block)
    places, attach_points = [Place.ROOT], []
    with contextlib.suppress(NetbakeError):
        placement.inlined(state, stage)
        places.append(Place.INLINE)
    for attach_point in (loop for consumer in state.stages for loop in consumer.own_loops()):
        with contextlib.suppress(NetbakeError):
            placement.check_attach_point(state, stage, attach_point)
            attach_points.append(attach_point)
    return {**{place.value: place for place in places}, **dict(enumerate(attach_points))}


def combine_values(schedule: Schedule, left: Any, symbol: str, right: Any) -> Any:
    if not isinstance(symbol, str) or symbol not in _OPERATORS:
        raise NetbakeError(f"values combine by {' '.join(_OPERATORS)}, not by {symbol!r}")
    if not isinstance(left, int | float) or not isinstance(right, int | float):
        raise NetbakeError(f"cannot compute {left!r} {symbol} {right!r}: both must be numbers")
    if symbol in ("//", "%") and right == 0:
        raise NetbakeError(f"cannot compute {left!r} {symbol} {right!r}: it divides by zero")
    return _OPERATORS[symbol](left, right)


def _is_count(value: object) -> bool:
    return type(value) is int and value > 0
