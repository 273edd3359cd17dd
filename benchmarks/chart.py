"""Draws the speed benchmark's result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

_COLOURS = ("#d9480f", "#495057", "#adb5bd", "#4c6ef5", "#a5d8ff")
_BAR = 0.17  # of the distance between models
_LONGEST = 3  # one far slower peer would squeeze all other bars


def draw(path: Path, seconds: Mapping[str, Mapping[str, float]], peers: Sequence[str]) -> None:
    """Each model's times, as shares of the fastest peer's. A peer that cannot run a model has no bar."""
    figure = Figure(figsize=(7.5, 0.75 * len(seconds) + 1), layout="constrained")
    axes = figure.subplots()
    for place, (name, colour) in enumerate(zip(["netbake", *peers], _COLOURS, strict=True)):
        shares = [times.get(name, 0) / min(times[x] for x in peers if x in times) for times in seconds.values()]
        rows = [row + (place - len(peers) / 2) * _BAR for row in range(len(seconds))]
        bars = axes.barh(rows, [min(share, _LONGEST) for share in shares], height=_BAR, color=colour, label=name)
        labels = [f"{share:.2f}{' (cut)' * (share > _LONGEST)}" if share else f"no {name}" for share in shares]
        axes.bar_label(bars, labels, padding=2, fontsize=7)
    axes.set_yticks(range(len(seconds)), list(seconds))
    axes.invert_yaxis()
    axes.set_xlabel("Time, relative to the fastest peer (shorter is better)")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(_COLOURS), frameon=False)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "netbake"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
