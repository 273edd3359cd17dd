"""The cases that a model is tested on: the user's, or seeded ones that the evaluator answers."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from netbake.errors import NetbakeError, suggest
from netbake.graph.builder import Loader
from netbake.graph.evaluate import evaluate_graph
from netbake.graph.ir import Graph
from netbake.te import Tensor, dtypes
from netbake.te.dtypes import Array

# Arrays by name, each with a leading axis of cases: the inputs, and the outputs whose answers are known.
Cases = tuple[dict[str, Array], dict[str, Array]]

SEEDED_CASES = 2  # the second starts from the state that the first left


def seeded_inputs(graph: Graph, count: int) -> dict[str, Array]:
    """Integers wider than a byte are 0 or 1, since they are likely to be indices or masks."""
    random, inputs = np.random.default_rng(0), {}
    for name, tensor in graph.inputs.items():
        shape, dtype = (count, *tensor.shape), dtypes.to_numpy(tensor.dtype)
        if tensor.dtype in dtypes.FLOATS:
            inputs[name] = random.standard_normal(shape).astype(dtype)
        else:
            low, high = dtypes.limits(tensor.dtype) if dtype.itemsize == 1 else (0, 1)
            inputs[name] = random.integers(int(low), int(high), shape, endpoint=True).astype(dtype)
    return inputs


def evaluated_cases(graph: Graph, loaders: Mapping[str, Loader]) -> Cases:
    inputs, weights = seeded_inputs(graph, SEEDED_CASES), {weight: loaders[weight.name] for weight in graph.weights}
    state: dict[str, Array] = {}
    results = [
        evaluate_graph(graph, weights, {name: values[case, ...] for name, values in inputs.items()}, state)
        for case in range(SEEDED_CASES)
    ]
    return inputs, {name: np.stack([result[name] for result in results]) for name in graph.outputs}


def read_cases(path: Path, graph: Graph) -> Cases:
    arrays = _read_arrays(path)
    for name in arrays:
        if name in graph.state and name not in graph.outputs:
            raise NetbakeError(f'"{name}" is state, which starts as zeros and is carried', hint="Leave it out.")
        if name not in graph.inputs and name not in graph.outputs:
            hint = suggest(name, {*graph.inputs, *graph.outputs})
            raise NetbakeError(f'the model has no input or output "{name}"', hint=hint)
    for name in graph.inputs:
        if name not in arrays:
            raise NetbakeError(f'the input "{name}" is missing')
    if not any(name in arrays for name in graph.outputs):
        raise NetbakeError(f"there is no answer to compare with: the model's outputs are {', '.join(graph.outputs)}")
    inputs, outputs = (
        {name: _fitted(name, arrays[name], tensor) for name, tensor in tensors.items() if name in arrays}
        for tensors in (graph.inputs, graph.outputs)
    )
    counts = {name: len(array) for name, array in arrays.items()}
    if len(set(counts.values())) > 1 or 0 in counts.values():
        listed = ", ".join(f'"{name}" has {count}' for name, count in counts.items())
        raise NetbakeError(f"every array needs the same number of cases, at least one, but {listed}")
    return inputs, outputs


def _read_arrays(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return {name: np.asarray(archive[name]) for name in archive.files}
    except (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise NetbakeError(f"cannot read it as an .npz file: {error}", hint="numpy.savez writes one.") from None


def _fitted(name: str, array: Array, tensor: Tensor) -> Array:
    if not array.ndim or array.shape[1:] != tensor.shape:
        wanted = ", ".join(["cases", *map(str, tensor.shape)])
        hint = "The leading axis counts the cases: add it with array[None]." if array.shape == tensor.shape else ""
        raise NetbakeError(f'"{name}" has shape {list(array.shape)}, expected [{wanted}]', hint=hint)
    dtype = dtypes.to_numpy(tensor.dtype)
    if tensor.dtype == "bfloat16" and array.dtype == "V2":  # how NumPy saves that type
        return array.view(dtype)
    with np.errstate(all="ignore"):
        if array.dtype.kind in "biuf" and (tensor.dtype in dtypes.FLOATS or np.array_equal(array.astype(dtype), array)):
            return array.astype(dtype)
    raise NetbakeError(f'"{name}" holds {array.dtype.name} values that do not fit {tensor.dtype}')
