import numpy as np
import pytest

from netbake import NetbakeError
from netbake.te.expr import Lookup
from netbake.te.function import collect_blocks
from support.onnx_graphs import assert_gives, assert_matches_onnxruntime, imported, noise, one_node, run_onnxruntime

IMAGE = noise(1, 2, 10, 7)
TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric", "align_corners"]


def floats(*values):
    return list(np.float32(values))


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("target", [(floats(1, 1, 0.7, 2.5),), (None, [1, 2, 15, 1])], ids=["scales", "sizes"])
@pytest.mark.parametrize(
    "attributes",
    [
        *({"nearest_mode": mode} for mode in ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]),
        {"mode": "linear"},
        {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
    ],
    ids=lambda attributes: next(iter(attributes.values())),
)
def test_modes(transform, target, attributes):
    model = one_node("Resize", IMAGE, None, *target, coordinate_transformation_mode=transform, **attributes)
    assert_matches_onnxruntime(*model, atol=1e-5)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_antialias(mode):
    model = one_node("Resize", IMAGE, None, None, [3, 9], axes=[2, 3], mode=mode, antialias=1)
    assert_matches_onnxruntime(*model, atol=1e-5)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_crop_past_the_edge(mode):
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    model = one_node("Resize", IMAGE, floats(0, 0, -0.2, 0.3, 1, 1, 1, 1.4), None, [1, 2, 6, 5], mode=mode, **crop)
    assert_matches_onnxruntime(*model, atol=1e-5)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_opsets(mode):
    scales = floats(1, 1, 1.5, 3)
    assert_matches_onnxruntime(*one_node("Upsample", IMAGE, scales=[1.0, 1.0, 1.5, 3.0], mode=mode, opset=7))
    assert_matches_onnxruntime(*one_node("Upsample", IMAGE, scales, mode=mode, opset=9))
    assert_matches_onnxruntime(*one_node("Resize", IMAGE, floats(1, 1, 0.6, 1.5), mode=mode, opset=10), atol=1e-5)


def test_integers_are_rounded_and_saturate():
    x = np.uint8([[0, 0, 255, 255, 100, 100, 100]])
    [exact] = run_onnxruntime(*one_node("Resize", x.astype("float32"), None, floats(1, 3), mode="cubic"))
    assert_gives(*one_node("Resize", x, None, floats(1, 3), mode="cubic"), [exact.round().clip(0, 255).astype("uint8")])


def test_whole_factors_need_no_table():
    [node] = imported(one_node("Resize", IMAGE, None, floats(1, 1, 0.5, 3))[0]).graph.nodes
    assert not [
        part for block in collect_blocks(node.expand()) for part in block.body.walk() if isinstance(part, Lookup)
    ]


@pytest.mark.parametrize(
    ("target", "attributes", "message"),
    [
        ((), {}, "exactly one of scales and sizes"),
        ((floats(2, 2),), {}, "scales must be 4 positive numbers"),
        ((floats(1, 1, np.nan, 1),), {}, "scales must be 4 positive numbers"),
        ((None, [1, 2, 10**12, 1]), {}, "cannot resize an axis to"),
        ((floats(2, 2),), {"axes": [3, -1]}, "repeat"),
        ((floats(1, 1, 2, 2),), {"mode": "bilinear"}, 'Did you mean "linear"'),
    ],
)
def test_mistakes(target, attributes, message):
    with pytest.raises(NetbakeError, match=message):
        imported(one_node("Resize", IMAGE, None, *target, **attributes)[0])
