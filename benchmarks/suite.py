"""The benchmark models, and inputs for them."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from netbake.te.dtypes import Array

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
WORK = ROOT / "build" / "benchmarks"

LARGE = ("resnet18", "resnet50", "mobilenet_v2", "minilm")
SMALL = ("ultraface_rfb320", "go1_policy", "silero_vad_16k", "gtcrn_stream")


@dataclass(frozen=True)
class Subject:
    name: str
    path: Path
    dims: Mapping[str, int] = field(default_factory=dict)

    def inputs(self, tensors: Sequence[Mapping[str, Any]]) -> dict[str, Array]:
        """A published model's own sample, or else seeded noise. `tensors` are the inputs of a report."""
        if (sample := self.path.with_name("check.npz")).exists():
            with np.load(sample) as arrays:
                return {tensor["name"]: arrays[tensor["name"]][0] for tensor in tensors}
        rng = np.random.default_rng(0)

        def noise(shape: Sequence[int], dtype: str) -> Array:
            # 0 and 1 are valid as tokens, as masks and as flags.
            return (rng.standard_normal(shape) if "float" in dtype else rng.random(shape) < 0.9).astype(dtype)

        return {tensor["name"]: noise(tensor["shape"], tensor["dtype"]) for tensor in tensors}


def subject(name: str) -> Subject:
    """One of the eight models by its name, or any ONNX file by its path."""
    if name not in LARGE + SMALL:
        return Subject(Path(name).stem, Path(name))
    if not SHARED.is_dir():
        sys.exit(f"{name} comes from ../shared, which is not there. Give the path of an ONNX file instead.")
    if name in SMALL:
        return Subject(name, SHARED / "models" / name / "model.onnx")
    if not (path := WORK / f"{name}.onnx").exists():
        subprocess.run([sys.executable, SHARED / "networks.py", WORK, name], check=True)
    return Subject(name, path, {"batch_size": 1, "sequence_length": 128} if name == "minilm" else {})
