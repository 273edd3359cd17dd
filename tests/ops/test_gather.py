"""Gathers and scatters, with indices that are constant and with indices that come from data."""

import numpy as np
import pytest

from netbake import NetbakeError
from netbake.te.expr import Lookup, Reduce
from netbake.te.function import collect_blocks
from support.onnx_graphs import (
    assert_gives,
    assert_matches_onnxruntime,
    imported,
    noise,
    one_node,
    run_compiled,
    run_evaluator,
)

either_way = pytest.mark.parametrize("given", [np.array, np.ndarray.tolist], ids=["data", "constant"])


def is_view(model):
    [node] = imported(model).graph.nodes
    block, *others = collect_blocks(node.expand())
    return not others and not any(isinstance(part, Lookup | Reduce) for part in block.body.walk())


def random_indices(extent, *shape):
    return np.random.default_rng(shape).integers(-extent, extent, shape)


@either_way
@pytest.mark.parametrize("indices", [-1, [4, 2, 0], [[0, 1], [2, 3]], [[3, -5, 1], [4, -4, 2]], [1, 1, 4]])
def test_gather(given, indices):
    assert_matches_onnxruntime(*one_node("Gather", noise(2, 5, 3), given(np.array(indices)), axis=1))


@either_way
def test_gather_elements_and_nd(given):
    assert_matches_onnxruntime(*one_node("GatherElements", noise(3, 5), given(random_indices(5, 2, 7)), axis=1))
    assert_matches_onnxruntime(
        *one_node("GatherND", noise(2, 4, 4, 3), given(random_indices(4, 2, 5, 2)), batch_dims=1)
    )


@either_way
@pytest.mark.parametrize("reduction", ["none", "add", "mul", "min", "max"])
def test_scatters_with_repeated_indices(given, reduction):
    x, indices = noise(4, 4, 3), random_indices(4, 3, 4, 2)
    assert_matches_onnxruntime(*one_node("ScatterND", x, given(indices), noise(3, 4, 3), reduction=reduction))
    assert_matches_onnxruntime(
        *one_node("ScatterElements", x, given(indices), noise(3, 4, 2), axis=1, reduction=reduction)
    )


@pytest.mark.parametrize("region", [np.s_[1:2, :, 2:5], np.s_[:, 1::2, ::3], np.s_[::-1, 3:4, 6:1:-2]])
def test_a_scatter_into_a_slice_is_a_view(region):
    x = noise(3, 4, 7)
    indices = np.moveaxis(np.indices(x.shape), 0, -1)[region]
    model, inputs = one_node("ScatterND", x, indices.tolist(), noise(*indices.shape[:-1]))
    assert is_view(model)
    assert_matches_onnxruntime(model, inputs)


def test_a_regular_gather_is_a_view():
    assert is_view(one_node("Gather", noise(20, 2), [[1, 3, 5], [11, 13, 15]])[0])
    assert not is_view(one_node("Gather", noise(20, 2), [1, 3, 4])[0])


def test_a_sparse_scatter_into_a_large_tensor_needs_no_large_table():
    x, expected = np.zeros(5_000_000, "uint8"), np.zeros(5_000_000, "uint8")
    expected[[0, 1, -1]] = 7, 8, 9
    assert_gives(*one_node("ScatterND", x, [[0], [1], [-1]], np.array([7, 8, 9], "uint8")), [expected])


@pytest.mark.parametrize("index", [3, -4, 2**40])
@pytest.mark.parametrize(
    ("op", "rest"),
    [
        ("Gather", ()),
        ("GatherElements", ()),
        ("GatherND", ()),
        ("ScatterND", (noise(1),)),
        ("ScatterElements", (noise(1),)),
    ],
)
def test_an_index_outside_is_an_error(op, rest, index):
    indices = np.array([[index]] if op.endswith("ND") else [index])
    with pytest.raises(NetbakeError, match="outside an axis of size 3"):
        run_evaluator(*one_node(op, noise(3), indices, *rest))
    with pytest.raises(NetbakeError, match="index"):
        run_compiled(*one_node(op, noise(3), indices, *rest))
    with pytest.raises(NetbakeError, match=f"the index {index} is outside"):
        imported(one_node(op, noise(3), indices.tolist(), *rest)[0])


@pytest.mark.parametrize("shape", [(1,), (1, 40), (50, 1), (50, 40)])
@pytest.mark.parametrize("position", [0, 16, 32])
def test_one_bad_index_among_many_fails_the_run(shape, position):
    indices = np.zeros(33, "int32")
    indices[position] = shape[0]
    with pytest.raises(NetbakeError, match="index"):
        run_compiled(*one_node("Gather", noise(*shape), indices))


@pytest.mark.parametrize(
    ("given", "reduction"), [(np.array, "add"), pytest.param(np.ndarray.tolist, "none", marks=pytest.mark.thorough)]
)
def test_large_scatters_keep_the_order_of_their_updates(given, reduction):
    x, places, exact = noise(70_001, 2), random_indices(70_001, 80_000, 2), {"rtol": 0, "atol": 0}
    assert_matches_onnxruntime(
        *one_node("ScatterElements", x, given(places), noise(80_000, 2), reduction=reduction), **exact
    )
    assert_matches_onnxruntime(
        *one_node("ScatterND", x, given(places[:, :1]), noise(80_000, 2), reduction=reduction), **exact
    )


def test_constant_indices_along_a_wide_axis():
    columns = np.random.default_rng(0).permutation(10_000)[None, :9000]
    assert_matches_onnxruntime(*one_node("ScatterElements", noise(1, 10_000), columns.tolist(), noise(1, 9000), axis=1))


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_a_scatter_into_a_long_slice(reduction):
    columns = np.tile(np.arange(20_000, 0, -2), (2, 1))
    model, inputs = one_node(
        "ScatterElements", noise(2, 20_005), columns.tolist(), noise(2, 10_000), axis=1, reduction=reduction
    )
    assert is_view(model)
    assert_matches_onnxruntime(model, inputs)


@pytest.mark.parametrize(
    ("mode", "length", "starts"), [("linear", 3, [0, 4]), ("linear", 7, [0, 0]), ("circular", 4, [5, 16])]
)
def test_tensor_scatter(mode, length, starts):
    arguments = noise(2, 3, 7, 20), noise(2, 3, length, 20), np.array(starts)
    assert_matches_onnxruntime(*one_node("TensorScatter", *arguments, mode=mode, opset=24))


@pytest.mark.parametrize(("length", "start"), [(3, 5), (3, -1), (7, 1)])
def test_a_window_past_the_end_of_a_cache_fails_the_run(length, start):
    with pytest.raises(NetbakeError, match="index"):
        run_compiled(*one_node("TensorScatter", noise(1, 7, 4), noise(1, length, 4), np.array([start]), opset=24))
