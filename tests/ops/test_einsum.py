import numpy as np
import pytest

from netbake import NetbakeError
from support.onnx_graphs import assert_gives, imported, noise, one_node


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bA", [(2, 3)]),
        ("ii", [(3, 3)]),
        ("i,j", [(2,), (3,)]),
        ("...ij, ...jk", [(2, 1, 3, 4), (5, 4, 2)]),
        ("i...j,j->...i", [(2, 3, 4, 5), (5,)]),
        ("ij,ij->j", [(1, 3), (4, 3)]),
        ("ab,bc,cd,ed->ea", [(2, 3), (3, 4), (4, 5), (6, 5)]),
        ("ij,ij,ij->i", [(2, 1), (2, 1), (2, 3)]),
    ],
)
def test_equations(equation, shapes):
    operands = [noise(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    assert_gives(*one_node("Einsum", *operands, equation=equation), [np.einsum(equation, *operands)], atol=1e-5)


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("i.j", "cannot read the equation"),
        ("ij,jk", "takes 2 inputs, not 1"),
        ("i", r"does not fit the shape \[2, 3\]"),
        ("ii", "axes of sizes 2 and 3"),
        ("ij->k", "must come from an input"),
        ("ij->ii", "appear once"),
    ],
)
def test_mistakes(equation, message):
    with pytest.raises(NetbakeError, match=message):
        imported(one_node("Einsum", noise(2, 3), equation=equation)[0])
