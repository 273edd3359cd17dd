"""Finds the inputs and outputs that look like state: what one call gives, and the next takes."""

from __future__ import annotations

import collections
import re
from collections.abc import Iterable

from netbake.graph.ir import Graph

# What exporters add to a name to tell its two ends apart.
_MARKS = re.compile(r"(in|out)(put)?s?|old|new|prev(ious)?|next|init(ial)?|final|updated|past|present|n")
_STATE_WORDS = re.compile(r"(state|cache|hidden|cell|carry)s?|memory|mem|history|h|c")


def carried(graph: Graph) -> dict[str, str]:
    """Pairs of one type and shape whose names differ only by marks, as state and stateN or h_in and h_out do.

    The first input is the signal. If it has such a partner too, as audio_in has in audio_out, then marks say nothing
    in this model, and a name must speak of state.
    """
    pairs = _unambiguous(pair for pair in _same_types(graph) if _stem(pair[0]) == _stem(pair[1]) != [])
    stateful = {x: y for x, y in pairs.items() if any(map(_STATE_WORDS.fullmatch, _stem(x)))}
    first = next(iter(graph.inputs), None)
    return stateful if first in pairs and first not in stateful else pairs


def alike(graph: Graph) -> dict[str, str]:
    """Pairs that only their type and shape suggest, after the first input and the first output."""
    signals = (*[*graph.inputs][:1], *[*graph.outputs][:1])
    return _unambiguous((x, y) for x, y in _same_types(graph) if x not in signals and y not in signals)


def _same_types(graph: Graph) -> list[tuple[str, str]]:
    return [
        (before, after)
        for before, x in graph.inputs.items()
        for after, y in graph.outputs.items()
        if (x.dtype, x.shape) == (y.dtype, y.shape)
    ]


def _unambiguous(candidates: Iterable[tuple[str, str]]) -> dict[str, str]:
    pairs = [*candidates]
    inputs, outputs = (collections.Counter(pair[side] for pair in pairs) for side in (0, 1))
    return {x: y for x, y in pairs if inputs[x] == outputs[y] == 1}


def _stem(name: str) -> list[str]:
    """The words of a name without its marks, or none if only numbers are left."""
    name = name.removesuffix(".1")  # PyTorch adds it to an input that is named as an output is
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)]
    stem = [word for word in words if not _MARKS.fullmatch(word)]
    if recurrent := re.fullmatch(r"([hc])[0n]", "".join(stem)):  # h0 and hn, as in PyTorch's manual
        return [recurrent[1]]
    return [] if all(map(str.isdecimal, stem)) else stem
