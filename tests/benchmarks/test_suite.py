"""How the benchmarks get their models."""

import hashlib
import zipfile
from functools import partial

import numpy as np
import onnx
import pytest

from support import needs
from support.onnx_graphs import noise, run_onnxruntime


@pytest.fixture
def suite(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(needs.ROOT)
    from benchmarks import suite

    monkeypatch.setattr(suite, "WORK", tmp_path / "work")
    return suite


def multiply_adds(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    shapes = {v.name: [d.dim_value for d in v.type.tensor_type.shape.dim] for v in [*graph.value_info, *graph.output]}
    sizes = {weight.name: np.prod(weight.dims) for weight in graph.initializer}
    layers = [node for node in graph.node if node.op_type in ("Conv", "Gemm")]
    return len(layers), sum(sizes[node.input[1]] * np.prod(shapes[node.output[0]][2:], dtype=int) for node in layers)


# The counts of layers and of multiply-adds are those of the published networks.
@pytest.mark.parametrize(
    ("name", "input_shape", "output_shapes", "counts"),
    [
        ("go1_policy", (1, 48), [(1, 12)], (4, 191_488)),
        ("mnist", (1, 1, 28, 28), [(1, 10)], (3, 786_560)),
        ("ultraface_rfb320", (1, 3, 240, 320), [(1, 4420, 2), (1, 4420, 4)], (52, 100_418_560)),
        ("mobilenet_v2", (1, 3, 224, 224), [(1, 1000)], (53, 300_774_272)),
    ],
)
def test_written_models_run_in_onnxruntime(suite, name, input_shape, output_shapes, counts):
    model = onnx.load(suite.subject(name).path)
    outputs = run_onnxruntime(model, {model.graph.input[0].name: noise(*input_shape)})
    assert [output.shape for output in outputs] == output_shapes
    assert all(np.isfinite(output).all() and output.std() > 0.01 for output in outputs)
    assert multiply_adds(model) == counts


def test_an_interrupted_write_leaves_nothing(suite, monkeypatch):
    def write(path):
        path.write_bytes(b"half")
        raise KeyboardInterrupt

    monkeypatch.setitem(suite.WRITERS, "go1_policy", write)
    with pytest.raises(KeyboardInterrupt):
        suite.subject("go1_policy")
    assert not list(suite.WORK.iterdir())


@pytest.fixture(params=["wheel", "url"])
def published(request, suite, tmp_path, monkeypatch):
    """A local file, and a download of it that lacks only its sha256 and destination."""
    if request.param == "url":
        (file := tmp_path / "model.onnx").write_bytes(b"model")
        return file, partial(suite.from_url, file.as_uri())
    with zipfile.ZipFile(file := tmp_path / "voice-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("voice/model.onnx", b"model")
        wheel.writestr("voice-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: voice\nVersion: 1.0\n")
        wheel.writestr("voice-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", tmp_path.as_uri())
    return file, partial(suite.from_wheel, "voice==1.0", "voice/model.onnx")


def test_a_model_is_downloaded_once(suite, published, monkeypatch):
    file, download = published
    monkeypatch.setitem(suite.WRITERS, "voice", partial(download, hashlib.sha256(file.read_bytes()).hexdigest()))
    first = suite.subject("voice")
    file.unlink()
    assert suite.subject("voice") == first
    assert first.path.read_bytes() == b"model"


@pytest.mark.parametrize("reason", ["cannot download", "sha256 is"])
def test_a_failed_download_is_skipped_with_one_line(suite, published, monkeypatch, capsys, reason):
    file, download = published
    monkeypatch.setitem(suite.WRITERS, "voice", partial(download, "0" * 64))
    if reason == "cannot download":
        file.unlink()
    assert [model.name for model in suite.available(["voice", "go1_policy"])] == ["go1_policy"]
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("Skipping voice: ") and reason in line
    assert [path.name for path in suite.WORK.iterdir()] == ["go1_policy.onnx"]
