"""Finds the values of the weights that quantisation adds to a graph."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Container, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from netbake.errors import NetbakeError
from netbake.graph.builder import Loader
from netbake.graph.evaluate import evaluate_graph
from netbake.graph.ir import Graph
from netbake.quantize.importance import balancing_factors, measure_power
from netbake.quantize.nibbles import round_to_nibbles
from netbake.quantize.pairing import Channels
from netbake.quantize.ranges import Statistics, choose_range
from netbake.quantize.rewrite import Correction, Quantized, Stored
from netbake.te import Tensor
from netbake.te.dtypes import Array
from netbake.te.expr import Dim
from netbake.te.size import Size, size_at

Weights = Mapping[Tensor, Loader]

# -128 is left out, so that the range is symmetric.
LARGEST_INTEGER = 127
_LARGEST_HALF = 65504
_ROUNDED_AT_ONCE = 1 << 18  # elements. Rounding takes up to ten times their memory


class Observed(NamedTuple):
    """What tensors held on the samples. `sizes` are the ranged dimensions of the largest case."""

    statistics: Mapping[Tensor, Statistics]
    sizes: Mapping[Dim, int]

    def shape(self, x: Tensor) -> list[int]:
        return [size_at(size, self.sizes) for size in x.shape]

    def mean(self, x: Tensor) -> Array:
        return np.broadcast_to(self.statistics[x].mean(), self.shape(x))

    def range_of(self, tensors: Iterable[Tensor]) -> tuple[float, int]:
        return choose_range([self.statistics[x] for x in tensors])


def find_new_weights(
    model: Quantized, weights: Weights, samples: Iterable[Mapping[str, Array]]
) -> dict[Tensor, Loader]:
    """Each is computed when it is asked for, so that only one large weight need be in memory."""
    original = functools.lru_cache(1)(functools.partial(_constant, model.original, weights))
    importance, factors = _weigh_channels(model, weights)
    divisors = {w.tensor: (w.axis, factors[entry.factors]) for entry in model.balances.values() for w in entry.weights}

    @functools.lru_cache(1)
    def stored(weight: Stored) -> tuple[Array, Array]:
        real = original(weight.source)
        if weight.source in divisors:
            axis, divisor = divisors[weight.source]
            real = real / divisor.reshape(-1, *[1] * (real.ndim - axis - 1))
        if weight.is_int4:
            return _store_nibbles(weight, real, importance.get(Channels(weight.source, weight.shared[0])))
        return _store(weight, real)

    def correction(entry: Correction) -> Array:
        return _correction(entry, seen, original(entry.weight.source), *stored(entry.weight))

    def part(weight: Stored, number: int) -> Array:
        return np.asarray(stored(weight)[number])

    measured = [x for entry in model.ranges for x in entry.tensors]
    corrected = {entry.activation for entry in model.corrections}
    seen = observe(model.original, weights, samples, measured, corrected) if model.ranges else Observed({}, {})
    loaders: dict[Tensor, Loader] = {tensor: values.copy for tensor, values in factors.items()}
    for weight in model.stored:
        loaders[weight.values] = functools.partial(part, weight, 0)
        if weight.scale is not None:
            loaders[weight.scale] = functools.partial(part, weight, 1)
    for entry in model.corrections:
        loaders[entry.values] = functools.partial(correction, entry)
    for tensors, scale, zero in model.ranges:
        for tensor, value in zip((scale, zero), seen.range_of(tensors), strict=True):
            loaders[tensor] = np.array(value, tensor.dtype).copy
    return loaders


def _weigh_channels(model: Quantized, weights: Weights) -> tuple[dict[Channels, Array], dict[Tensor, Array]]:
    """How much the errors of weights count along their summed axes, and the values of the balances' factors."""
    int4 = {weight.source for weight in model.stored if weight.is_int4}
    pairs = {
        node: x
        for node, x in model.pairings.items()
        if x.weight.tensor in int4 or x.activation.tensor in model.balances
    }
    power, factors = measure_power(model.original, weights, {node: x.activation for node, x in pairs.items()}), {}
    for x, _, tensor in model.balances.values():
        factors[tensor] = balancing_factors(power[x])
        power[x] = power[x] * factors[tensor] ** 2
    importance: dict[Channels, Array] = {}
    for x, weight in pairs.values():
        importance[weight] = importance.get(weight, 0) + power[x]
    return importance, factors


