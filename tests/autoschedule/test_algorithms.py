"""The primitives can express Winograd's algorithm, attention and an LSTM. Each is checked against the evaluator."""

import dataclasses

import numpy as np
import pytest

import netbake
from netbake import Schedule, Target, te
from netbake.autoschedule import Goal, search_space, toom_cook
from netbake.ops.convolution import conv
from support.onnx_graphs import noise


def assert_computes(schedule, reference):
    inputs = [noise(*t.shape, seed=n) for n, t in enumerate(reference.tensors) if t not in reference.outputs]
    [expected] = te.evaluate(reference, *inputs)
    actual = np.empty_like(expected, order="C")
    netbake.build(schedule)(*inputs, actual)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=2e-5 * np.abs(expected).max())


def tile(schedule, block, rows, lanes):
    """The last three loops are those of a matrix product: make `rows` by `lanes` of it a register tile."""
    *_, i, j, k = schedule.get_loops(block)
    (i_outer, i_inner), (j_outer, j_inner) = schedule.split(i, [None, rows]), schedule.split(j, [None, lanes])
    schedule.reorder(i_outer, j_outer, k, i_inner, j_inner)
    schedule.unroll(i_inner)
    schedule.vectorize(j_inner)


def vectorize(schedule, block, lanes=8):
    schedule.vectorize(schedule.split(schedule.get_loops(block)[-1], [None, lanes])[1])


@pytest.mark.parametrize(("points", "taps"), [((0, 1, -1), 3), ((0, 1, -1, 2, -0.5), 3), ((0, 1, -1, 2), 2)])
def test_winograd_transforms_give_a_correlation(points, taps):
    to_space, kernel_to_space, from_space = toom_cook.transforms(points, taps)
    signal, kernel = noise(len(points) + 1, dtype="float64"), noise(taps, dtype="float64")
    result = from_space @ (kernel_to_space @ kernel * (to_space @ signal))
    np.testing.assert_allclose(result, np.correlate(signal, kernel))


@pytest.mark.parametrize("size", [2, 4])
def test_winograd_convolution(size):
    x, weight = te.placeholder((1, 11, 9, 14), name="x"), te.placeholder((19, 11, 3, 3), name="weight")
    direct = te.create_function([x, weight, conv(x, weight, pads=[1] * 4)])
    direct = dataclasses.replace(direct, constants=frozenset([direct.params[1]]))
    with Target("native"):
        [algorithm] = (x for x in search_space(direct, Goal()) if x.name == f"winograd{size}")
        algorithm.rule(schedule := Schedule(algorithm.function), Goal())
    assert_computes(schedule, direct)


def test_attention_stays_in_cache_head_by_head():
    heads, length, width = 3, 21, 12
    query, key, value = (te.placeholder((heads, length, width), name=name) for name in ("query", "key", "value"))
    d, j = te.reduce_axis(width), te.reduce_axis(length)
    scores = te.compute(
        (heads, length, length), lambda h, s, t: te.sum(query[h, s, d] * key[h, t, d], d), name="scores"
    )
    peak = te.compute((heads, length), lambda h, s: te.max(scores[h, s, j], j), name="peak")
    weights = te.compute(scores.shape, lambda h, s, t: te.exp(scores[h, s, t] - peak[h, s]), name="weights")
    total = te.compute((heads, length), lambda h, s: te.sum(weights[h, s, j], j), name="total")
    mixed = te.compute(
        query.shape, lambda h, s, c: te.sum(weights[h, s, j] * value[h, j, c], j) / total[h, s], name="out"
    )
    function = te.create_function([query, key, value, mixed])

    schedule = Schedule(function)
    blocks = {name: schedule.get_block(name) for name in ("out", "total", "weights", "peak", "scores")}
    head, row, _, _ = schedule.get_loops(blocks["out"])
    rows, _ = schedule.split(row, [None, 8])
    schedule.parallel(head)
    for name in ("total", "weights", "peak", "scores"):
        schedule.compute_at(blocks[name], rows)
    tile(schedule, blocks["out"], 4, 8)
    tile(schedule, blocks["scores"], 4, 8)
    schedule.compute_at(schedule.pack(blocks["scores"], "key"), head)
    for name in ("total", "weights", "peak"):
        vectorize(schedule, blocks[name])

    assert_computes(schedule, function)
    assert f"scores: float32[1, 8, {length}]" in str(netbake.lower(schedule))


def test_lstm_is_one_loop_over_time():
    steps, batch, features, hidden = 7, 3, 5, 10
    x = te.placeholder((steps, batch, features), name="x")
    w, r = te.placeholder((features, 4 * hidden), name="w"), te.placeholder((hidden, 4 * hidden), name="r")
    f, k = te.reduce_axis(features), te.reduce_axis(hidden)
    projected = te.compute(
        (steps, batch, 4 * hidden), lambda t, b, g: te.sum(x[t, b, f] * w[f, g], f), name="projected"
    )

    def turn(step, h, c):
        gates = te.compute(
            (batch, 4 * hidden), lambda b, g: te.sum(h[b, k] * r[k, g], k) + projected[step, b, g], name="gates"
        )

        def gate(number, b, n):
            return (te.tanh if number == 2 else te.sigmoid)(gates[b, number * hidden + n])

        cell = te.compute(c.shape, lambda b, n: gate(1, b, n) * c[b, n] + gate(0, b, n) * gate(2, b, n), name="cell")
        return [te.compute(h.shape, lambda b, n: gate(3, b, n) * te.tanh(cell[b, n]), name="hidden"), cell]

    zeros = te.full((batch, hidden), 0, "float32")
    function = te.create_function([x, w, r, te.repeat(steps, [zeros, zeros], turn)[0]])

    schedule = Schedule(function)
    for name in ("projected", "gates"):
        tile(schedule, schedule.get_block(name), 3, 16)
    schedule.pack(schedule.get_block("gates"), "r")
    for name in ("cell", "hidden"):
        vectorize(schedule, schedule.get_block(name))

    assert_computes(schedule, function)
    assert str(netbake.lower(schedule)).count(f"for step in range({steps})") == 1
