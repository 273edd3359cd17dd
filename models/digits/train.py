"""Trains digits.yaml in NumPy, and writes digits.safetensors, check.npz and held_out.h beside it.

The images are scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak,
from the UCI Machine Learning Repository. A fifth of them are held out, and decide nothing here.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from safetensors.numpy import save_file
from sklearn.datasets import load_digits

Array = NDArray[Any]
Weights = dict[str, Array]

FOLDER = Path(__file__).parent
SHAPES = {"conv1": (16, 1, 3, 3), "conv2": (32, 16, 3, 3), "head": (10, 32 * 4 * 4)}
EPOCHS, BATCH, RATE = 30, 32, 3e-3
FULL_INK = 16
CHECKED_CASES = 16


def windows(x: Array) -> Array:
    """Each pixel's 3 x 3 neighbourhood, as two more axes."""
    return sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), axis=(2, 3))


def convolve(x: Array, weight: Array) -> Array:
    return np.tensordot(windows(x), weight, axes=([1, 4, 5], [1, 2, 3])).transpose(0, 3, 1, 2)


def forward(weights: Weights, image: Array) -> tuple[Array, Callable[[Array], Weights]]:
    """The scores, and a function from the gradient of the logits to the gradients of the weights."""
    first = np.maximum(convolve(image, weights["conv1.weight"]) + weights["conv1.bias"][:, None, None], 0)
    second = np.maximum(convolve(first, weights["conv2.weight"]) + weights["conv2.bias"][:, None, None], 0)
    cells = second.reshape(-1, 32, 4, 2, 4, 2)
    peaks = cells.max(axis=(3, 5), keepdims=True)
    features = peaks.reshape(len(image), -1)
    logits = features @ weights["head.weight"].T + weights["head.bias"]
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))

    def backward(d_logits: Array) -> Weights:
        d_peaks = (d_logits @ weights["head.weight"]).reshape(peaks.shape)
        d_second = (d_peaks * (cells == peaks)).reshape(second.shape) * (second > 0)
        d_first = convolve(d_second, weights["conv2.weight"][:, :, ::-1, ::-1].swapaxes(0, 1)) * (first > 0)
        gradients = {"head.weight": d_logits.T @ features, "head.bias": d_logits.sum(axis=0)}
        for name, x, d_y in (("conv1", image, d_first), ("conv2", first, d_second)):
            gradients[f"{name}.weight"] = np.tensordot(d_y, windows(x), axes=([0, 2, 3], [0, 2, 3]))
            gradients[f"{name}.bias"] = d_y.sum(axis=(0, 2, 3))
        return gradients

    return odds / odds.sum(axis=1, keepdims=True), backward


def train(images: Array, labels: Array, rng: np.random.Generator) -> Weights:
    """Adam on the cross-entropy, with a rate that falls along a cosine and a little noise on the images."""
    weights: Weights = {}
    for name, shape in SHAPES.items():
        weights[f"{name}.weight"] = rng.normal(0, np.sqrt(2 / np.prod(shape[1:])), shape).astype(np.float32)
        weights[f"{name}.bias"] = np.zeros(shape[0], np.float32)
    means = {key: np.zeros_like(weight) for key, weight in weights.items()}
    squares = {key: np.zeros_like(weight) for key, weight in weights.items()}
    epochs = [rng.permutation(len(images)) for _ in range(EPOCHS)]
    batches = [batch for order in epochs for batch in np.array_split(order, len(images) // BATCH)]
    for step, batch in enumerate(batches, 1):
        noise = 0.1 * rng.standard_normal(images[batch].shape, np.float32)
        scores, backward = forward(weights, images[batch] + noise)
        scores[np.arange(len(batch)), labels[batch]] -= 1
        rate = RATE * (1 + np.cos(np.pi * step / len(batches))) / 2
        for key, gradient in backward(scores / len(batch)).items():
            means[key] += 0.1 * (gradient - means[key])
            squares[key] += 0.001 * (gradient**2 - squares[key])
            weights[key] -= rate * means[key] / (1 - 0.9**step) / (np.sqrt(squares[key] / (1 - 0.999**step)) + 1e-8)
    return weights


def write_header(ink: Array, labels: Array) -> None:
    pictures = ("".join(chr(ord("a") + int(level)) for level in image.flat) for image in ink)
    lines = [
        "/* Written by train.py: images that training never saw, with their labels.",
        ' * From "Optical Recognition of Handwritten Digits", by E. Alpaydin and C. Kaynak (UCI, CC BY 4.0). */',
        "static const struct sample {",
        "  int label;",
        f"  const char *ink; /* 8 rows of 8 pixels, from 'a' for none to '{chr(ord('a') + FULL_INK)}' for full */",
        "} held_out[] = {",
        *(f'    {{{label}, "{picture}"}},' for label, picture in zip(labels, pictures, strict=True)),
        "};",
    ]
    (FOLDER / "held_out.h").write_text("\n".join(lines) + "\n")


def main() -> None:
    ink, labels = load_digits(return_X_y=True)
    images = (ink / FULL_INK).astype(np.float32).reshape(-1, 1, 8, 8)
    rng = np.random.default_rng(0)
    held_out, seen = np.split(rng.permutation(len(images)), [len(images) // 5])
    weights = train(images[seen], labels[seen], rng)
    scores, _ = forward(weights, images[held_out])
    print(f"{np.sum(scores.argmax(axis=1) == labels[held_out])} of {len(held_out)} held-out images are right")

    save_file(weights, FOLDER / "digits.safetensors")
    # A score of almost 1 would hide an error in the layers before it, so the test takes the least certain images.
    cases = scores.max(axis=1).argsort()[:CHECKED_CASES]
    np.savez_compressed(FOLDER / "check.npz", image=images[held_out[cases], None], scores=scores[cases, None])
    write_header(ink[held_out], labels[held_out])


if __name__ == "__main__":
    main()
