import numpy as np
import pytest

from netbake import NetbakeError
from support.onnx_graphs import assert_matches_onnxruntime, imported, noise, one_node


@pytest.mark.parametrize("mask", [None, noise(5, 20), noise(2, 1, 5, 20) > -1], ids=["none", "added", "boolean"])
def test_shared_heads_with_a_cache(mask):
    given = [noise(2, 5, 6 * 7), noise(2, 5, 2 * 7), noise(2, 5, 2 * 3), mask, noise(2, 2, 15, 7), noise(2, 2, 15, 3)]
    heads = {"q_num_heads": 6, "kv_num_heads": 2}
    assert_matches_onnxruntime(*one_node("Attention", *given, opset=23, outputs=3, is_causal=1, softcap=2.0, **heads))


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotating_some_features(interleaved):
    given = [noise(2, 3, 30), noise(9, 3), noise(9, 3, seed=1), np.array([[8, 0, 3], [1, 1, 2]])]
    attributes = {"num_heads": 3, "rotary_embedding_dim": 6, "interleaved": interleaved}
    assert_matches_onnxruntime(*one_node("RotaryEmbedding", *given, opset=23, **attributes))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(1, 2, 8)] * 3, "the 8 features of Q do not make 0 equal heads"),
        ([(1, 3, 2, 8), (1, 2, 2, 8), (1, 2, 2, 8)], "3 heads of queries cannot share 2 heads"),
        ([(1, 2, 2, 8), (1, 2, 2, 7), (1, 2, 2, 8)], r"expected \[1, 2, positions, 8\]"),
        ([*[(1, 2, 2, 8)] * 3, (2, 3)], r"attn_mask has shape \[2, 3\]"),
    ],
)
def test_mistakes(shapes, message):
    with pytest.raises(NetbakeError, match=message):
        imported(one_node("Attention", *(noise(*shape) for shape in shapes), opset=23)[0])
