import numpy as np
import pytest

from netbake import NetbakeError
from support.specs import assert_close, noise, random_weights

BATCH, STEPS, FEATURES, HIDDEN = 2, 4, 3, 5


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm_step(given, kept, h, c):
    i, f, g, o = np.split(given + kept, 4, axis=1)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def gru_step(given, kept, h):
    given, kept = np.split(given, 3, axis=1), np.split(kept, 3, axis=1)
    r, z = sigmoid(given[0] + kept[0]), sigmoid(given[1] + kept[1])
    return ((1 - z) * np.tanh(given[2] + r * kept[2]) + z * h,)


def recur(step, weights, x, first_states, layers, directions):
    ends = []
    for level in range(layers):
        outputs = np.zeros((BATCH, STEPS, len(directions), HIDDEN))
        for side, suffix in enumerate(directions):
            w = {
                key: weights.get(f"{key}_l{level}{suffix}", 0)
                for key in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
            }
            states = [state[len(ends)] for state in first_states]
            for t in range(STEPS)[:: -1 if suffix else 1]:
                given, kept = x[:, t] @ w["weight_ih"].T + w["bias_ih"], states[0] @ w["weight_hh"].T + w["bias_hh"]
                states = step(given, kept, *states)
                outputs[:, t, side] = states[0]
            ends.append(states)
        x = outputs.reshape(BATCH, STEPS, -1)
    return [x, *map(np.stack, zip(*ends, strict=True))]


@pytest.mark.parametrize(("op", "step", "gates", "states"), [("lstm", lstm_step, 4, "hc"), ("gru", gru_step, 3, "h")])
@pytest.mark.parametrize(
    ("layers", "bidirectional", "bias", "is_started"),
    [(1, False, True, False), (2, True, True, True), (2, False, False, True)],
)
def test_follows_pytorch(run_layer, op, step, gates, states, layers, bidirectional, bias, is_started):
    directions, rows, shapes = ["", "_reverse"][: 1 + bidirectional], gates * HIDDEN, {}
    for level in range(layers):
        for name in (f"l{level}{suffix}" for suffix in directions):
            shapes[f"weight_ih_{name}"] = rows, len(directions) * HIDDEN if level else FEATURES
            shapes[f"weight_hh_{name}"] = rows, HIDDEN
            shapes |= {f"bias_{side}_{name}": [rows] for side in ("ih", "hh") if bias}
    x, weights = noise(BATCH, STEPS, FEATURES), random_weights(shapes)
    first = [noise(layers * len(directions), BATCH, HIDDEN, seed=ord(state)) * is_started for state in states]

    keys = f"{op}, hidden: {HIDDEN}, layers: {layers}, bidirectional: {bidirectional}, bias: {bias}"
    outputs = ", ".join(["it", *(f"it.{state}" for state in states)])
    results = run_layer(keys, x, *(first if is_started else ()), weights=weights, outputs=outputs)
    for result, expected in zip(results, recur(step, weights, x, first, layers, directions), strict=True):
        assert_close(result, expected)


def test_a_state_of_the_wrong_shape_is_explained(run_layer):
    with pytest.raises(NetbakeError, match=r"the state h has shape \[2, 5\], expected \[1, 2, 5\]"):
        run_layer("gru, hidden: 5", noise(2, 4, 3), noise(2, 5))
