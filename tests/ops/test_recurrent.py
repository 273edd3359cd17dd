import numpy as np
import pytest

from netbake import NetbakeError
from netbake.te.function import collect_blocks
from support.onnx_graphs import assert_gives, assert_matches_onnxruntime, imported, noise, one_node, run_onnxruntime

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
CELLS = [("RNN", {}), ("GRU", {}), ("GRU", {"linear_before_reset": 1}), ("LSTM", {}), ("LSTM", {"input_forget": 1})]


def arguments(op, *, steps=4, batch=3, hidden=5, directions=1, lengths=None):
    """Every input of a layer, with its weights as constants."""
    rows = GATES[op] * hidden
    weights = [list(noise(directions, *shape) / 2) for shape in [(rows, 7), (rows, hidden), (2 * rows,)]]
    h, c = (noise(directions, batch, hidden, seed=seed) for seed in (1, 2))
    memory = [c, list(noise(directions, 3 * hidden))] if op == "LSTM" else []
    return [noise(steps, batch, 7), *weights, lengths, h, *memory]


def layer(op, given, **attributes):
    return one_node(op, *given, outputs=3 if op == "LSTM" else 2, **{"hidden_size": 5, **attributes})


@pytest.mark.parametrize(("op", "attributes"), CELLS)
@pytest.mark.parametrize("direction", ["reverse", "bidirectional"])
@pytest.mark.thorough
def test_sequences_of_unequal_length(op, attributes, direction):
    given = arguments(op, directions=1 + (direction == "bidirectional"), lengths=np.int32([2, 4, 0]))
    assert_matches_onnxruntime(*layer(op, given, direction=direction, clip=1.5, **attributes), atol=1e-5)


@pytest.mark.parametrize(("op", "attributes"), CELLS)
def test_one_step_of_a_stream(op, attributes):
    given = arguments(op, steps=1, batch=1, hidden=17)
    assert_matches_onnxruntime(*layer(op, given, hidden_size=17, opset=7, **attributes), atol=1e-5)


@pytest.mark.parametrize("op", GATES)
def test_batch_first(op):
    given = arguments(op, directions=2)
    y, *states = run_onnxruntime(*layer(op, given, direction="bidirectional"))
    swapped = [x.swapaxes(0, 1).copy() if isinstance(x, np.ndarray) else x for x in given]
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    assert_gives(*layer(op, swapped, direction="bidirectional", layout=1), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("activations", "alphas", "betas"),
    [
        (["HardSigmoid", "Softsign", "ScaledTanh", "Sigmoid", "Elu", "Affine"], [0.3, 0.9, 1.1, 0.5], [0.4, 0.7, 0.1]),
        (["Sigmoid", "LeakyRelu", "Softplus", "HardSigmoid", "ThresholdedRelu", "Relu"], [0.1, 0.2, 0.3], [0.5]),
    ],
)
def test_activations_take_their_parameters_in_turn(activations, alphas, betas):
    functions = {"activations": activations, "activation_alpha": alphas, "activation_beta": betas}
    given = arguments("LSTM", directions=2)
    assert_matches_onnxruntime(*layer("LSTM", given, direction="bidirectional", **functions), atol=1e-5)


def test_time_is_not_unrolled():
    def blocks(steps):
        [node] = imported(layer("LSTM", arguments("LSTM", steps=steps))[0]).graph.nodes
        return len(collect_blocks(node.expand()))

    assert blocks(3) == blocks(300)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"hidden_size": 4}, r"R has shape \[1, 15, 5\]"),
        ({"direction": "bidirectional"}, r"expected \[2, "),
        ({"direction": "backward"}, 'unknown direction "backward"'),
        ({"activations": ["Sigmoid"]}, "expected 2 activations, not 1"),
        ({"activations": ["Sigmoid", "Gelu"]}, "unknown activation"),
        ({"clip": -1.0}, "clip must be positive"),
    ],
)
def test_mistakes(attributes, message):
    with pytest.raises(NetbakeError, match=message):
        imported(layer("GRU", arguments("GRU"), **attributes)[0])
