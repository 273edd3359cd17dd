import numpy as np
import pytest

from netbake import NetbakeError
from support.onnx_graphs import assert_gives, assert_matches_onnxruntime, imported, noise, one_node


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize(
    ("a", "b"), [((5,), (5,)), ((5,), (2, 5, 3)), ((2, 3, 5), (5,)), ((2, 1, 3, 5), (4, 5, 17)), ((3, 0), (0, 2))]
)
def test_matmul(a, b, dtype):
    a, b = noise(*a, dtype=dtype), noise(*b, dtype=dtype, seed=1)
    assert_gives(*one_node("MatMul", a, b), [a @ b])


@pytest.mark.parametrize("bias", [(), (17,), (3, 1), (3, 17)])
def test_gemm(bias):
    factors = {"transA": 1, "transB": 1, "alpha": 0.5, "beta": -2.0}
    assert_matches_onnxruntime(*one_node("Gemm", noise(5, 3), list(noise(17, 5)), noise(*bias), opset=7, **factors))


@pytest.mark.parametrize("size", [1, 2, 7])
def test_det(size):
    matrices = np.stack([noise(size, size), np.eye(size, dtype="float32")[::-1], np.ones((size, size), "float32")])
    assert_gives(*one_node("Det", matrices), [np.linalg.det(matrices)], rtol=1e-4)


def test_gemm_ignores_a_bias_with_no_weight():
    a, b = noise(2, 3), noise(3, 4)
    assert_gives(*one_node("Gemm", a, b, np.full(4, np.nan, "float32"), beta=0.0), [a @ b])


@pytest.mark.parametrize(
    ("op", "shapes", "message"),
    [
        ("MatMul", [(2, 3), (4, 5)], r"cannot multiply the matrices \[2, 3\] and \[4, 5\]"),
        ("MatMul", [(2, 1, 3), (4, 3, 5)], "do not broadcast"),
        ("MatMul", [(), (1,)], "expected at least 1 axes"),
        ("Gemm", [(2, 3), (4, 5)], r"B has shape \[4, 5\], expected \[3, columns\]"),
        ("Gemm", [(2, 3), (3, 5), (2,)], r"C has shape \[2\], which does not broadcast to \[2, 5\]"),
    ],
)
def test_mistakes(op, shapes, message):
    with pytest.raises(NetbakeError, match=message):
        imported(one_node(op, *(noise(*shape) for shape in shapes))[0])
