"""Brings decision trees of every kind of node to one form, in which a node compares one integer with a cut.

`ops/trees.py` turns each feature into two sort keys, with NaN below all numbers in one and above them in the other. A
test of order then only has to pick the key and the cut. A test of equality or membership becomes a search tree.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from netbake.errors import NetbakeError
from netbake.te.dtypes import Array

# In the order of TreeEnsemble's numbers for them.
MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ", "BRANCH_MEMBER")
LEQ, LT, GTE, GT, EQ, NEQ, MEMBER = range(len(MODES))
MAX_DEPTH = 1 << 16


@dataclass(frozen=True)
class Forest:
    """Arrays with an entry for each branch. A child or a root is a branch's number, or `~n` for leaf n."""

    features: Array
    modes: Array
    thresholds: Array
    nan_is_true: Array
    if_true: Array
    if_false: Array
    roots: Array
    members: Sequence[Array] = ()  # of each MEMBER branch in turn


def node_table(forest: Forest, width: int, dtype: str) -> Array:
    """The nodes as `netbake.Descend` takes them, for `width` features of this type. Branches keep their numbers."""
    modes, thresholds = forest.modes, forest.thresholds.astype(dtype)
    keys, is_reversed = _sort_keys(thresholds), np.isin(modes, (GTE, GT))
    lowest, highest = np.iinfo(keys.dtype).min, np.iinfo(keys.dtype).max
    # Nothing compares with a threshold of NaN, so all numbers must fall on the false side.
    cuts = np.where(np.isnan(thresholds), np.where(is_reversed, highest - 1, lowest), keys - np.isin(modes, (LT, GTE)))
    below, above = np.where(is_reversed, [forest.if_false, forest.if_true], [forest.if_true, forest.if_false])
    table = np.stack([forest.features + width * (forest.nan_is_true == is_reversed), cuts, below, above], axis=1)

    added: list[list[int]] = []

    def search(column: int, cuts: Sequence[int], sides: Sequence[int]) -> list[int]:
        """The root of a balanced tree. The keys between one cut and the next go to each of two `sides` in turn."""
        middle, children = len(cuts) // 2, []
        for part, turned in ((cuts[:middle], sides), (cuts[middle + 1 :], sides if middle % 2 else sides[::-1])):
            if part:
                added.append(search(column, part, turned))
            children.append(len(table) + len(added) - 1 if part else turned[0])
        return [column, cuts[middle], *children]

    members = iter(forest.members)
    for n in np.flatnonzero(modes >= EQ):
        values = next(members).astype(dtype) if modes[n] == MEMBER else thresholds[n : n + 1]
        inside = set(_sort_keys(values[~np.isnan(values)]).tolist())
        inside |= {highest} if forest.nan_is_true[n] and modes[n] != NEQ else set()
        # Neighbouring members have no cut between them.
        borders = sorted((inside ^ {key - 1 for key in inside}) - {highest}) or [highest]
        sides = [int(forest.if_false[n]), int(forest.if_true[n])]
        table[n] = search(int(forest.features[n]) + width, borders, sides[::-1] if modes[n] == NEQ else sides)
    return np.concatenate([table, np.array(added, "int64").reshape(-1, 4)]).astype(keys.dtype)


def _sort_keys(values: Array) -> Array:
    bits = values.view(f"i{values.itemsize}")
    return np.where(bits < 0, np.iinfo(bits.dtype).min - bits, bits)


def depths(table: Array, roots: Array) -> Array:
    """The longest way from each root to a leaf. Branches may be shared, even among trees."""
    children = table[:, 2:]
    waiting, levels = np.bincount(children[children >= 0], minlength=len(table)), []
    ready = np.flatnonzero(waiting == 0)
    while ready.size:  # a branch is ready once all its parents have been
        levels.append(ready)
        if len(levels) > MAX_DEPTH:
            raise NetbakeError(f"a tree is more than {MAX_DEPTH:,} nodes deep")
        reached, counts = np.unique(children[ready][children[ready] >= 0], return_counts=True)
        waiting[reached] -= counts
        ready = reached[waiting[reached] == 0]
    if waiting.any():
        raise NetbakeError("the branches of a tree form a cycle")
    heights = np.zeros(len(table) + 1, "int64")  # the last stands for every leaf
    for level in reversed(levels):
        heights[level] = 1 + heights[np.maximum(children[level], -1)].max(axis=1)
    return heights[np.maximum(roots, -1)]
