"""Fits stream.yaml to made-up noisy waves, and writes stream.safetensors and check.npz beside it.

It is an echo state network: the GRU keeps its random weights, and only the last layer is fitted, by least squares.
"""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file

Array = NDArray[Any]

FOLDER = Path(__file__).parent
HIDDEN, FRAME = 32, 4
PERIODS = (60, 160)  # in samples
NOISE = 0.8  # the most that a sample is off
RIDGE = 1e-5


def waves(rng: np.random.Generator, count: int, length: int) -> tuple[Array, Array]:
    """Clean and noisy signals, as [count, length, 1]."""
    turns = np.arange(length)[:, None] / rng.uniform(*PERIODS, (count, 1, 1)) + rng.uniform(size=(count, 1, 1))
    clean = rng.uniform(0.5, 1, (count, 1, 1)) * np.sin(2 * np.pi * turns)
    return clean, (clean + rng.uniform(-NOISE, NOISE, clean.shape)).astype(np.float32)


def random_gru(rng: np.random.Generator) -> dict[str, Array]:
    # The update gates' biases spread the units' memories from about 2 samples to about 30.
    update_bias = np.linspace(0, 3.5, HIDDEN)
    weights = {
        "rnn.weight_ih_l0": rng.normal(0, 0.3, (3 * HIDDEN, 1)),
        "rnn.weight_hh_l0": rng.normal(0, HIDDEN**-0.5, (3 * HIDDEN, HIDDEN)),
        "rnn.bias_ih_l0": np.concatenate([np.zeros(HIDDEN), update_bias, np.zeros(HIDDEN)]),
        "rnn.bias_hh_l0": rng.normal(0, 0.1, 3 * HIDDEN),
    }
    return {key: weight.astype(np.float32) for key, weight in weights.items()}


def run_gru(weights: dict[str, Array], signals: Array) -> Array:
    """The state after each sample, as PyTorch's GRU computes it."""
    state, states = np.zeros((len(signals), HIDDEN)), []
    for samples in signals.swapaxes(0, 1):
        given = np.split(samples @ weights["rnn.weight_ih_l0"].T + weights["rnn.bias_ih_l0"], 3, axis=1)
        kept = np.split(state @ weights["rnn.weight_hh_l0"].T + weights["rnn.bias_hh_l0"], 3, axis=1)
        reset, update = (1 / (1 + np.exp(-given[gate] - kept[gate])) for gate in range(2))
        state = update * state + (1 - update) * np.tanh(given[2] + reset * kept[2])
        states.append(state)
    return np.stack(states, axis=1)


def main() -> None:
    rng = np.random.default_rng(0)
    weights = random_gru(rng)
    clean, noisy = waves(rng, count=200, length=400)
    features = np.pad(run_gru(weights, noisy).reshape(-1, HIDDEN), [(0, 0), (0, 1)], constant_values=1)
    gram = features.T @ features + RIDGE * len(features) * np.eye(HIDDEN + 1)
    solution = np.linalg.solve(gram, features.T @ clean.ravel()).astype(np.float32)
    weights |= {"clean.weight": solution[None, :-1], "clean.bias": solution[-1:]}
    save_file(weights, FOLDER / "stream.safetensors")

    # One unbroken signal, cut into cases: they agree only if the state is carried from each to the next.
    _, noisy = waves(rng, count=1, length=50 * FRAME)
    estimate = (run_gru(weights, noisy) @ weights["clean.weight"].T + weights["clean.bias"]).astype(np.float32)
    np.savez(FOLDER / "check.npz", frame=noisy.reshape(-1, 1, FRAME, 1), clean=estimate.reshape(-1, 1, FRAME, 1))


if __name__ == "__main__":
    main()
