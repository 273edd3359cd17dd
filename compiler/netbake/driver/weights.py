"""The weights that `import` and `calibrate` hand to `params`: one line of JSON that lists them, then their bytes."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from netbake.files import replacing
from netbake.graph.builder import Loader
from netbake.graph.ir import Graph
from netbake.te import Tensor, dtypes
from netbake.te.dtypes import Array


def write_weights(path: Path, weights: Mapping[Tensor, Loader]) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(json.dumps([[tensor.name, tensor.shape, tensor.dtype] for tensor in weights]).encode() + b"\n")
        for tensor, load in weights.items():
            file.write(np.ascontiguousarray(load(), dtypes.to_numpy(tensor.dtype)).reshape(-1).view(np.uint8).data)


def read_weights(*paths: Path) -> dict[str, Loader]:
    """Each weight is read when it is asked for, so that only one need be in memory. An empty file has none."""
    loaders: dict[str, Loader] = {}
    for path in paths:
        with path.open("rb") as file:
            listing = file.readline()
        offset = len(listing)
        for name, shape, dtype in json.loads(listing or "[]"):
            tensor = Tensor(name, tuple(shape), dtype)
            loaders[name] = functools.partial(_load, path, tensor, offset)
            offset += tensor.nbytes
    return loaders


def _load(path: Path, tensor: Tensor, offset: int) -> Array:
    data = np.empty(tensor.nbytes, np.uint8)
    with path.open("rb") as file:  # for small weights, np.fromfile takes three times as long
        file.seek(offset)
        data = data[: file.readinto(data.data)]
    return data.view(dtypes.to_numpy(tensor.dtype)).reshape(tensor.shape)


def weights_of(graph: Graph, *files: Path) -> dict[Tensor, Loader]:
    loaders = read_weights(*files)
    return {weight: loaders[weight.name] for weight in graph.weights}
