"""How layers find their inputs and weights."""

import numpy as np
import pytest

import netbake
from netbake.errors import NetbakeWarning
from support import needs
from support.specs import assert_close, noise, random_weights

FIRST = "weights: w.npz\ninputs: {x: {shape: [1, 2]}}\n"


@pytest.fixture
def weights(project):
    weights = random_weights({"fc.weight": (2, 2), "fc.bias": [2]})
    project.write("w.npz", weights)
    return weights


def test_the_example_gives_pytorchs_answers():
    model, data = netbake.compile(needs.shared("example", "tiny.yaml")), np.load(needs.shared("example", "check.npz"))
    for image, scores in zip(data["image"], data["scores"], strict=True):
        assert_close(model.run({"image": image})["scores"], scores)


def test_a_key_that_is_read_twice_is_one_weight(project, weights):
    spec = f"""{FIRST}layers:
      - {{name: fc, op: linear, features: 2}}
      - {{name: again, weights: fc, op: linear, features: 2}}
      - {{op: sub, inputs: [again, fc.bias]}}
    """
    assert [weight.name for weight in project.load(spec).graph.weights] == ["fc.weight", "fc.bias"]
    x, w = noise(1, 2), weights["fc.weight"]
    assert_close(project.run(spec, x=x)["output"], (x @ w.T + weights["fc.bias"]) @ w.T)


def test_unread_weights_get_a_warning(project, weights):
    with pytest.warns(NetbakeWarning, match='^model.yaml:1:10: no layer reads the weights "fc.bias"$'):
        project.load(f"{FIRST}layers: [{{name: fc, op: linear, features: 2, bias: false}}]")


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (
            "{name: fc1, op: linear, features: 2}",
            '3:10: fc1: weight "fc1.weight" is missing\n  Did you mean "fc.weight"?',
        ),
        ("{op: linear, features: 2}", 'weight "weight" is missing\n  The file has "fc.weight".'),
        ("{name: fc, op: linear, features: 3}", '3:10: fc: weight "fc.weight" has shape [2, 2], expected [3, 2]'),
        (
            "{name: a, op: relu}, {name: a, op: relu}",
            '3:31: a: the name "a" is repeated\n  The first is at model.yaml:3:10.',
        ),
        ("{name: a, op: relu, repeat: 2}, {name: a.1, op: relu}", 'the name "a.1" is repeated'),
        ("{name: x, op: relu}", "An input of the model has it."),
        ("{op: relu, inputs: [later]}, {name: later, op: relu}", '3:30: relu#1: "later" is not an earlier layer'),
        (
            "{name: k, op: constant, value: [1, 2, 3]}, {op: add, inputs: [x, k]}",
            "3:53: add#1: the shapes [1, 2] and [3]",
        ),
        ("{op: constant, value: [[1], [1, 2]]}", "differ in length"),
        ("{op: constant, value: 300, dtype: uint8}", "the value 300 does not fit the type uint8"),
        ("{name: n, op: constant, value: [99999, 99999, 2]}, {op: onnx.Expand, inputs: [x, n]}", "past the limit"),
    ],
)
def test_mistakes(project, weights, layers, message):
    assert message in project.error(f"{FIRST}layers: [{layers}]")


def test_a_block_does_not_see_the_layers_outside_it(project, weights):
    blocks = "blocks: {b: {layers: [{op: add, inputs: [input, outer]}]}}\n"
    assert "Pass them in its `inputs:`" in project.error(
        f"{FIRST}{blocks}layers: [{{name: outer, op: relu}}, {{op: b}}]"
    )
