import numpy as np
import pytest

from support.onnx_graphs import assert_gives, assert_matches_onnxruntime, noise, one_node


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_grid_sample_far_outside(mode, padding, align_corners):
    attributes = {"mode": mode, "padding_mode": padding, "align_corners": align_corners}
    model = one_node("GridSample", noise(2, 3, 4, 5), noise(2, 6, 7, 2) * 2, opset=16, **attributes)
    assert_matches_onnxruntime(*model, atol=2e-5)


@pytest.mark.parametrize(("shape", "grid"), [((2, 2, 4, 5), (2, 6, 7, 2)), ((2, 5, 3, 4, 5), (2, 2, 3, 7, 3))])
def test_linear_samples_with_few_and_many_channels(shape, grid):
    assert_matches_onnxruntime(*one_node("GridSample", noise(*shape), noise(*grid)), atol=2e-5)


@pytest.mark.parametrize("channels", [1, 3])
def test_wild_coordinates_read_nothing(channels):
    grid = np.float32([[[[np.nan, 0], [0, np.inf], [-1e30, 0], [3e9, 3e9]]]])
    assert_gives(*one_node("GridSample", noise(1, channels, 3, 3), grid), [np.zeros((1, channels, 1, 4), "float32")])


@pytest.mark.parametrize("align_corners", [0, 1])
def test_affine_grid(align_corners):
    assert_matches_onnxruntime(*one_node("AffineGrid", noise(2, 2, 3), [2, 1, 3, 5], align_corners=align_corners))


def test_deform_conv():
    given = [noise(2, 4, 6, 5), noise(6, 2, 2, 3), noise(2, 24, 3, 4) * 2, noise(6), noise(2, 12, 3, 4)]
    geometry = {"group": 2, "offset_group": 2, "strides": [2, 1], "dilations": [2, 1], "pads": [1, 0, 1, 1]}
    assert_matches_onnxruntime(*one_node("DeformConv", *given, opset=19, **geometry), atol=1e-5)
