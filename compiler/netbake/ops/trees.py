"""Decision trees, as `frontend/onnx/ml/forest.py` lays them out: every node is one comparison of integers."""

import functools

from netbake import te
from netbake.ops.control import last_turn
from netbake.ops.elementwise import is_nan
from netbake.ops.registry import operator
from netbake.ops.slicing import concat
from netbake.te import Expr, Tensor, dtypes
from netbake.te.tensor import identity, reduce

# Each turn stores where it stands, and each level is code of its own. For 100 trees on 1,000 rows, 1, 2 and 4 run
# about equally fast, in arenas of 7, 4 and 3 MB.
LEVELS_PER_TURN = 4


@operator("netbake.SortKeys")
def sort_keys(x: Tensor) -> Tensor:
    """Integers in the order of the floats. A row has all with NaN lowest, then all with NaN highest."""
    dtype = x.dtype.replace("float", "int")
    low, high = dtypes.limits(dtype)

    def key(value: Expr, nan: float) -> Expr:
        bits = te.bitcast(value, dtype)
        return te.where(is_nan(value), nan, te.where(bits < 0, low - bits, bits))

    return concat(*(te.elementwise(key, x, nan, name="key") for nan in (low, high)), axis=1)


@operator("netbake.Descend")
def descend(keys: Tensor, nodes: Tensor, roots: Tensor, *, depth: int) -> Tensor:
    """The leaf that `keys[row]` reaches from each root, by tree and then by row.

    A node is a column of the keys, a cut, and the children for a key up to the cut and above it. Leaf n is `~n`.
    """
    shape = (roots.size, keys.shape[0])

    def level(places: Tensor, _: int) -> Tensor:
        def element(tree: Expr, row: Expr) -> Expr:
            place = places[tree, row]
            node = te.clamp_index(place, nodes.shape[0])
            is_above = keys[row, te.clamp_index(nodes[node, 0], keys.shape[1])] > nodes[node, 1]
            # Compilers turn a choice between loads into a branch, which no processor can predict here.
            child = nodes[node, 2 + te.clamp_index(is_above.astype("int32"), 2)].astype("int32")
            return child ^ ((child ^ place) & (place >> 31))  # a leaf stays

        return te.compute(shape, element, name="node")

    places = te.compute(shape, lambda tree, row: roots[tree], name="root")
    if turns := -(-depth // LEVELS_PER_TURN):
        levels = range(-(-depth // turns))
        places = last_turn(*te.repeat(turns, [places], lambda _, start: [functools.reduce(level, levels, start)]))
    return ~places


@operator("netbake.Aggregate")
def aggregate(
    leaves: Tensor, weights: Tensor, owners: Tensor | None = None, *, combiner: str, targets: int, wide: str
) -> Tensor:
    """Combines the weights of the leaves, by row and target. `weights[leaf, n]` is for `owners[leaf, n]`, or else n.

    They are combined in the type `wide`, and then rounded back.
    """
    tree, n = te.reduce_axis(leaves.shape[0], name="tree"), te.reduce_axis(weights.shape[1], name="n")

    def element(row: Expr, target: Expr) -> Expr:
        leaf = te.clamp_index(leaves[tree, row], weights.shape[0])
        if owners is None:
            return reduce(combiner, weights[leaf, target].astype(wide), tree).astype(weights.dtype)
        term = te.where(te.equal(owners[leaf, n], target), weights[leaf, n], identity(combiner, weights.dtype))
        return reduce(combiner, term.astype(wide), [tree, n]).astype(weights.dtype)

    return te.compute([leaves.shape[1], targets], element, name="score")
