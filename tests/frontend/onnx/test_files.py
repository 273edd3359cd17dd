import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest

from netbake import NetbakeError
from netbake.frontend import import_model
from netbake.frontend.onnx import external_files, read_structure
from support.onnx_graphs import assert_gives, imported, make_model, noise, parse

TEXT = "g (float[4] x) => (float[4] y) { a = Mul(x, v)  y = Add(a, w) }"
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"


def load_weights(path):
    weights = import_model(path.name, dims={}, locate=path.parent.joinpath).weights
    return {weight.name: load() for weight, load in weights.items()}


def save_external(folder, location="data.bin"):
    path, model = folder / "model.onnx", parse(TEXT, v=noise(4), w=noise(4, seed=1))
    onnx.save(model, path, save_as_external_data=True, location="data.bin", size_threshold=0)
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        entry.value = location if entry.key == "location" else entry.value
    path.write_bytes(model.SerializeToString())
    return path


@pytest.mark.parametrize("location", ["data.bin", "./data.bin", "sub\\..\\data.bin"])
def test_external_data(tmp_path, location):
    path = save_external(tmp_path, location)
    assert external_files(read_structure(path)) == ["data.bin"]
    np.testing.assert_array_equal(load_weights(path)["w"], noise(4, seed=1))


@pytest.mark.parametrize("location", ["../data.bin", "a/../../data.bin", "/data.bin", "C:data.bin", "..\\data.bin"])
def test_external_data_must_be_inside_the_folder(tmp_path, location):
    path = save_external(tmp_path, location)
    with pytest.raises(NetbakeError, match=r"model\.onnx: .*outside the model's folder"):
        load_weights(path)
    with pytest.raises(NetbakeError, match="outside the model's folder"):
        external_files(read_structure(path))


@pytest.mark.parametrize(("data", "message"), [(None, "not exist"), (bytes(20), "truncated"), (LFS_POINTER, "LFS")])
def test_faulty_external_data(tmp_path, data, message):
    path = save_external(tmp_path)
    (tmp_path / "data.bin").unlink()
    if data:
        (tmp_path / "data.bin").write_bytes(data)
    with pytest.raises(NetbakeError, match=message):
        load_weights(path)


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"", "empty"), (LFS_POINTER, "git lfs pull"), (b"PK\x03\x04...", "torch.onnx"), (b"<!DOCTYPE html>", "web page")],
)
def test_files_that_are_not_models(tmp_path, data, message):
    (tmp_path / "model.onnx").write_bytes(data)
    with pytest.raises(NetbakeError, match=rf"(?s)^model\.onnx: .*{message}"):
        load_weights(tmp_path / "model.onnx")


def test_a_model_cut_anywhere_is_refused(tmp_path):
    model = parse(TEXT, v=noise(4), w=noise(4))
    del model.opset_import[1:]
    data = model.SerializeToString()
    for length in range(1, len(data)):
        (tmp_path / "model.onnx").write_bytes(data[:length])
        with pytest.raises(NetbakeError, match="truncated"):
            load_weights(tmp_path / "model.onnx")


def test_a_damaged_model_never_gives_a_traceback(tmp_path):
    text = """g (float[2, 4] x) => (float[4] y) {
        a = Transpose <perm = [1, 0]> (x)  b = Slice(a, zero, one, one)  c = Squeeze(b, one)  y = Elu <alpha = 2.0> (c)
    }"""
    data, refused = parse(text, zero=[0], one=[1]).SerializeToString(), 0
    for position in range(len(data)):
        for flip in (0x01, 0x08, 0x80):
            (tmp_path / "model.onnx").write_bytes(
                data[:position] + bytes([data[position] ^ flip]) + data[position + 1 :]
            )
            try:
                load_weights(tmp_path / "model.onnx")
            except NetbakeError:
                refused += 1
    assert refused > len(data)


def test_weights_are_read_only_when_needed():
    model = parse(TEXT, v=noise(4), w=noise(4), unused=np.array(["text"]))
    model.graph.initializer[0].raw_data = bytes(6)
    load, _ = imported(model, shown="model.onnx").weights.values()
    with pytest.raises(NetbakeError, match=r'model\.onnx: the data of "v" does not fit its shape \[4\]'):
        load()


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "uint64", "float16", ml_dtypes.bfloat16, "float64"])
def test_tensors_stored_as_lists(dtype):
    values = np.array([0, 1, 100]).astype(dtype)
    stored = onnx.helper.make_tensor("w", onnx.helper.np_dtype_to_tensor_dtype(values.dtype), [3], values)
    assert_gives(make_model([onnx.helper.make_node("Constant", [], ["y"], value=stored)], {}, {}, ["y"]), {}, [values])


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_tensors(indices):
    values, places = (
        onnx.numpy_helper.from_array(np.array([7, 8]), "w"),
        onnx.numpy_helper.from_array(np.array(indices)),
    )
    model = make_model([], {}, {}, ["w"])
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, places, [2, 3]))
    assert_gives(model, {}, [np.array([[0, 7, 0], [0, 0, 8]])])


def large_model():
    """With large tensors in an initializer, a Constant, and a subgraph."""
    text = """g (float[5000] x, bool c) => (float[5000] y) {
        v = Constant <value = float[1] {0}> ()
        b = If(c) <then_branch = t () => (float[5000] p) { p = Add(x, u) }, else_branch = e () => (float[5000] q) { q = Mul(x, v) }>
        y = Add(b, w)
    }"""  # noqa: E501
    model, values = parse(text, w=noise(5000)), {"w": noise(5000), "v": noise(5000, seed=1), "u": noise(5000, seed=2)}
    model.graph.initializer[0].data_location = onnx.TensorProto.DEFAULT  # as onnx.load leaves it
    model.graph.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(values["v"]))
    model.graph.node[1].attribute[0].g.initializer.append(onnx.numpy_helper.from_array(values["u"], "u"))
    return model, values


def test_large_tensors_are_read_from_the_file_when_they_are_needed(tmp_path):
    model, values = large_model()
    onnx.save(model, path := tmp_path / "model.onnx")
    assert read_structure(path).ByteSize() < 1000
    assert external_files(read_structure(path)) == []
    np.testing.assert_equal({name.rpartition("/")[2]: x for name, x in load_weights(path).items()}, values)


def test_faults_around_large_tensors_are_reported(tmp_path):
    model, path = large_model()[0], tmp_path / "model.onnx"
    for length in (100, 10_000, 30_000, 60_000):
        path.write_bytes(model.SerializeToString()[:length])
        with pytest.raises(NetbakeError, match="truncated"):
            load_weights(path)
    model.graph.initializer[0].raw_data += bytes(4)
    onnx.save(model, path)
    with pytest.raises(NetbakeError, match=r'the data of "w" does not fit its shape \[5000\]'):
        load_weights(path)


def test_a_model_without_a_spec_loads_nothing_that_reads_specs(tmp_path):
    onnx.save(parse(TEXT, v=noise(4), w=noise(4)), tmp_path / "model.onnx")
    code = (
        "import pathlib, sys, netbake.frontend as f;"
        "f.import_with_quantization('model.onnx', dims={}, quantize={}, locate=pathlib.Path);"
        "print({'pydantic', 'yaml'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True).strip() == "set()"
