import numpy as np
import pytest

from netbake import NetbakeError
from support.onnx_graphs import assert_gives, assert_matches_onnxruntime, imported, noise, one_node

EXTREMES = np.array([-np.inf, -200, -30, -1, -1e-6, -0.0, 0, 1e-6, 0.5, 30, 200, np.inf, np.nan], "float32")


@pytest.mark.parametrize("op", ["Min", "Max"])
def test_nan_passes_from_either_side(op):
    a, b = np.array([np.nan, 1, 2], "float32"), np.array([0, np.nan, 3], "float32")
    assert_gives(*one_node(op, a, b), [(np.minimum if op == "Min" else np.maximum)(a, b)])


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 7, 9, 0.5, 1.5, -0.5, -1, -2, 2.5])
def test_constant_powers(exponent):
    assert_matches_onnxruntime(*one_node("Pow", noise(3, 7), np.float32(exponent)))


@pytest.mark.parametrize("exponent", [2, 3, 0.5, -1])
def test_common_powers_need_no_pow(exponent):
    [node] = imported(one_node("Pow", noise(3), np.float32(exponent))[0]).graph.nodes
    assert "pow(" not in str(node.expand()[0].source[0].body)


def test_a_power_has_the_type_of_its_base():
    assert_matches_onnxruntime(*one_node("Pow", abs(noise(5)), noise(5, dtype="float16")))


def test_integer_powers_are_exact():
    base, exponent = np.array([3, -3, 2, 1, -1, -1, 2, 0]), np.array([39, 3, 62, 100, 101, -3, -1, 0])
    assert_gives(*one_node("Pow", base, exponent), [np.array([3**39, -27, 2**62, 1, -1, -1, 0, 1])])


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64", "uint8", "uint32"])
@pytest.mark.parametrize(("op", "attributes"), [("Div", {}), ("Mod", {}), ("Mod", {"fmod": 1}), ("Max", {})])
def test_integer_arithmetic(op, attributes, dtype):
    assert_matches_onnxruntime(*one_node(op, noise(40, dtype=dtype), noise(40, dtype=dtype, seed=1) | 1, **attributes))


@pytest.mark.parametrize(
    ("op", "formula"),
    [
        ("Relu", lambda x: np.maximum(x, 0)),
        ("Sigmoid", lambda x: 1 / (1 + np.exp(-x))),
        ("Softplus", lambda x: np.logaddexp(x, 0)),
        ("Elu", lambda x: np.where(x < 0, np.expm1(x), x)),
        ("HardSigmoid", lambda x: np.clip(x * 0.2 + 0.5, 0, 1)),
        ("Sign", np.sign),
        ("Tanh", np.tanh),
    ],
)
def test_activations_keep_their_precision_in_the_tails(op, formula):
    with np.errstate(all="ignore"):
        expected = formula(EXTREMES.astype("float64")).astype("float32")
    assert_gives(*one_node(op, EXTREMES), [expected], atol=1e-37)


@pytest.mark.parametrize("dtype", ["int8", "int32", "int64"])
def test_integer_division_never_traps(dtype):
    least = np.iinfo(dtype).min
    a, b = np.array([7, least], dtype), np.array([0, -1], dtype)
    assert_gives(*one_node("Div", a, b), [np.array([0, least], dtype)])


def test_clip_by_opset():
    assert_matches_onnxruntime(*one_node("Clip", noise(9), opset=9, min=-0.5))
    assert_matches_onnxruntime(*one_node("Clip", noise(9), None, np.float32(0.5), opset=11))
    assert_matches_onnxruntime(*one_node("Clip", noise(9), np.float32(1), np.float32(-1)))


@pytest.mark.parametrize("to", [2, 3, 6, 7, 9, 10, 11])
def test_casts(to):
    assert_matches_onnxruntime(*one_node("Cast", abs(noise(20)) * 20 * (np.arange(20, dtype="float32") % 2), to=to))


@pytest.mark.parametrize(
    ("arguments", "attributes", "message"),
    [
        (("Add", noise(2, 3), noise(4)), {}, r"\[2, 3\] and \[4\] do not broadcast"),
        (("Add", noise(2), noise(2, dtype="int32")), {}, "both float32 and int32"),
        (("Add", noise(2)), {}, 'needs the input "b"'),
        (("Relu", noise(2), noise(2)), {}, "at most 1 inputs"),
        (("PRelu", noise(3), noise(2, 3)), {}, "the slope"),
        (("Elu", noise(2)), {"alpah": 1.0}, 'Did you mean "alpha"'),
        (("Elu", noise(2)), {"alpha": "big"}, "must be a number"),
        (("Transpose", noise(2)), {"perm": [0.5]}, "each item is an integer"),
        (("Cast", noise(2)), {"to": 8}, "string is not supported"),
    ],
)
def test_refusals(arguments, attributes, message):
    with pytest.raises(NetbakeError, match=message):
        imported(one_node(*arguments, **attributes)[0])
