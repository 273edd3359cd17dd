"""A published pitch detector, whose scatters have many constant indices."""

import numpy as np
import onnx
import pytest

import netbake
from support import needs
from support.onnx_graphs import noise, run_onnxruntime


@pytest.mark.thorough
def test_swift_f0_agrees_with_onnxruntime(tmp_path):
    (path := tmp_path / "model.onnx").write_bytes(
        (needs.wheel("swift-f0==0.3.0", tmp_path) / "swift_f0/model.onnx").read_bytes()
    )
    seconds = np.arange(16_000, dtype="float32") / 16_000
    audio = np.sin(2 * np.pi * (200 + 50 * seconds) * seconds) / 2 + noise(1, 16_000) / 100
    inputs = {"audio": audio, "fmin": np.array(50, "float32"), "fmax": np.array(2000, "float32")}
    (spec := tmp_path / "swift.yaml").write_text("import: model.onnx\ndims: {samples: 16000}\n")
    results = netbake.compile(spec).run(inputs).values()
    for result, expected in zip(results, run_onnxruntime(onnx.load(path), inputs), strict=True):
        np.testing.assert_allclose(result, expected, rtol=0, atol=1e-4 * abs(expected).max())
