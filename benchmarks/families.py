"""A case for each family of operators, at any size. benchmarks.operators times them, and the tests check their results.

A case is a function of `n`, the length of its longest axis, or for an image the count of its pixels.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper

from netbake.te.dtypes import Array

# The first is a prime, so that every tile has a tail.
SIZES = (10_007, 100_070)


class Case(NamedTuple):
    model: onnx.ModelProto
    inputs: dict[str, Array]
    work: float  # only its growth counts


class Stored(NamedTuple):
    """An argument that is an initializer. Lists and numbers are too."""

    values: Array


def node(op: str, *arguments: Any, outputs: int = 1, work: float = 0, **attributes: Any) -> Case:
    """An array is an input, and None is absent. The work defaults to the size of the largest input."""
    names = ["" if x is None else f"x{position}" for position, x in enumerate(arguments)]
    given = {name: x for name, x in zip(names, arguments, strict=True) if name}
    inputs = {name: x for name, x in given.items() if isinstance(x, np.ndarray)}
    stored = {name: x.values if isinstance(x, Stored) else x for name, x in given.items() if name not in inputs}
    results = [f"y{position}" for position in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, names, results, **attributes)],
        op,
        [
            helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for k, x in inputs.items()
        ],
        [onnx.ValueInfoProto(name=name) for name in results],
        [onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in stored.items()],
    )
    opset = helper.make_opsetid("", 23 if op in ("Attention", "RotaryEmbedding", "RMSNormalization") else 21)
    model = helper.make_model(graph, ir_version=10, opset_imports=[opset])
    return Case(model, inputs, work or max(x.size for x in inputs.values()))


def noise(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def weights(*shape: int) -> Stored:
    return Stored(noise(*shape, seed=1) / np.float32(math.sqrt(math.prod(shape[1:]))))


def integers(end: int, *shape: int, dtype: str = "int64") -> Array:
    return np.random.default_rng([end, *shape]).integers(0, end, shape).astype(dtype)


def shuffled(count: int) -> Array:
    return np.random.default_rng(count).permutation(count)


def image(channels: int, pixels: int) -> Array:
    return noise(1, channels, side := math.isqrt(pixels), side)


def _attention(n: int, **attributes: int) -> Case:
    length = math.isqrt(n) * 2
    return node("Attention", *(noise(1, 4, length, 64, seed=seed) for seed in range(3)), work=length**2, **attributes)


def _recurrent(op: str, gates: int, n: int) -> Case:
    return node(op, noise(n, 1, 8), weights(1, gates * 16, 8), weights(1, gates * 16, 16), hidden_size=16)


def _top(n: int, count: int, rows: int = 1) -> Case:
    return node("TopK", noise(rows, n), [count], outputs=2, work=n * math.log(count) ** 2)


def _grid_sample(channels: int, n: int, **attributes: Any) -> Case:
    x = image(channels, n)
    return node("GridSample", x, noise(1, *x.shape[2:], 2) / 2, **attributes)


def _unpool(n: int) -> Case:
    places = np.arange(4 * n).reshape(1, 4, n) * 2 + integers(2, 1, 4, n)
    return node("MaxUnpool", noise(1, 4, n), places, kernel_shape=[2], strides=[2])


def _quantized(op: str, x: Array, weight: Array, **attributes: Any) -> Case:
    """Scales that are powers of two leave no doubt about a rounding."""
    given = [x, np.float32(2**-6), np.uint8(128), Stored(weight), np.float32(2**-6), np.int8(0)]
    return node(op, *given, np.float32(2**-2), np.uint8(128), **attributes)


def _bytes(*shape: int) -> Array:
    return integers(256, *shape, dtype="uint8")


def _small_bytes(*shape: int) -> Array:
    """ONNX Runtime's AVX2 kernels saturate on pairs of larger ones."""
    return integers(128, *shape, dtype="int8") - np.int8(64)


_POOL: dict[str, Any] = {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1] * 4}
_ONE = np.float32(1)

