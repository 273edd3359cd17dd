"""The matrices of Winograd's algorithm along one axis, for any size of tile, of kernel and of stride."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple, TypeAlias

import numpy as np

from netbake.te.dtypes import Array

Points: TypeAlias = tuple[float, ...]

# Where the polynomials are evaluated, besides infinity. With all of these a layer's error is 1e-5 of its largest
# result, and with five 4e-6.
POINTS = (0, 1, -1, 2, -2, 1 / 2, -1 / 2)


class Transforms(NamedTuple):
    """`inputs` and `kernel` have a row for each point, and `outputs` a column."""

    inputs: Array
    kernel: Array
    outputs: Array


def fits(size: int, taps: int, stride: int) -> bool:
    """Whether there are enough points for a tile of this size, and they save any products."""
    return taps > stride and size + math.ceil(taps / stride) - 2 <= len(POINTS)


@functools.cache
def for_window(size: int, taps: int, stride: int, points: Points = POINTS) -> Transforms:
    """With a stride, every such pixel and every such tap make a convolution of their own, whose results add up."""
    span = (size - 1) * stride + taps
    inputs, kernel, outputs = np.zeros((span, span)), np.zeros((span, taps)), np.zeros((size, span))
    for start in range(stride):
        own, count = slice(start, None, stride), len(range(start, taps, stride))
        plain = Transforms(np.eye(size), np.ones((size, 1)), np.eye(size))
        inputs[own, own], kernel[own, own], outputs[:, own] = (
            transforms(points[: size + count - 2], count) if count > 1 else plain
        )
    return Transforms(inputs, kernel, outputs)


def transforms(points: Points, taps: int = 3) -> Transforms:
    """By Toom-Cook: evaluate at the points and at infinity, multiply, interpolate."""

    def powers(count: int) -> Array:
        return np.array([*([point**n for n in range(count)] for point in points), [0] * (count - 1) + [1]], float)

    # Row i holds the polynomial that is zero at every other point; its value at its own point goes to the kernel.
    others = [[other for other in points if other != point] for point in points]
    inputs = np.array([*([*np.poly(roots)[::-1], 0] for roots in others), np.poly(points)[::-1]])
    scales = [math.prod(point - root for root in roots) for point, roots in zip(points, others, strict=True)]
    return Transforms(inputs, powers(taps) / np.array([*scales, 1])[:, None], powers(len(points) + 2 - taps).T)
