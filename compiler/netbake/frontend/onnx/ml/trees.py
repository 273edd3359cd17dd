"""Ensembles of decision trees."""

from __future__ import annotations

import numpy as np

from netbake.errors import NetbakeError, warn
from netbake.frontend.limits import check_tensor
from netbake.frontend.onnx.call import Call
from netbake.frontend.onnx.ml import scores
from netbake.frontend.onnx.ml.attributes import Attributes
from netbake.frontend.onnx.ml.forest import Forest, depths, node_table
from netbake.frontend.onnx.ml.tree_formats import Votes, read_by_ids, read_by_places, within
from netbake.ops.checks import expect_choice
from netbake.ops.scores import TRANSFORMS
from netbake.te import Tensor
from netbake.te.dtypes import Array

# In the order of TreeEnsemble's numbers for them.
_COMBINERS = {"AVERAGE": "add", "SUM": "add", "MIN": "min", "MAX": "max"}
_UFUNCS = {"add": (np.add, 0.0), "min": (np.minimum, np.inf), "max": (np.maximum, -np.inf)}


def ensemble(call: Call, attributes: Attributes) -> Tensor:
    def named(name: str, default: int, names: list[str]) -> str:
        number: int = call.attribute(name, int, default)
        expect_choice(name, number, range(len(names)))
        return names[number]

    forest, votes = read_by_places(attributes, call.attribute("n_targets", int))
    y = _Leaves(attributes, forest).regress(votes, named("aggregate_function", 1, [*_COMBINERS]))
    kind = named("post_transform", 0, [*TRANSFORMS])
    if kind in ("LOGISTIC", "SOFTMAX") and votes.target_count > 1:
        warn(f"{call.layer}: post_transform is {kind}, as in ONNX Runtime. The standard swaps LOGISTIC and SOFTMAX.")
    return scores.cast(call, scores.transformed(call, y, kind), call.tensor(call.input(0)).dtype)


def regressor(call: Call, attributes: Attributes) -> Tensor:
    forest, votes, trees = read_by_ids(attributes, "target", call.attribute("n_targets", int, 1))
    leaves = _Leaves(attributes, forest)
    y = leaves.regress(votes, attributes.choice("aggregate_function", "SUM", _COMBINERS))
    if (base := attributes.array("base_values", "float32", votes.target_count, 0)).size:
        y = _plus(attributes, y, base)
        if votes.target_count > 1:  # one that got no weight gets no base value either
            y = call.emit("Where", leaves.is_voted(votes, trees), y, np.zeros((), y.dtype))
    return scores.transformed(call, scores.cast(call, y, "float32"), scores.post_transform(attributes))


def classifier(call: Call, attributes: Attributes) -> list[Tensor]:
    labels, kind = scores.class_labels(attributes, "classlabels_int64s"), scores.post_transform(attributes)
    forest, votes, trees = read_by_ids(attributes, "class", classes := labels.size)
    base = attributes.array("base_values", "float32", classes, 0, *[1] * (classes == 2))
    # With two classes, all weights may be for one of them. Weights that are never negative are probabilities.
    is_binary, is_positive = classes == 2 and np.unique(votes.targets).size == 1, bool((votes.weights >= 0).all())
    if is_binary and votes.targets[0] == 0 and base.size < 2:
        votes = votes._replace(target_count=1)
    leaves = _Leaves(attributes, forest)
    sums = leaves.aggregate(votes, "add", is_exact=is_positive)  # the votes of a forest often tie
    y = decisive = _plus(attributes, sums, base)
    if classes > 2:
        if not base.size and (votes.weights <= 0).any():  # a class that got no weight cannot win with its 0
            decisive = call.emit("Where", leaves.is_voted(votes, trees), y, np.array(-np.inf, y.dtype))
        winner = scores.best_class(call, decisive)
    else:
        if votes.target_count == 2:
            y, decisive = _two_scores(attributes, sums, base, leaves.is_voted(votes, trees))
        winner = scores.exceeds(call, decisive, 0.5 if is_binary and is_positive else 0)
        if not is_binary and (labels.dtype != object or classes == 1):
            labels = np.arange(2)
    label, y = scores.pick(call, labels, winner), scores.cast(call, y, "float32")
    if votes.target_count < classes:
        return [label, scores.both_classes(call, y, kind, is_probability=is_positive)]
    return [label, scores.transformed(call, y, kind)]


def _plus(attributes: Attributes, sums: Tensor, base: Array) -> Tensor:
    padded = np.pad(base, (0, sums.shape[1] - base.size)).astype(sums.dtype)
    return attributes.call.emit("Add", sums, attributes.weight("base_values", padded)) if base.size else sums


