"""The int8 forms of the large models. Each is written or downloaded once, into build/benchmarks."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import suite
from benchmarks.conversions import converted
from benchmarks.suite import Subject
from netbake.te.dtypes import Array


class Forms(NamedTuple):
    """One network as float32 ONNX, as int8 ONNX, and as int8 TFLite if it has that form."""

    float32: Subject
    int8: Subject
    tflite: Path | None


def forms_of(name: str) -> Forms:
    """Raises `Unavailable` if a download or the conversion fails."""
    if (published := f"{name}_int8") in suite.WRITERS:
        return Forms(suite.subject(name), suite.subject(published), None)
    model = suite.subject(name)
    onnx = converted(model, "_int8.onnx")
    return Forms(model, Subject(onnx.stem, onnx), converted(model, "_int8.tflite"))


def typical_inputs(model: Subject) -> dict[str, Array]:
    """Seeded pixels in the range of calibration, or seeded words. On other inputs, errors would say little."""
    rng = np.random.default_rng(1)
    if "sequence_length" not in model.dims:
        return {"x": rng.uniform(-1, 1, (1, 3, 224, 224)).astype(np.float32)}
    tokens = rng.integers(2000, 20000, (1, model.dims["sequence_length"]))
    tokens[0, [0, -1]] = 101, 102  # [CLS] and [SEP]
    return {"input_ids": tokens, "attention_mask": np.ones_like(tokens), "token_type_ids": np.zeros_like(tokens)}
