"""Compiled code agrees with ONNX Runtime on random graphs, and stays inside buffers that are barely aligned."""

import math

import numpy as np
import pytest

from netbake import onnx_backend
from netbake.run import library
from support.onnx_graphs import assert_same, run_onnxruntime
from support.random_graphs import random_graph

GUARD_BYTES = 256
POISON = 0xFF  # NaN as a float, so that a stray read shows too


@pytest.fixture
def guards(monkeypatch):
    """Puts the inputs, the outputs and the arena between guard bytes, which it gives."""
    allocate, made = library.aligned_bytes, []

    def guarded(size):
        start = GUARD_BYTES + math.gcd(size, 8)  # a multiple of the element's size, but not of a vector's
        memory = allocate(start + size + GUARD_BYTES)
        memory.fill(POISON)
        made.extend([memory[:start], memory[start + size :]])
        return memory[start : start + size]

    monkeypatch.setattr(library, "aligned_bytes", guarded)
    return made


@pytest.mark.parametrize("seed", range(100))
def test_random_graph(seed, guards):
    model, inputs = random_graph(seed)
    outputs = onnx_backend.run_model(model, inputs)
    assert len(guards) >= 2 * (len(inputs) + len(outputs) + 1)
    assert all(np.all(guard == POISON) for guard in guards)
    for actual, expected in zip(outputs, run_onnxruntime(model, inputs), strict=True):
        assert_same([actual], [expected], rtol=0, atol=1e-6 + 1e-4 * abs(expected).max())