def observe(
    model: Graph,
    weights: Weights,
    samples: Iterable[Mapping[str, Array]],
    measured: Iterable[Tensor],
    averaged: Container[Tensor],
) -> Observed:
    """Runs the float model on the cases in order, with its state carried."""
    seen = {x: Statistics(with_mean=x in averaged, ranged=_ranged_axes(x)) for x in measured}
    counts = [x for node in model.nodes for x in node.counts.values()]
    graph, state, largest = model.computing([*seen, *counts]), dict[str, Array](), dict[Dim, int]()
    layers = {y: node.layer for node in graph.nodes for y in node.outputs}
    for number, case in enumerate(samples):
        sizes: dict[Dim, int] = {}
        for x, value in zip(seen, evaluate_graph(graph, weights, case, state, sizes=sizes).values(), strict=False):
            if not np.isfinite(value).all():
                cause = f"the result has NaN or an infinity in case {number} of the calibration samples"
                hint = "Leave out that case, or skip the layers that read this one."
                raise NetbakeError(cause, layer=layers.get(x, x.name), hint=hint)
            seen[x].add(value)
        largest = max(sizes, largest, key=lambda sizes: (sum(map(bool, sizes.values())), sum(sizes.values())))
    return Observed(seen, largest)


def _ranged_axes(x: Tensor) -> tuple[int, ...]:
    return tuple(axis for axis, size in enumerate(x.shape) if isinstance(size, Size))


def _constant(graph: Graph, weights: Weights, constant: Tensor) -> Array:
    [value] = evaluate_graph(
        dataclasses.replace(graph, inputs={}, state={}).computing([constant]), weights, {}
    ).values()
    return value.astype("float32", copy=False)


def _store(weight: Stored, real: Array) -> tuple[Array, Array]:
    """The values and their scales, which broadcast to them unless they are for blocks."""
    with np.errstate(over="ignore"):
        values = real if weight.scale is not None else real.astype("float16")
    if np.isinf(values).sum() > np.isinf(real).sum():
        cause = f"a weight of {np.abs(real[np.isfinite(real)]).max():.3g} is too large for float16"
        raise NetbakeError(cause, layer=weight.layer, hint="List the layer under `skip`.")
    if weight.scale is None:
        return values, np.ones((), "float32")
    scale = np.abs(real).max(weight.shared, keepdims=True) / np.float32(LARGEST_INTEGER)
    if not np.isfinite(scale).all():
        cause = "the weights have NaN or an infinity, which int8 cannot hold"
        raise NetbakeError(cause, layer=weight.layer, hint="Check the weights, or list the layer under `skip`.")
    scale = np.where(scale < np.finfo("float32").tiny, np.float32(1), scale)  # a dead channel
    integers, divisors = np.empty(real.shape, "int8"), np.broadcast_to(scale, real.shape)
    step = max(_ROUNDED_AT_ONCE * len(real) // max(real.size, 1), 1)
    for rows in (slice(start, start + step) for start in range(0, len(real), step)):
        integers[rows] = round_windows(real[rows] / divisors[rows], weight.taps)
    return integers, scale


def _store_nibbles(weight: Stored, real: Array, importance: Array | None) -> tuple[Array, Array]:
    peak = np.maximum(real.max(), -real.min())
    if not peak <= _LARGEST_HALF:
        cause = f"a weight of {peak:.3g} is too large for the float16 scales of int4"
        cause = cause if np.isfinite(peak) else "the weights have NaN or an infinity, which int4 cannot hold"
        raise NetbakeError(cause, layer=weight.layer, hint="Check the weights, or list the layer under `skip`.")
    return round_to_nibbles(real, weight.shared[0], importance)


def round_windows(exact: Array, taps: int) -> Array:
    """Keeps the sum of each window's weights to within half a step, by sending those nearest a tie the other way.

    Neighbouring pixels are alike, so the errors of a window then mostly cancel.
    """
    nearest: Array = np.rint(exact)
    if taps == 1:
        return nearest
    errors = (exact - nearest).reshape(-1, taps)
    lacking = np.rint(errors.sum(1, keepdims=True))
    ranks = (-np.sign(lacking) * errors).argsort(1, kind="stable").argsort(1)
    moves = (np.sign(lacking) * (ranks < np.abs(lacking))).reshape(exact.shape)
    return np.asarray(np.clip(nearest + moves, -LARGEST_INTEGER, LARGEST_INTEGER))


def _correction(entry: Correction, seen: Observed, real: Array, values: Array, scale: Array) -> Array:
    """The node is linear, so its mean error is its result for the mean input and the weights' errors, with no bias."""
    node = dataclasses.replace(entry.node, inputs=entry.node.inputs[:2])
    operands = {"activation": entry.activation, "weight": entry.operand}
    graph = Graph(operands, {"error": node.outputs[0]}, {}, (), (node,))
    lost = real - values * scale
    given = {
        "activation": seen.mean(entry.activation),
        "weight": lost if entry.operand is entry.weight.source else lost.T,
    }
    error = evaluate_graph(graph, {}, given, sizes=dict(seen.sizes))["error"]
    if not error.size:  # no sample reached the layer
        return np.zeros(entry.values.shape, "float32")
    others = tuple(axis for axis in range(error.ndim) if axis not in entry.channels)
    return np.asarray(error.mean(others, dtype="float64"), "float32")
