"""The weights as they pass from `import` to `params`: one line of JSON that lists them, then their bytes."""

from __future__ import annotations

import functools
import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from netbake.files import replacing
from netbake.graph.builder import Loader
from netbake.te import Tensor, dtypes
from netbake.te.dtypes import Array


def write_weights(path: Path, weights: Mapping[Tensor, Loader]) -> None:
    with replacing(path) as partial, partial.open("wb") as file:
        file.write(json.dumps([[tensor.name, tensor.shape, tensor.dtype] for tensor in weights]).encode() + b"\n")
        for tensor, load in weights.items():
            file.write(np.ascontiguousarray(load(), dtypes.to_numpy(tensor.dtype)).reshape(-1).view(np.uint8).data)


def read_weights(path: Path) -> dict[str, Loader]:
    """Each weight is read when it is asked for, so that only one need be in memory."""
    with path.open("rb") as file:
        listing = file.readline()
    loaders: dict[str, Loader] = {}
    offset = len(listing)
    for name, shape, dtype in json.loads(listing):
        tensor = Tensor(name, tuple(shape), dtype)
        loaders[name] = functools.partial(_load, path, tensor, offset)
        offset += tensor.nbytes
    return loaders


def _load(path: Path, tensor: Tensor, offset: int) -> Array:
    data = np.fromfile(path, np.uint8, count=tensor.nbytes, offset=offset)
    return data.view(dtypes.to_numpy(tensor.dtype)).reshape(tensor.shape)
