import io
import pickle
import zipfile

import ml_dtypes
import numpy as np
import pytest

from netbake import NetbakeError
from support.specs import assert_close

WEIGHT = np.float32([[1, 2, 3], [0.5, -4, 0.25]])  # exact in every float type
X = np.float32([[1, 10, 100]])


def spec(weights, dtype="float32"):
    return f"""
        weights: {weights}
        inputs: {{x: {{shape: [1, 3], dtype: {dtype}}}}}
        layers: [{{name: fc, op: linear, features: 2, bias: false}}]
    """


@pytest.mark.parametrize(
    ("file", "stored"),
    [
        *((f"w.{kind}", WEIGHT.astype(t)) for kind in ("npz", "safetensors") for t in ("f2", ml_dtypes.bfloat16, "f8")),
        ("w.npz", WEIGHT.astype(">f4")),
        ("w.npz", np.asfortranarray(WEIGHT.astype(">f2"))),
        ("W.SAFETENSORS", WEIGHT),
    ],
)
def test_any_way_of_storing_floats_gives_the_same_model(project, file, stored):
    project.write("clean.npz", {"fc.weight": WEIGHT})
    project.write(file, {"fc.weight": stored})
    model = project.load(spec(file))
    assert model.graph.to_json() == project.load(spec("clean.npz")).graph.to_json()
    [loaded] = (load() for load in model.weights.values())
    assert loaded.tobytes("A") == WEIGHT.tobytes()


def test_the_content_decides_the_format(project):
    np.savez_compressed(project.folder / "w.npz", **{"fc.weight": WEIGHT})
    (project.folder / "w.npz").rename(project.folder / "download")
    assert_close(project.run(spec("download"), x=X)["fc"], X @ WEIGHT.T)


def test_shards(project):
    project.write("a.npz", {"fc.weight": WEIGHT})
    project.write("b.safetensors", {"fc.bias": np.float32([1, 2])})
    both = spec("[a.npz, b.safetensors]").replace(", bias: false", "")
    assert_close(project.run(both, x=X)["fc"], X @ WEIGHT.T + [1, 2])
    project.write("b.safetensors", {"fc.weight": WEIGHT})
    assert project.error(both) == 'model.yaml:1:18: the weight "fc.weight" is in both a.npz and b.safetensors'


@pytest.mark.parametrize("file", ["w.npz", "w.safetensors"])
def test_truncated_files(project, file):
    whole = project.write(file, {"fc.weight": WEIGHT}).read_bytes()
    for length in range(1, len(whole), 7):
        project.write(file, whole[:length])
        assert project.error(spec(file)).startswith(f'model.yaml:1:10: "{file}" is truncated')


def test_damage_that_shows_only_when_the_values_are_read(project):
    whole = project.write("w.npz", {"fc.weight": np.ones((2, 3000), "float32")}).read_bytes()
    project.write("w.npz", whole[:20000] + b"damage" + whole[20006:])
    [load] = project.load(spec("w.npz").replace("[1, 3]", "[1, 3000]")).weights.values()
    with pytest.raises(NetbakeError, match=r'^w\.npz: cannot read "fc\.weight": the file is damaged'):
        load()


def test_values_too_large_for_the_layers_type(project):
    project.write("w.npz", {"fc.weight": WEIGHT * 1e6})
    [load] = project.load(spec("w.npz", "float16")).weights.values()
    with pytest.raises(NetbakeError, match="too large for float16"):
        load()


def zipped(name, content):
    with io.BytesIO() as stream:
        with zipfile.ZipFile(stream, "w") as archive:
            archive.writestr(name, content)
        return stream.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", '"w.npz" is empty'),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html>", "is a web page"),
        (b"weight,bias\n1,2\n", "is neither a .safetensors nor an .npz file"),
        (pickle.dumps({"fc.weight": [1]}), "safetensors.torch.save_file"),
        (zipped("model/data.pkl", pickle.dumps({})), "is a PyTorch checkpoint"),
        (zipped("notes.txt", "not an array"), "truncated or damaged"),
        ({"fc.weight": np.array({"a": 1})}, '"fc.weight" in "w.npz" is a pickled object'),
        ({"fc.weight": WEIGHT.astype("int8")}, "has type int8, expected a float type"),
        ({"fc.weight": WEIGHT.astype("complex64")}, "has type complex64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_weights(project, content, message):
    project.write("w.npz", content)
    assert message in project.error(spec("w.npz"))
