"""Where the rules have a free choice, they sample it with their own pick as the decision. A tuner tries the others."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypeVar

from netbake.schedule.schedule import Schedule

T = TypeVar("T")
Plain = TypeVar("Plain", int, str, bool)


def choose(schedule: Schedule, name: str, pick: Plain, others: Iterable[Plain]) -> Plain:
    """`others` go from the most promising to the least, and may repeat."""
    candidates: list[float | str] = [pick]
    candidates += [other for other in dict.fromkeys(others) if other != pick]
    if len(candidates) == 1:
        return pick
    chosen: Plain = schedule.get(schedule.sample_choice(name, candidates, decision=pick))
    return chosen


def choose_labelled(schedule: Schedule, name: str, options: Mapping[str, T]) -> T:
    """For things that a trace cannot hold. The first is the rule's pick."""
    return options[choose(schedule, name, next(iter(options)), options)]


def even_size(extent: int, most: int, multiple_of: int = 1) -> int:
    """The size of the fewest, equal pieces of at most `most`, in a number that divides among `multiple_of` threads."""
    count = -(-extent // (max(most, 1) * multiple_of)) * multiple_of
    return -(-extent // count)


def sizes_around(extent: int, size: int) -> list[int]:
    """Other sizes that cut `extent` into equal pieces, nearest first."""
    return [*(even_size(extent, int(size * scale)) for scale in (0.5, 2, 0.75, 1.5, 0.25, 4, 0.125)), extent]
