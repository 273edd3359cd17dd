import itertools

import numpy as np
import pytest

from netbake import NetbakeError
from support.onnx_graphs import assert_gives, assert_matches_onnxruntime, imported, noise, one_node

HUGE = 2**63 - 1


@pytest.mark.parametrize("step", [1, 2, -1, -3, HUGE])
@pytest.mark.thorough
def test_slices_clamp_their_ends(step):
    for start, end in itertools.product([-HUGE, -6, -2, 0, 3, HUGE], [-HUGE, -6, -1, 0, 4, 9]):
        if step != HUGE or start == 0:
            assert_matches_onnxruntime(*one_node("Slice", noise(2, 5), [start], [end], [-1], [step]))


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
@pytest.mark.parametrize("pads", [(0, 2, 1, 3), (2, 0, 0, 0), (7, 11, 9, 12), (0, -1, 1, 2), (-1, 2, 0, -1)])
def test_pads(mode, pads):
    x = noise(3, 5)
    sides = list(zip(pads[:2], pads[2:], strict=True))
    cropped = x[tuple(slice(max(-before, 0), after if after < 0 else None) for before, after in sides)]
    assert_gives(*one_node("Pad", x, list(pads), mode=mode), [np.pad(cropped, np.maximum(sides, 0), mode)])


@pytest.mark.parametrize(
    ("arguments", "attributes"),
    [
        (("Slice", noise(4, 5)), {"opset": 9, "starts": [1, -3], "ends": [3, 100]}),
        (("Pad", noise(2, 3)), {"opset": 10, "pads": [1, 0, 0, 2], "value": 1.5}),
        (("Split", noise(2, 6)), {"opset": 11, "axis": -1, "split": [1, 0, 5], "outputs": 3}),
        (("Split", noise(6, 2)), {"opset": 13, "outputs": 3}),
        (("Split", noise(7, 2)), {"num_outputs": 3, "outputs": 3}),
        (("Squeeze", noise(1, 3, 1)), {"opset": 11}),
        (("Squeeze", noise(1, 3, 1)), {"opset": 11, "axes": [-1]}),
        (("Unsqueeze", noise(2, 3)), {"opset": 11, "axes": [-1, 0]}),
        (("Reshape", noise(2, 3, 4), [0, -1, 2]), {}),
        (("Flatten", noise(2, 3)), {"axis": 2}),
        (("Tile", noise(2, 3), [3, 2]), {}),
        (("Expand", noise(3, 1), [2, 1, 4]), {}),
        (("Concat", *(noise(2, n, seed=n) for n in (1, 3, 0, 2, 5))), {"axis": -1}),
        (("Dropout", noise(3)), {"opset": 10}),
        (("Trilu", noise(2, 4, 5), -1), {"upper": 0}),
        (("ReduceSum", noise(2, 3, 4)), {"opset": 11, "axes": [0, -1], "keepdims": 0}),
        (("ReduceMean", noise(3, 4, dtype="int32")), {"opset": 13, "axes": [1]}),
        (("ReduceLogSumExp", noise(3, 4) * 200, [1]), {}),
        (("Range", 10, -3, -4), {}),
    ],
    ids=lambda value: value[0] if isinstance(value, tuple) else f"opset{value.get('opset', 21)}",
)
def test_meaning_by_opset(arguments, attributes):
    assert_matches_onnxruntime(*one_node(*arguments, **attributes))


@pytest.mark.thorough
def test_a_concat_of_many_parts_stays_shallow():
    parts = [noise(1, seed=seed) for seed in range(1200)]
    assert_gives(*one_node("Concat", *(list(part) for part in parts), axis=0), [np.concatenate(parts)])


@pytest.mark.parametrize(
    ("arguments", "attributes", "message"),
    [
        (("Reshape", noise(2, 3), [4, -1]), {}, r"cannot reshape \[2, 3\] to \[4, -1\]"),
        (("Reshape", noise(2, 3), [-1, -1]), {}, "cannot reshape"),
        (("Reshape", noise(2, 3), [1.5]), {}, "must be a list of integers"),
        (("Squeeze", noise(2, 3), [0]), {}, "cannot squeeze"),
        (("Unsqueeze", noise(2), [0, 0]), {}, "not distinct axes"),
        (("Slice", noise(4), [0], [2], [0], [0]), {}, "cannot be 0"),
        (("Slice", noise(4), [0], [2, 3]), {}, "the ends must be 1 integers"),
        (("Split", noise(5)), {"opset": 13, "outputs": 2}, "cannot split"),
        (("Concat", noise(2, 3), noise(3, 3)), {"axis": 1}, "cannot join"),
        (("Pad", noise(2), [-2, -1]), {}, "leave nothing"),
        (("Pad", noise(2), [1, 1]), {"mode": "mirror"}, 'unknown mode "mirror"'),
        (("Expand", noise(2), [3]), {}, "do not broadcast"),
        (("ConstantOfShape", [1 << 20, 1 << 20]), {}, "past the limit"),
        (("Range", 0, 5, 0), {}, "no range"),
    ],
)
def test_refusals(arguments, attributes, message):
    with pytest.raises(NetbakeError, match=message):
        imported(one_node(*arguments, **attributes)[0])
