import numpy as np
import pytest

from netbake import NetbakeError
from support.onnx_graphs import assert_gives, assert_matches_onnxruntime, noise, one_node

IMAGES = noise(2, 3, 6, 7)
BOXES = np.float32([[0, 0, 13, 11], [-5.5, 2.2, 7.3, 17], [4, 4, 4.5, 4], [30, 30, 33, 35]])
OWNERS = np.array([1, 0, 1, 0])


@pytest.mark.parametrize("opset", [10, 16])
@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
@pytest.mark.thorough
def test_roi_align(opset, mode, sampling_ratio):
    attributes = {"mode": mode, "sampling_ratio": sampling_ratio, "output_height": 2, "output_width": 3}
    model = one_node("RoiAlign", IMAGES, BOXES, OWNERS, opset=opset, spatial_scale=0.5, **attributes)
    assert_matches_onnxruntime(*model, atol=1e-5)


@pytest.mark.parametrize(("boxes", "owners"), [(BOXES * 100, OWNERS), (BOXES / 2, OWNERS + 1)])
def test_a_huge_region_or_a_missing_image_fails_the_run(boxes, owners):
    with pytest.raises(NetbakeError, match="index"):
        assert_gives(*one_node("RoiAlign", IMAGES, boxes, owners), [])


def test_max_roi_pool():
    regions = np.column_stack([OWNERS, BOXES]).astype("float32")
    assert_matches_onnxruntime(*one_node("MaxRoiPool", IMAGES, regions, pooled_shape=[2, 3], spatial_scale=0.5))