def _two_scores(attributes: Attributes, sums: Tensor, base: Array, is_voted: Tensor) -> tuple[Tensor, Tensor]:
    """The scores of two classes that may each have weights, and the one score that decides between them."""
    call, y, signs = attributes.call, _plus(attributes, sums, base), np.array([-1, 1], sums.dtype)

    def column(x: Tensor, number: int) -> Tensor:
        return call.emit("Gather", x, np.array([number]), axis=1)

    has_second = column(is_voted, 1)
    if base.size == 2:  # the second class then takes the sum of the first
        y = call.emit("Where", has_second, call.emit("Mul", _plus(attributes, column(sums, 0), base[1:]), signs), y)
    y = call.emit("Where", is_voted, y, np.zeros((), y.dtype))
    decisive = call.emit("Where", has_second, column(y, 1), column(y, 0))
    return y if base.size else call.emit("Where", has_second, y, call.emit("Mul", decisive, signs)), decisive


class _Leaves:
    """The leaf that each row reaches in each tree. Trees go down only with those of at most twice their depth."""

    def __init__(self, attributes: Attributes, forest: Forest) -> None:
        self._attributes, call = attributes, attributes.call
        is_wide = "float64" in (call.tensor(call.input(0)).dtype, forest.thresholds.dtype.name)
        x = scores.rows(call, "float64" if is_wide else "float32")
        if not forest.roots.size:
            raise NetbakeError("there are no trees")
        within("nodes_featureids", forest.features, x.shape[1])
        keys, table = call.emit("netbake.SortKeys", x), node_table(forest, x.shape[1], x.dtype)
        nodes, roots = attributes.weight("nodes", table), forest.roots.astype("int32")
        heights, parts = depths(table, roots), []
        while roots.size:
            is_deep = 2 * heights >= heights.max()
            group = attributes.weight("roots", roots[is_deep])
            parts.append(call.emit("netbake.Descend", keys, nodes, group, depth=int(heights.max())))
            roots, heights = roots[~is_deep], heights[~is_deep]
        self._reached, self._dtype = call.emit("Concat", *parts, axis=0), x.dtype

    def aggregate(self, votes: Votes, combiner: str, *, is_exact: bool = False) -> Tensor:
        """A leaf stores a weight for every target, unless a list of its own targets is shorter."""
        if (count := votes.target_count) < 1:
            raise NetbakeError(f"there must be at least one target, not {count}")
        within("the list of the weights' targets", votes.targets, count)
        lengths, (ufunc, neutral) = np.bincount(votes.leaves, minlength=votes.leaf_count), _UFUNCS[combiner]
        is_sparse = 2 * lengths.max() < count
        shape = (votes.leaf_count, max(int(lengths.max()), 1) if is_sparse else count)
        check_tensor("the table of the leaves", shape, np.dtype(self._dtype).itemsize)
        tables, columns = {"leaves": np.full(shape, neutral, self._dtype)}, votes.targets.copy()
        if is_sparse:
            order, tables["targets"] = np.argsort(votes.leaves, kind="stable"), np.zeros(shape, "int32")
            columns[order] = np.arange(order.size) - (lengths.cumsum() - lengths)[votes.leaves[order]]
            tables["targets"][votes.leaves, columns] = votes.targets
        ufunc.at(tables["leaves"].reshape(-1), votes.leaves * shape[1] + columns, votes.weights.astype(self._dtype))
        stored = [self._attributes.weight(name, table) for name, table in tables.items()]
        settings = {"combiner": combiner, "targets": count, "wide": "float64" if is_exact else self._dtype}
        return self._attributes.call.emit("netbake.Aggregate", self._reached, *stored, **settings)

    def regress(self, votes: Votes, function: str) -> Tensor:
        call, combiner = self._attributes.call, _COMBINERS[function]
        y = self.aggregate(votes, combiner)
        if combiner != "add":
            is_unvoted = call.emit("Equal", y, np.array(_UFUNCS[combiner][1], y.dtype))
            return call.emit("Where", is_unvoted, np.zeros((), y.dtype), y)
        return call.emit("Div", y, np.array(self._reached.shape[0], y.dtype)) if function == "AVERAGE" else y

    def is_voted(self, votes: Votes, trees: Array) -> Tensor:
        """Whether a target has got any weight, by row and target. `trees` has the tree of each leaf.

        It is a constant if each target has either no weights, or a tree all of whose leaves give it one.
        """
        count = votes.target_count
        entries = np.sort(votes.leaves * count + votes.targets)
        voters, targets = np.divmod(entries[np.diff(entries, prepend=-1) > 0], count)
        pairs, voting = np.unique(trees[voters] * count + targets, return_counts=True)
        always = np.isin(np.arange(count), pairs[voting == np.bincount(trees)[pairs // count]] % count)
        if always[targets].all():
            return self._attributes.weight("voted", always[None])
        counted = self.aggregate(votes._replace(weights=np.ones(votes.weights.size)), "add")
        return self._attributes.call.emit("Greater", counted, np.zeros((), counted.dtype))
