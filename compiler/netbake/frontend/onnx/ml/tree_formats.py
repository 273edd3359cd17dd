"""Reads the two forms in which ONNX lists the nodes of trees."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from netbake.errors import NetbakeError
from netbake.frontend.onnx.ml.attributes import Attributes
from netbake.frontend.onnx.ml.forest import MEMBER, MODES, Forest
from netbake.ops.checks import expect_choice
from netbake.te.dtypes import Array


class Votes(NamedTuple):
    """Arrays with an entry for each weight that a leaf gives to a target."""

    leaves: Array
    targets: Array
    weights: Array
    leaf_count: int
    target_count: int


def read_by_places(attributes: Attributes, target_count: int) -> tuple[Forest, Votes]:
    """Reads TreeEnsemble's form, in which a node goes by its place among the branches or among the leaves."""
    features, targets = attributes.array("nodes_featureids", "int64"), attributes.array("leaf_targetids", "int64")
    count = features.size
    modes = within("nodes_modes", attributes.array("nodes_modes", "int64", count), len(MODES))

    def children(side: str) -> Array:
        name, is_leaf = f"nodes_{side}nodeids", attributes.array(f"nodes_{side}leafs", "int64", count) != 0
        numbers = attributes.array(name, "int64", count)
        within(name, numbers[is_leaf], targets.size)
        within(name, numbers[~is_leaf], count)
        return np.where(is_leaf, ~numbers, numbers)

    values = attributes.array("membership_values", "float32")
    members = np.split(values, np.flatnonzero(np.isnan(values)) + 1)[:-1]  # a NaN ends each set
    if len(members) != (modes == MEMBER).sum():
        raise NetbakeError(f'"membership_values" has {len(members)} sets for {(modes == MEMBER).sum()} branches')
    splits, nan_is_true = attributes.array("nodes_splits", "float32", count), _nan_is_true(attributes, count)
    roots = within("tree_roots", attributes.array("tree_roots", "int64"), count)
    forest = Forest(features, modes, splits, nan_is_true, children("true"), children("false"), roots, members)
    weights = attributes.array("leaf_weights", "float32", targets.size)
    return forest, Votes(np.arange(targets.size), targets, weights, targets.size, target_count)


def read_by_ids(attributes: Attributes, role: str, target_count: int) -> tuple[Forest, Votes, Array]:
    """Reads the older form, in which a tree's id and its own name a node. Also gives the tree of each leaf."""
    tree_ids = attributes.array("nodes_treeids", "int64")
    count, codes = tree_ids.size, {name: code for code, name in enumerate(MODES[:MEMBER])} | {"LEAF": -1}

    def column(name: str, dtype: str = "int64") -> Array:
        return attributes.array(f"nodes_{name}", dtype, count)

    texts = column("modes", "object")
    for text in set(texts):
        expect_choice("mode", text, codes)
    modes = np.fromiter(map(codes.__getitem__, texts), "int64", count)
    is_branch = modes >= 0
    numbers = np.where(is_branch, is_branch.cumsum() - 1, -(~is_branch).cumsum())
    ids, order = np.unique(_joined(tree_ids, column("nodeids")), return_index=True)
    if ids.size != count or not count:
        raise NetbakeError("two nodes of a tree have one id" if count else "there are no trees")

    def find(trees: Array, nodes: Array) -> Array:
        wanted = _joined(trees, nodes)
        places = np.searchsorted(ids, wanted).clip(max=count - 1)
        if (absent := np.flatnonzero(ids[places] != wanted)).size:
            raise NetbakeError(f"tree {trees[absent[0]]} has no node {nodes[absent[0]]}")
        return np.asarray(numbers[order[places]])

    _, firsts, trees = np.unique(tree_ids, return_index=True, return_inverse=True)  # a tree starts with its root
    if_true, if_false = (find(tree_ids[is_branch], column(f"{side}nodeids")[is_branch]) for side in ("true", "false"))
    tests = (column("featureids"), modes, column("values", "float32"), _nan_is_true(attributes, count))
    features, modes, thresholds, nan_is_true = (values[is_branch] for values in tests)
    forest = Forest(features, modes, thresholds, nan_is_true, if_true, if_false, numbers[firsts])

    targets = attributes.array(f"{role}_ids", "int64")
    voters = find(*(attributes.array(f"{role}_{name}", "int64", targets.size) for name in ("treeids", "nodeids")))
    weights = attributes.array(f"{role}_weights", "float32", targets.size)
    is_leaf = voters < 0  # old exporters give weights to branches too
    votes = Votes(~voters[is_leaf], targets[is_leaf], weights[is_leaf], count - features.size, target_count)
    return forest, votes, trees[~is_branch]


def _joined(trees: Array, nodes: Array) -> Array:
    return np.asarray(within("a list of tree ids", trees, 2**31) << 32 | within("a list of node ids", nodes, 2**31))


def _nan_is_true(attributes: Attributes, count: int) -> Array:
    flags = attributes.array("nodes_missing_value_tracks_true", "int64", count, 0)
    return flags != 0 if flags.size else np.zeros(count, bool)


def within(name: str, numbers: Array, count: int) -> Array:
    if (outside := numbers[(numbers < 0) | (numbers >= count)]).size:
        raise NetbakeError(f"{name} holds {outside[0]}, which is not from 0 to below {count}")
    return numbers
