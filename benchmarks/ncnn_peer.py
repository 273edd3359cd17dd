"""ncnn as a contender, on the files that pnnx writes."""

from __future__ import annotations

import importlib.util
import multiprocessing
import re
from collections.abc import Mapping
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.contenders import Contender
from benchmarks.conversions import as_ncnn
from benchmarks.downloads import Unavailable
from benchmarks.suite import Subject
from netbake.te.dtypes import Array

_SIXTEEN_BITS = ("use_fp16_storage", "use_fp16_packed", "use_fp16_arithmetic", "use_bf16_storage", "use_bf16_packed")


def ncnn(model: Subject, inputs: Mapping[str, Array], outputs: Mapping[str, Array], threads: int) -> Contender:
    """`outputs` give the names and shapes, which ncnn does not keep. Raises `Unavailable` if it cannot run."""
    if not importlib.util.find_spec("ncnn"):
        raise Unavailable("ncnn is not installed")
    arguments = as_ncnn(model, inputs), inputs, outputs, threads
    # ncnn checks no shapes, so a model that pnnx got wrong can end the process.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            pool.submit(_try, *arguments).result()
        except BrokenProcessPool as error:
            raise Unavailable("ncnn crashes on what pnnx wrote") from error
    return _load(*arguments)


def _try(folder: Path, inputs: Mapping[str, Array], outputs: Mapping[str, Array], threads: int) -> None:
    _load(folder, inputs, outputs, threads).outputs()


def _load(folder: Path, inputs: Mapping[str, Array], outputs: Mapping[str, Array], threads: int) -> Contender:
    """Its other options are left on: packed layouts, Winograd's algorithm, pooled memory and flushed subnormals."""
    import ncnn as engine

    layers, script = folder / "model.ncnn.param", (folder / "model_ncnn.py").read_text()
    kinds = {line.split()[0] for line in layers.read_text().splitlines()[2:]}
    if unknown := sorted(kind for kind in kinds if engine.layer_to_index(kind) < 0):
        raise Unavailable(f"pnnx leaves layers that ncnn lacks: {', '.join(unknown)}")
    net = engine.Net()
    net.opt.num_threads = threads
    for option in _SIXTEEN_BITS:
        setattr(net.opt, option, False)
    if net.load_param(str(layers)) or net.load_model(str(folder / "model.ncnn.bin")):
        raise Unavailable("ncnn cannot load what pnnx wrote")

    # Only the script that pnnx writes says which axis of each tensor it took for the batch, and which are integers.
    batch_axes = {blob: int(axis) for blob, axis in re.findall(r"(\w+)\.numpy\((?:\), )?batch_index=(\d+)", script)}
    integers = re.findall(r"(\w+) = torch\.randint", script)
    arrays = {
        f"in{n}": x.astype(np.int32 if f"in{n}" in integers else np.float32) for n, x in enumerate(inputs.values())
    }
    feeds = {blob: engine.Mat(x, batch_index=batch_axes[blob]).clone() for blob, x in arrays.items()}
    blobs = [f"out{n}" for n in range(len(outputs))]

    def run() -> list[tuple[int, engine.Mat]]:
        extractor = net.create_extractor()
        for blob, matrix in feeds.items():
            extractor.input(blob, matrix)
        return [extractor.extract(blob) for blob in blobs]

    def results() -> dict[str, Array]:
        found = {}
        for blob, (status, matrix), (name, like) in zip(blobs, run(), outputs.items(), strict=True):
            if status or (value := np.array(matrix.numpy(batch_index=batch_axes[blob]))).size != like.size:
                raise Unavailable(f'ncnn does not compute "{name}" from what pnnx wrote')
            found[name] = value.reshape(like.shape)
        return found

    return Contender(run, results)
