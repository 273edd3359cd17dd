import numpy as np
import pytest

from netbake import NetbakeError
from support.onnx_graphs import (
    assert_gives,
    assert_matches_onnxruntime,
    assert_same,
    imported,
    noise,
    one_node,
    run_evaluator,
    run_onnxruntime,
)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize(("opset", "attributes"), [(7, {}), (11, {"axis": 0}), (11, {"axis": -2}), (13, {"axis": 1})])
def test_softmax_family_in_each_opset(op, opset, attributes):
    assert_matches_onnxruntime(*one_node(op, noise(2, 3, 17).round() * 40, opset=opset, **attributes))


@pytest.mark.parametrize(
    ("shape", "statistics", "attributes"),
    [
        ((5,), (1,), {}),
        ((2, 19), (19,), {"epsilon": 0.1}),
        ((2, 3, 4), (3, 4), {"opset": 7, "spatial": 0}),
        ((2, 3, 4), (3,), {"opset": 15, "training_mode": 1, "outputs": 3}),
    ],
)
def test_batch_normalization(shape, statistics, attributes):
    stored = [list(abs(noise(*statistics, seed=seed)) + 0.1) for seed in range(4)]
    assert_matches_onnxruntime(*one_node("BatchNormalization", noise(*shape), *stored, **attributes))


def test_half_statistics_do_not_narrow_the_result():
    x, ones = noise(2, 3), np.ones(3, "float16")
    model = one_node("BatchNormalization", x, ones, ones, ones, ones, epsilon=0.0)
    assert_gives(*model, [x])


@pytest.mark.parametrize("opset", [11, 17])
def test_layer_normalization_of_values_far_from_zero(opset):
    x = noise(3, 33) + 1000
    centred = x - x.mean(-1, "float64", keepdims=True)
    expected = (centred / np.sqrt(centred.var(-1, keepdims=True) + 1e-5)).astype("float32")
    assert_gives(*one_node("LayerNormalization", x, np.ones(33, "float32"), opset=opset), [expected], atol=1e-3)


def test_layer_normalization_keeps_statistics_wide():
    x, scale = noise(2, 3, 5, dtype="float16"), noise(3, 5, dtype="float16")
    assert_matches_onnxruntime(*one_node("LayerNormalization", x, scale, axis=1, outputs=3), rtol=2e-3)


@pytest.mark.parametrize("stash_type", [0, 10, 11, 16])
@pytest.mark.parametrize("op", ["LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"])
def test_any_stash_type(op, stash_type):
    model = one_node(op, noise(3, 5), noise(5), stash_type=stash_type, opset=23)
    assert_same(run_evaluator(*model), run_onnxruntime(*model))


@pytest.mark.parametrize(("stash_type", "dtype"), [(10, "float16"), (11, "float64")])
def test_statistics_have_the_stash_type(stash_type, dtype):
    x = noise(3, 5)
    mean, inverse = x.mean(-1, keepdims=True), 1 / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    model = one_node("LayerNormalization", x, np.ones(5, "float32"), stash_type=stash_type, outputs=3)
    assert_gives(*model, [(x - mean) * inverse, mean.astype(dtype), inverse.astype(dtype)])


def test_group_normalization_scales_groups_before_opset_21():
    x, scale, bias = noise(2, 6, 5), noise(2), noise(2, seed=1)
    groups = x.reshape(2, 2, 15)
    standard = (groups - groups.mean(-1, keepdims=True)) / np.sqrt(groups.var(-1, keepdims=True) + 1e-5)
    expected = (standard * scale[:, None] + bias[:, None]).reshape(x.shape)
    assert_gives(*one_node("GroupNormalization", x, scale, bias, num_groups=2, opset=18), [expected])


@pytest.mark.parametrize(
    ("op", "parameters", "attributes"),
    [
        ("GroupNormalization", [(6,), (6,)], {"num_groups": 3}),
        ("InstanceNormalization", [(6,), (6,)], {}),
        ("RMSNormalization", [(3, 1)], {"axis": 2, "opset": 23}),
        ("LpNormalization", [], {"axis": 1, "p": 1}),
        ("LRN", [], {"size": 5, "alpha": 0.3}),
        ("LRN", [], {"size": 3, "alpha": 0.3, "beta": 0.4, "bias": 2.0}),
        ("MeanVarianceNormalization", [], {"axes": [1, 3]}),
    ],
)
def test_other_normalizations(op, parameters, attributes):
    given = [noise(*shape, seed=seed) for seed, shape in enumerate(parameters)]
    assert_matches_onnxruntime(*one_node(op, noise(2, 6, 3, 5), *given, **attributes), atol=1e-5)


@pytest.mark.parametrize(
    ("op", "parameters", "attributes", "message"),
    [
        ("Softmax", [], {"axis": 3}, "there is no axis 3"),
        ("BatchNormalization", [6, 6, 6, 5], {}, r"var has shape \[5\], expected \[6\]"),
        ("GroupNormalization", [6, 6], {"num_groups": 4}, "6 channels do not make 4 equal groups"),
        ("LayerNormalization", [6], {}, r"Scale has shape \[6\], which does not broadcast"),
    ],
)
def test_mistakes(op, parameters, attributes, message):
    with pytest.raises(NetbakeError, match=message):
        imported(one_node(op, noise(2, 6, 5), *map(noise, parameters), **attributes)[0])
