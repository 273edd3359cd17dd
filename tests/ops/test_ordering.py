import numpy as np
import pytest

from support.onnx_graphs import assert_gives, assert_matches_onnxruntime, noise, one_node


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("dtype", ["float32", "int64"])
@pytest.mark.parametrize(("shape", "axis", "k"), [((2, 1000), 1, 5), ((9, 3), 0, 9), ((2, 7, 2), 1, 1), ((4,), 0, 0)])
def test_top_k_breaks_ties_by_position(shape, axis, k, dtype, largest):
    x = noise(*shape, dtype="int64").astype(dtype)
    assert_matches_onnxruntime(*one_node("TopK", x, [k], axis=axis, largest=largest, outputs=2))


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize(("shape", "axis", "k"), [((64,), 0, 64), ((2, 61, 3), 1, 60), ((1, 8400), 1, 300)])
def test_top_k_empties_runs_that_hold_the_least_value(shape, axis, k, largest):
    x = np.random.default_rng(0).choice(np.float32([-np.inf, np.inf, *range(9)]), shape)
    places = np.argsort(-x if largest else x, axis, kind="stable").take(range(k), axis)
    expected = [np.take_along_axis(x, places, axis), places]
    assert_gives(*one_node("TopK", x, [k], axis=axis, largest=largest, outputs=2), expected)


@pytest.mark.parametrize(
    ("shape", "axis", "k", "dtype", "largest"),
    [
        ((2, 600), 1, 400, "float32", 1),
        *(
            pytest.param(*case, marks=pytest.mark.thorough)
            for case in [
                ((1601, 2), 0, 1601, "float64", 0),
                ((5000,), 0, 385, "int64", 1),
                ((3, 300), 1, 75, "int8", 0),
                ((300,), 0, 299, "uint8", 1),
                ((300,), 0, 100, "float16", 0),
            ]
        ),
    ],
)
def test_top_k_sorts_when_k_is_large(shape, axis, k, dtype, largest):
    extremes = [-np.inf, np.inf, np.nan, -0.0, 1e-7] if "float" in dtype else [np.iinfo(dtype).min, np.iinfo(dtype).max]
    choices = np.array([*extremes, *range(0 if dtype == "uint8" else -40, 40)], dtype)
    x = np.random.default_rng(0).choice(choices, shape)
    ranks = np.unique(np.where(x != x, np.inf, x) if "float" in dtype else x, return_inverse=True)[1].reshape(shape)
    places = np.argsort(-ranks if largest else ranks, axis, kind="stable").take(range(k), axis)
    expected = [np.take_along_axis(x, places, axis), places]
    assert_gives(*one_node("TopK", x, [k], axis=axis, largest=largest, outputs=2), expected)


def test_top_k_of_infinities_and_nans_gives_each_place_once():
    x = np.array([-np.inf, np.nan, 1, -np.inf, np.nan], "float32")
    assert_gives(*one_node("TopK", x, opset=9, k=5, outputs=2), [x[[1, 4, 2, 0, 3]], np.array([1, 4, 2, 0, 3])])


@pytest.mark.parametrize("op", ["ArgMax", "ArgMin"])
@pytest.mark.parametrize("last", [0, 1])
def test_place_of_the_extreme(op, last):
    x = noise(3, 37, dtype="int32") // 4
    assert_matches_onnxruntime(*one_node(op, x, axis=1, keepdims=0, select_last_index=last))


@pytest.mark.parametrize(
    ("op", "formula"),
    [("ArgMax", np.nanargmax), ("ArgMin", np.nanargmin), ("ReduceMax", np.nanmax), ("ReduceMin", np.nanmin)],
)
def test_extremes_pass_over_nans(op, formula):
    x = noise(50)
    x[::7] = np.nan
    assert_gives(*one_node(op, x, keepdims=0), [formula(x)])


def test_the_place_among_nans_is_inside_the_axis():
    assert_gives(*one_node("ArgMax", np.full(5, np.nan, "float32")), [np.array([0])])


@pytest.mark.parametrize("length", [1, 16, 17, 512, 1000])
@pytest.mark.parametrize(("exclusive", "reverse"), [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_running_totals(length, exclusive, reverse):
    x = noise(2, length, 3, dtype="int64")
    assert_matches_onnxruntime(*one_node("CumSum", x, 1, exclusive=exclusive, reverse=reverse))


def test_a_running_total_ignores_what_comes_later():
    x = np.array([1] * 20 + [np.nan], "float32")
    assert_gives(*one_node("CumSum", x, 0), [np.cumsum(x)])
