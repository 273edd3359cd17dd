import copy
import json
import random
import warnings

import pytest
import yaml

from netbake import NetbakeError
from support.specs import random_weights

FIRST = "inputs: {x: {shape: [1, 2]}}\n"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (f"{FIRST}layer: []", 'model.yaml:2:1: unknown key "layer"\n  Did you mean "layers"?'),
        ("inputs: {x: {shap: [1]}}", 'model.yaml:1:14: unknown key "shap"\n  Did you mean "shape"?'),
        (f"{FIRST}blocks: {{b: {{arg: {{}}}}}}", 'model.yaml:2:14: unknown key "arg"\n  Did you mean "args"?'),
        (
            f"{FIRST}layers:\n- {{name: fc, op: linear, feature: 3}}",
            'model.yaml:3:26: fc: unknown key "feature"\n  Did you mean "features"?',
        ),
        (
            f"{FIRST}layers:\n- {{op: relu, input: x}}",
            'model.yaml:3:14: relu#1: unknown key "input"\n  Did you mean "inputs"?',
        ),
        (f"{FIRST}layers:\n- {{op: linear, features:3}}", "Put a space after the colon."),
        (f"{FIRST}layers:\n- {{type: relu}}", 'model.yaml:3:4: unknown key "type"\n  Did you mean "op"?'),
        (f"{FIRST}layers:\n- {{name: a}}", 'model.yaml:3:3: the key "op" is missing'),
        (f"{FIRST}layers:\n- {{op: linear}}", 'model.yaml:3:3: linear#1: the key "features" is missing'),
        (f"{FIRST}layers:\n- {{op: liner}}", 'model.yaml:3:8: liner#1: unknown op "liner"\n  Did you mean "linear"?'),
        (f"{FIRST}layers:\n- relu", 'model.yaml:3:3: "layers" must be a mapping, such as {op: relu}, but is "relu"'),
        (
            f"{FIRST}layers:\n- {{op: linear, features: 2.5}}",
            'model.yaml:3:26: linear#1: "features" must be a whole number, but is "2.5"',
        ),
        (f"{FIRST}layers:\n- {{op: relu, repeat: 0}}", 'model.yaml:3:22: "repeat" must be greater than 0, but is "0"'),
        (
            "inputs: {x: {shape: [1], dtype: float}}",
            'model.yaml:1:33: "dtype" cannot be "float"\n  Did you mean "float',
        ),
        ("inputs: {x: {}}\nlayers: [{op: relu}]", 'model.yaml:1:10: the input "x" needs a "shape"'),
        ("inputs: {x: {shape: [-1]}}\nlayers: [{op: relu}]", "model.yaml:1:22: a size must be 1 or more"),
        (
            "inputs: {x: {shape: [n]}}\nlayers: [{op: relu}]",
            '1:22: the dimension "n" has no size\n  Add `dims: {n: 1}`',
        ),
        ("inputs: {x: {shape: [99999, 99999]}}\nlayers: [{op: relu}]", "past the limit of 2,147,483,648"),
        ("layers: [{op: relu}]", 'needs "inputs"'),
        (FIRST, 'needs "layers" or "import"'),
        ("import: a.onnx\nweights: a.npz", 'model.yaml:2:1: a spec with "import" cannot have "weights"'),
        ("import: https://example.com/a.onnx", "model.yaml:1:9: a URL needs a sha256"),
        ("import: {url: https://example.com/a.onnx}", 'model.yaml:1:9: the key "sha256" is missing'),
        ("import: {url: https://example.com/a.onnx, sha256: abc}", '1:51: "sha256" must be 64 hexadecimal digits'),
    ],
)
def test_a_fault_has_its_place_and_cause(project, spec, message):
    assert message in project.error(spec)


SPEC = """
weights: w.npz
dims: {n: 1}
inputs: {x: {shape: [n, 2, 4, 4], dtype: float32}, k: {value: 2, shape: [1]}, s: {shape: [1, 3]}}
blocks:
  unit: {args: {size: null, pad: 1}, layers: [{name: c, op: conv2d, channels: 2, kernel: $size, padding: $pad}]}
layers:
  - {name: u, op: unit, size: 3, repeat: 1}
  - {op: max_pool2d, kernel: [2, 2], stride: 2}
  - {op: onnx.Transpose, perm: [0, 1, 3, 2]}
  - {name: r, op: reshape, shape: [n, -1]}
  - {name: half, op: constant, value: [0.5], dtype: float32}
  - {op: mul, inputs: [r, half, k]}
  - {name: y, weights: fc, op: linear, features: 3, bias: false}
state: {s: y}
outputs: [y]
rename: {y: z}
"""
ODD_VALUES = [
    None,
    "",
    "x",
    "$size",
    0,
    -1,
    1.5,
    10**30,
    2**31 - 1,
    True,
    [],
    [[]],
    [None],
    [1, "a"],
    {},
    {"a": 1},
    "\0",
]


def positions(node):
    for key, child in list(node.items() if isinstance(node, dict) else enumerate(node)):
        yield node, key
        if isinstance(child, dict | list):
            yield from positions(child)


def test_no_odd_value_anywhere_gives_a_traceback(project):
    project.write("w.npz", random_weights({"u.0.c.weight": (2, 2, 3, 3), "u.0.c.bias": [2], "fc.weight": (3, 8)}))
    assert list(project.load(SPEC).graph.outputs) == ["z"]
    clean, rng = yaml.safe_load(SPEC), random.Random(0)
    for index, _ in enumerate(positions(clean)):
        for value in rng.sample(ODD_VALUES, 5):
            spec = copy.deepcopy(clean)
            holder, key = list(positions(spec))[index]
            holder[key] = value
            try:
                with warnings.catch_warnings(action="ignore"):
                    json.dumps(project.load(json.dumps(spec)).graph.to_json())
            except NetbakeError as error:
                assert error.place.startswith("model.yaml"), error
