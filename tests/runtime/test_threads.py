"""Threads, through a C program: threads.c has the checks."""

from pathlib import Path

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from support import hosted, programs
from support.specs import Project, random_weights

SPEC = """
weights: net.npz
inputs:
  x: {shape: [1, 16, 23, 21]}
layers:
  - {name: a, op: conv2d, channels: 24, kernel: 3}
  - {op: relu}
  - {name: b, op: conv2d, channels: 40, kernel: 1}
  - {name: y, op: softmax, axis: 3}
"""
WEIGHTS = random_weights({"a.weight": (24, 16, 3, 3), "a.bias": (24,), "b.weight": (40, 24, 1, 1), "b.bias": (40,)})
COUNTING = [f"-Wl,--wrap={name}" for name in ("malloc", "calloc", "realloc", "pthread_create")]


def build(folder, sanitizer):
    project = Project(folder)
    project.write("net.npz", WEIGHTS)
    model = hosted.bake(project.write("net.yaml", SPEC), folder, sanitizer, threads=4)
    assert "netbake_parallel" in programs.symbols(model.objects)
    return hosted.link(Path(__file__).with_name("threads.c"), folder, [model], sanitizer, COUNTING)


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return build(tmp_path_factory.mktemp("plain"), None)


@pytest.fixture(scope="module", params=[None, *hosted.SANITIZERS])
def program(request, tmp_path_factory, plain):
    return build(tmp_path_factory.mktemp("sanitized"), request.param) if request.param else plain


def test_what_threads_are_held_to_is_numpys_answer(program):
    x = (np.arange(16 * 23 * 21) * 7 % 23 / 8 - 1).reshape(16, 23, 21)
    a = np.einsum("cijrs,fcrs->ijf", sliding_window_view(x, (3, 3), axis=(1, 2)), WEIGHTS["a.weight"])
    b = np.maximum(a + WEIGHTS["a.bias"], 0) @ WEIGHTS["b.weight"][..., 0, 0].T + WEIGHTS["b.bias"]
    powers = np.exp(b.transpose(2, 0, 1))
    printed = np.array(hosted.run(program, "print").stdout.split(), float)
    np.testing.assert_allclose(printed, (powers / powers.sum(-1, keepdims=True)).ravel(), atol=1e-4)


@pytest.mark.parametrize("way", ["own_contexts", "shared_pool", "pool_sizes", "own_parallel_for"])
def test_threads_change_no_bit_and_upset_no_sanitizer(program, way):
    assert hosted.run(program, way).stderr == ""


@pytest.mark.parametrize("way", ["no_allocation", "idle", "fork"])
def test_the_pool(plain, way):
    assert hosted.run(plain, way).stderr == ""


def test_a_plain_model_links_no_registry_tracing_or_profiling(plain):
    linked = {name for name in programs.symbols([plain]) if name.startswith("netbake_")}
    assert "netbake_run" in linked
    assert not [name for name in linked if any(word in name for word in ("func", "registry", "trace", "profile"))]
