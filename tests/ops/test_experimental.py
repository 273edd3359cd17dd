import pytest

from netbake import NetbakeError
from support.onnx_graphs import assert_same, imported, noise, one_node, run_compiled, run_onnxruntime


@pytest.mark.parametrize(
    ("op", "constants", "attributes"),
    [
        *((op, [], {"alpha": 1.5, "beta": -0.25}) for op in ("Affine", "ParametricSoftplus", "ScaledTanh")),
        ("Scale", [], {"scale": 0.3}),
        ("ImageScaler", [], {"scale": 0.3, "bias": [1.0, -2.0, 0.5]}),
        ("Crop", [], {"border": [1, 2, 3, 0]}),
        ("Crop", [], {"border": [1, 2, 0, 0], "scale": [2, 3]}),
        ("DynamicSlice", [[1], [-1], [2]], {}),
    ],
)
def test_operators(op, constants, attributes):
    model = one_node(op, noise(2, 3, 5, 6), *constants, opset=8, **attributes)
    assert_same(run_compiled(*model), run_onnxruntime(*model))


@pytest.mark.parametrize(
    ("op", "attributes", "message"),
    [
        ("Crop", {"border": [1, 2, 0, 0], "scale": [4, 3]}, r"a crop of \[4, 3\] at \[2, 1\] does not fit"),
        ("Crop", {"border": [4, 0, 4, 0]}, "does not fit"),
        ("ImageScaler", {"bias": [1.0, 2.0]}, r"expected \[batch, 2, height, width\]"),
    ],
)
def test_mistakes(op, attributes, message):
    with pytest.raises(NetbakeError, match=message):
        imported(one_node(op, noise(2, 3, 5, 6), opset=8, **attributes)[0])
