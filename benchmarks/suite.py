"""The benchmark models, and inputs for them. Each is written or downloaded once, into build/benchmarks."""

from __future__ import annotations

import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from benchmarks import networks, second_set, small_networks
from benchmarks.downloads import Unavailable, from_url, from_wheel
from netbake.te.dtypes import Array

ROOT = Path(__file__).resolve().parents[1]
WORK = ROOT / "build" / "benchmarks"

LARGE = ("resnet18", "resnet50", "mobilenet_v2", "minilm")
SMALL = ("ultraface_rfb320", "go1_policy", "silero_vad_16k", "gtcrn_stream")
SECOND = tuple(second_set.WRITERS)

WRITERS: dict[str, Callable[[Path], None]] = {
    "resnet18": lambda path: onnx.save(networks.resnet18(), path),
    "resnet50": lambda path: onnx.save(networks.resnet50(), path),
    "mobilenet_v2": lambda path: onnx.save(networks.mobilenet_v2(), path),
    "minilm": lambda path: onnx.save(networks.minilm(), path),
    "minilm_int8": lambda path: onnx.save(networks.minilm("onnx/model_quantized.onnx"), path),
    "ultraface_rfb320": lambda path: onnx.save(small_networks.ultraface_rfb320(), path),
    "go1_policy": lambda path: onnx.save(small_networks.go1_policy(), path),
    "mnist": lambda path: onnx.save(small_networks.mnist(), path),
    "silero_vad_16k": partial(
        from_wheel,
        "silero-vad==6.2.3",  # 6.3 lacks this file
        "silero_vad/data/silero_vad_openvino_16k.onnx",
        "7b7f5436cfcb02fae583a05b512ea96467fd449fe54cb49a5e4f06c51a1e43b8",
    ),
    "gtcrn_stream": partial(
        from_url,
        "https://raw.githubusercontent.com/Xiaobin-Rong/gtcrn/3862c44808dca492ea5a8a145d2dc2a1028d08c8"
        "/stream/onnx_models/gtcrn_simple.onnx",
        "b4718df6228e7bdf1a8a435cf98f838636eb2fd331acabf86ba87c5192ebcb87",
    ),
    **second_set.WRITERS,
}


@dataclass(frozen=True)
class Subject:
    name: str
    path: Path
    dims: Mapping[str, int] = field(default_factory=dict)

    def inputs(self, tensors: Sequence[Mapping[str, Any]]) -> dict[str, Array]:
        """The sample that lies beside the file or is drawn for it, or else noise. `tensors` are a report's inputs."""
        if (sample := self.path.with_name("check.npz")).exists():
            with np.load(sample) as arrays:
                return {tensor["name"]: arrays[tensor["name"]][0] for tensor in tensors}
        rng = np.random.default_rng(0)

        def noise(shape: Sequence[int], dtype: str) -> Array:
            # 0 and 1 are valid as tokens, as masks and as flags.
            return (rng.standard_normal(shape) if "float" in dtype else rng.random(shape) < 0.9).astype(dtype)

        inputs = {tensor["name"]: noise(tensor["shape"], tensor["dtype"]) for tensor in tensors}
        if draw := second_set.SAMPLES.get(self.name):
            inputs[tensors[0]["name"]] = draw(tensors[0]["shape"])
        return inputs


def subject(name: str) -> Subject:
    """A model of `WRITERS` by its name, or any ONNX file by its path. Raises `Unavailable` if a download fails."""
    if name not in WRITERS:
        return Subject(Path(name).stem, Path(name))
    if not (path := WORK / f"{name}.onnx").exists():
        WORK.mkdir(parents=True, exist_ok=True)
        # An interrupted run must not leave half a model for the next.
        with tempfile.TemporaryDirectory(dir=WORK) as folder:
            WRITERS[name](draft := Path(folder, path.name))
            draft.replace(path)
    return Subject(name, path, {"batch_size": 1, "sequence_length": 128} if name.startswith("minilm") else {})


def available(names: Iterable[str]) -> Iterator[Subject]:
    """The subjects, without those that cannot be downloaded."""
    for name in names:
        try:
            yield subject(name)
        except Unavailable as error:
            print(f"Skipping {name}: {error}", file=sys.stderr)
