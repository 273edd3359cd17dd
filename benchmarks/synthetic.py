"""Writes models of any depth or size, with seeded weights. Each function gives the name of the source it wrote."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import yaml
from safetensors.numpy import save_file

from netbake.te.dtypes import Array

Shapes = Mapping[str, Sequence[int]]


def repeated(folder: Path, layers: int) -> str:
    """One block of a linear layer and an activation, again and again."""
    block = [{"name": "fc", "op": "linear", "features": 32, "bias": False}, {"op": "relu"}]
    shapes = {f"body.{n}.fc.weight": (32, 32) for n in range(layers // 2)}
    return _spec(folder, [1, 32], [{"name": "body", "op": "pair", "repeat": layers // 2}], shapes, pair=block)


def residual(folder: Path, layers: int) -> str:
    """Blocks of a convolution, a batch norm, a skip connection and an activation, as an ONNX file."""
    nodes, shapes, value = [], dict[str, Sequence[int]](), "x"
    for n in range(layers // 4):
        statistics = [f"{key}{n}" for key in ("scale", "bias", "mean", "variance")]
        shapes |= {f"weight{n}": (16, 16, 3, 3), **dict.fromkeys(statistics, (16,))}
        nodes += [
            onnx.helper.make_node("Conv", [value, f"weight{n}"], [f"conv{n}"], pads=[1] * 4),
            onnx.helper.make_node("BatchNormalization", [f"conv{n}", *statistics], [f"norm{n}"]),
            onnx.helper.make_node("Add", [f"norm{n}", value], [f"sum{n}"]),
            onnx.helper.make_node("Relu", [f"sum{n}"], [value := f"relu{n}"]),
        ]
    return _onnx(folder, [1, 16, 14, 14], nodes, shapes)


def distinct(folder: Path, layers: int) -> str:
    """Linear layers and activations of which no two make the same kernel, with the same mix of sizes at any depth."""
    pairs = ((32 + n, 80 + (n + shift) % 48) for shift, n in itertools.product(range(48), repeat=2))
    widths = list(itertools.islice(itertools.chain.from_iterable(pairs), layers // 2 + 1))
    chain: list[Mapping[str, Any]] = []
    shapes = {}
    for n, (before, after) in enumerate(itertools.pairwise(widths)):
        chain += [{"name": f"fc{n}", "op": "linear", "features": after, "bias": False}, {"op": "relu"}]
        shapes[f"fc{n}.weight"] = (after, before)
    return _spec(folder, [1, widths[0]], chain, shapes)


def large_safetensors(folder: Path, megabytes: int, tensors: int) -> str:
    width = _width(megabytes, tensors)
    layer = {"name": "fc", "op": "linear", "features": width, "bias": False, "repeat": tensors}
    return _spec(folder, [1, width], [layer], {f"fc.{n}.weight": (width, width) for n in range(tensors)})


def large_onnx(folder: Path, megabytes: int, tensors: int) -> str:
    width, values = _width(megabytes, tensors), ["x", *(f"fc{n}" for n in range(tensors))]
    nodes = [onnx.helper.make_node("MatMul", [a, f"{b}.weight"], [b]) for a, b in itertools.pairwise(values)]
    return _onnx(folder, [1, width], nodes, {f"{value}.weight": (width, width) for value in values[1:]})


def wide_convolution(folder: Path, channels: int) -> str:
    """It takes Winograd's algorithm, whose parameters are four times its weights."""
    nodes = [onnx.helper.make_node("Conv", ["x", "weight"], ["y"], pads=[1] * 4)]
    return _onnx(folder, [1, channels, 56, 56], nodes, {"weight": (channels, channels, 3, 3)})


def _width(megabytes: int, tensors: int) -> int:
    return math.isqrt(megabytes * 10**6 // 4 // tensors)


def _weights(shapes: Shapes) -> dict[str, Array]:
    rng = np.random.default_rng(0)
    return {name: rng.random(shape, "float32") for name, shape in shapes.items()}


def _spec(folder: Path, shape: list[int], layers: Sequence[Mapping[str, Any]], shapes: Shapes, **blocks: Any) -> str:
    save_file(_weights(shapes), folder / "model.safetensors")
    spec = {
        "inputs": {"x": {"shape": shape}},
        "weights": "model.safetensors",
        "blocks": {name: {"layers": block} for name, block in blocks.items()},
        "layers": layers,
    }
    (folder / "model.yaml").write_text(yaml.safe_dump(spec))
    return "model.yaml"


def _onnx(folder: Path, shape: list[int], nodes: Sequence[onnx.NodeProto], shapes: Shapes) -> str:
    x, y = (onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, shape) for n in ("x", nodes[-1].output[0]))
    weights = [onnx.numpy_helper.from_array(array, name) for name, array in _weights(shapes).items()]
    graph = onnx.helper.make_graph(nodes, "model", [x], [y], weights)
    onnx.save(onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 17)]), folder / "model.onnx")
    return "model.onnx"
