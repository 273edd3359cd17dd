"""Draws the speed benchmark's result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

_COLOURS = ("#d9480f", "#868e96", "#ced4da")


def draw(path: Path, seconds: Mapping[str, Mapping[str, float]], peers: Sequence[str]) -> None:
    """Each model's times, as shares of the faster peer's."""
    figure = Figure(figsize=(7.5, 0.55 * len(seconds) + 1), layout="constrained")
    axes = figure.subplots()
    for place, (name, colour) in enumerate(zip(["netbake", *peers], _COLOURS, strict=True)):
        shares = [times[name] / min(times[peer] for peer in peers) for times in seconds.values()]
        rows = [row + (place - 1) * 0.27 for row in range(len(seconds))]
        bars = axes.barh(rows, shares, height=0.27, color=colour, label=name)
        axes.bar_label(bars, fmt="%.2f", padding=2, fontsize=7)
    axes.set_yticks(range(len(seconds)), list(seconds))
    axes.invert_yaxis()
    axes.set_xlabel("Time, relative to the faster peer (shorter is better)")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "netbake"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