FAMILIES: dict[str, Callable[[int], Case]] = {
    "add": lambda n: node("Add", noise(2, n), noise(n)),
    "where": lambda n: node("Where", noise(n) > 0, noise(n, seed=1), noise(n, seed=2)),
    "cast": lambda n: node("Cast", noise(n), to=onnx.TensorProto.FLOAT16),
    "gelu": lambda n: node("Gelu", noise(n)),
    "sigmoid": lambda n: node("Sigmoid", noise(n)),
    "log": lambda n: node("Log", abs(noise(n))),
    "pow": lambda n: node("Pow", abs(noise(n)), noise(n, seed=1)),
    "sin": lambda n: node("Sin", noise(n)),
    "tan": lambda n: node("Tan", noise(n)),
    "atan": lambda n: node("Atan", noise(n)),
    "asin": lambda n: node("Asin", np.tanh(noise(n))),
    "sinh": lambda n: node("Sinh", noise(n)),
    "asinh": lambda n: node("Asinh", noise(n)),
    "fmod": lambda n: node("Mod", noise(n) * 100, noise(n, seed=1), fmod=1),
    "mod": lambda n: node("Mod", integers(10**6, n), integers(99, n) + 1),
    "reduce_rows": lambda n: node("ReduceSum", noise(4, n), [1]),
    "reduce_columns": lambda n: node("ReduceMean", noise(n, 4), [0]),
    "reduce_short_rows": lambda n: node("ReduceMax", noise(n, 4), [1]),
    "arg_max": lambda n: node("ArgMax", noise(4, n), axis=1),
    "top_k": lambda n: _top(n, 10, rows=4),
    "top_k_300": lambda n: _top(n, 300),
    "top_k_large": lambda n: _top(n, n // 4),
    "top_k_rows": lambda n: node("TopK", noise(n // 100, 100), [50], outputs=2),
    "cum_sum": lambda n: node("CumSum", noise(4, n), 1),
    "cum_sum_columns": lambda n: node("CumSum", noise(n // 16, 64), 0),
    "cum_sum_points": lambda n: node("CumSum", noise(n, 3), 0),
    "softmax": lambda n: node("Softmax", noise(2, n)),
    "log_softmax": lambda n: node("LogSoftmax", noise(n, 10)),
    "layer_norm": lambda n: node("LayerNormalization", noise(2, n), weights(n), weights(n)),
    "instance_norm": lambda n: node("InstanceNormalization", image(8, n), weights(8), weights(8)),
    "lrn": lambda n: node("LRN", image(8, n), size=5),
    "matmul": lambda n: node("MatMul", noise(n, 32), weights(32, 32)),
    "matmul_deep": lambda n: node("MatMul", noise(8, n), weights(n, 16)),
    "einsum": lambda n: node("Einsum", noise(n, 4, 4), noise(n, 4), equation="bij,bj->bi"),
    "conv": lambda n: node("Conv", image(16, n), weights(16, 16, 3, 3), pads=[1] * 4),
    "conv_1d": lambda n: node("Conv", noise(1, 4, n), weights(8, 4, 9), pads=[4, 4]),
    "conv_depthwise": lambda n: node("Conv", image(16, n), weights(16, 1, 3, 3), group=16, pads=[1] * 4),
    "conv_transpose": lambda n: node("ConvTranspose", image(8, n), weights(8, 4, 4, 4), strides=[2, 2]),
    "max_pool": lambda n: node("MaxPool", image(16, n), **_POOL),
    "max_pool_2x2": lambda n: node("MaxPool", image(3, n), kernel_shape=[2, 2], strides=[2, 2]),
    "max_pool_1d": lambda n: node("MaxPool", noise(1, 4, n), kernel_shape=[5], pads=[2, 2]),
    "average_pool": lambda n: node("AveragePool", image(16, n), **_POOL),
    "global_pool": lambda n: node("GlobalAveragePool", image(16, n)),
    "max_unpool": _unpool,
    "attention": _attention,
    "attention_causal": lambda n: _attention(n, is_causal=1),
    "rotary": lambda n: node("RotaryEmbedding", noise(1, 1, n, 32), noise(1, n, 16), noise(1, n, 16, seed=1)),
    "lstm": lambda n: _recurrent("LSTM", 4, n),
    "gru": lambda n: _recurrent("GRU", 3, n),
    "transpose": lambda n: node("Transpose", noise(n, 16)),
    "concat": lambda n: node("Concat", noise(2, n), noise(2, n, seed=1), axis=1),
    "slice": lambda n: node("Slice", noise(4, n), [1], [n], [1], [2]),
    "pad": lambda n: node("Pad", noise(4, n), [0, 200, 0, 200], mode="reflect"),
    "tile": lambda n: node("Tile", noise(2, n), [1, 3]),
    "depth_to_space": lambda n: node("DepthToSpace", image(8, n), blocksize=2),
    "trilu": lambda n: node("Trilu", image(1, 4 * n)),
    "one_hot": lambda n: node("OneHot", integers(10, n), 10, Stored(np.array([0, 1], "float32"))),
    "gather": lambda n: node("Gather", noise(n, 16), integers(n, n)),
    "gather_constant": lambda n: node("Gather", noise(2, n), Stored(integers(n, n)), axis=1),
    "gather_elements": lambda n: node("GatherElements", noise(2, n), integers(n, 2, n), axis=1),
    "gather_nd": lambda n: node("GatherND", noise(n, 4), integers(n, n, 1)),
    "scatter_elements": lambda n: node("ScatterElements", noise(n), integers(n, n), noise(n, seed=1), reduction="add"),
    "scatter_nd": lambda n: node("ScatterND", noise(n, 8), shuffled(n)[: n // 2, None], noise(n // 2, 8)),
    "scatter_constant": lambda n: node("ScatterND", noise(n, 1), Stored(shuffled(n)[1:, None]), noise(n - 1, 1)),
    "resize_nearest": lambda n: node("Resize", image(4, n), None, [_ONE, _ONE, 2 * _ONE, 2 * _ONE]),
    "resize_linear": lambda n: node("Resize", image(4, n), None, [_ONE, _ONE, 2 * _ONE, 2 * _ONE], mode="linear"),
    "resize_1d": lambda n: node("Resize", noise(1, 1, n), None, [_ONE, _ONE, 2 * _ONE], mode="linear"),
    "grid_sample": lambda n: _grid_sample(3, n),
    "grid_sample_deep": lambda n: _grid_sample(32, n // 10),
    "grid_sample_cubic": lambda n: _grid_sample(2, n, mode="cubic", padding_mode="border"),
    "stft": lambda n: node("STFT", noise(1, n, 1), 128, Stored(np.hanning(256).astype("float32"))),
    "quantize": lambda n: node("QuantizeLinear", noise(n), np.float32(2**-5), np.uint8(128)),
    "dequantize": lambda n: node("DequantizeLinear", _bytes(n), np.float32(0.1), np.uint8(128)),
    "matmul_integer": lambda n: node("MatMulInteger", _bytes(n // 10, 128), Stored(_small_bytes(128, 128))),
    "qlinear_matmul": lambda n: _quantized("QLinearMatMul", _bytes(n // 10, 128), _small_bytes(128, 128)),
    "qlinear_conv": lambda n: _quantized("QLinearConv", _bytes(1, 16, 8, n // 16), _small_bytes(16, 16, 3, 3)),
}
