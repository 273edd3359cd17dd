"""The bounds that `benchmarks.speed --kernels` sets beside each kernel's time."""

import dataclasses
import math

import onnx
import pytest

from netbake import te
from support import needs


@pytest.fixture
def bounds(monkeypatch):
    monkeypatch.syspath_prepend(needs.ROOT)
    from benchmarks import bounds

    return bounds


@pytest.fixture
def machine(bounds):
    return bounds.Machine(1e9, [bounds.Level("L1", 1 << 15, 1e10), bounds.Level("memory", math.inf, 1e8)])


def product(rows, depth, columns):
    x, w, k = te.placeholder((rows, depth), name="x"), te.placeholder((depth, columns), name="w"), te.reduce_axis(depth)
    function = te.create_function([x, w, te.compute((rows, columns), lambda i, j: te.sum(x[i, k] * w[k, j], k))])
    return dataclasses.replace(function, constants=frozenset(function.tensors[1:2]))


def test_weights_come_from_the_level_that_all_parameters_fit(machine):
    function = product(1, 64, 32)
    assert machine.bound(function, params_bytes=10_000) == (pytest.approx(2 * 64 * 32 / 1e9), "arithmetic")
    seconds = 4 * 64 * 32 / 1e8 + 4 * (64 + 32) / 1e10
    assert machine.bound(function, params_bytes=100_000) == (pytest.approx(seconds), "memory")


def test_terms_on_padding_are_not_counted(bounds):
    x, w, k = te.placeholder((4,), name="x"), te.placeholder((3,), name="w"), te.reduce_axis(3)
    y = te.compute((4,), lambda i: te.sum(te.where(i + k < 4, x[i + k], 0) * w[k], k))
    assert bounds.flops(te.create_function([x, w, y])) == pytest.approx(2 * (3 + 3 + 2 + 1), rel=0.1)


def test_only_the_rows_that_are_read_count(bounds):
    table = te.placeholder((1000, 8), name="table")
    rows = te.compute((5, 8), lambda i, j: table[i * 100, j])
    assert bounds.bytes_moved(te.create_function([table, rows])) == (0, 2 * 5 * 8 * 4)


@pytest.mark.thorough
def test_kernels_are_named_by_kind_and_counted_by_their_own_algorithm(bounds, machine, tmp_path):
    from benchmarks import losses
    from benchmarks.networks import Net
    from benchmarks.suite import Subject

    net = Net()
    x = net.conv("x", "first", 64, 64, 1)
    for layer in range(2):
        x = net.op("Relu", net.conv(x, f"depthwise{layer}", 64, 64, 3, group=64))
    y = net.op("GlobalAveragePool", net.conv(x, "dense", 64, 64, 3))
    onnx.save(net.model({"x": (1, 64, 32, 32)}, {y: (1, 64, 1, 1)}), path := tmp_path / "net.onnx")
    kernels = losses.measure(Subject("net", path), ["native"], threads=1, rounds=1, machine=machine)
    assert all(kernel.seconds > 0 and kernel.bound.seconds > 0 for kernel in kernels)
    assert {"depthwise convolution", "matrix product or 1 x 1"} <= {*map(losses.kind_of, kernels)}
    [dense] = [kernel for kernel in kernels if kernel.algorithm.startswith("winograd")]
    assert 0.15 < bounds.flops(dense.function) / (2 * 32 * 32 * 64 * 64 * 9) < 0.6
