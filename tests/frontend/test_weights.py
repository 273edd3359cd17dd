import io
import pickle
import zipfile

import ml_dtypes
import numpy as np
import pytest

from netbake import NetbakeError
from netbake.errors import NetbakeWarning
from netbake.graph.evaluate import evaluate_graph
from support.specs import assert_close, noise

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
        (zipped("notes.txt", "not an array"), "no arrays in it"),
        (zipped("fc.weight.npy", "not an array"), "truncated or damaged"),
        ({"fc.weight": np.array({"a": 1})}, '"fc.weight" in "w.npz" is a pickled object'),
        ({"fc.weight": WEIGHT.astype("int8")}, "has type int8, expected a float type"),
        ({"fc.weight": WEIGHT.astype("complex64")}, "has type complex64"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_weights(project, content, message):
    project.write("w.npz", content)
    assert message in project.error(spec("w.npz"))


def test_members_that_are_not_arrays_are_skipped(project):
    path = project.write("w.npz", {"fc.weight": WEIGHT, "config": np.array({"rate": 0.1})})
    with zipfile.ZipFile(path, "a") as archive:
        for name in ("README.txt", "optimizer.pkl", "__MACOSX/._fc.weight.npy", "logs/"):
            archive.writestr(name, "" if name.endswith("/") else "no array")
    with pytest.warns(NetbakeWarning, match='no layer reads the weights "config"$'):
        [load] = project.load(spec("w.npz")).weights.values()
    assert load().tolist() == WEIGHT.tolist()


WEIGHT_NORM_KEYS = [
    ("fc.weight_g", "fc.weight_v"),
    ("fc.parametrizations.weight.original0", "fc.parametrizations.weight.original1"),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("keys", WEIGHT_NORM_KEYS)
@pytest.mark.parametrize(("shape", "axis"), [((2, 1), 1), ((1, 3), 0), ((), None)], ids=["dim 0", "dim 1", "no dim"])
def test_weight_norm(project, keys, shape, axis):
    g = np.array(noise(*shape))
    project.write("w.npz", dict(zip(keys, (g, WEIGHT), strict=True)))
    model = project.load(spec("w.npz"))
    weight = g * WEIGHT / np.linalg.norm(WEIGHT, axis=axis, keepdims=True)
    assert_close(evaluate_graph(model.graph, model.weights, {"x": X})["fc"], X @ weight.T)


def test_weight_norm_costs_nothing_at_run_time(project):
    g, v, x = noise(16, 1), noise(16, 300), noise(1, 300)
    weight = g * v / np.linalg.norm(v, axis=1, keepdims=True)
    reports = []
    for stored in ({"fc.weight_g": g, "fc.weight_v": v}, {"fc.weight": weight}):
        project.write("w.npz", stored)
        model = project.compile(spec("w.npz").replace("3]", "300]").replace("features: 2", "features: 16"))
        assert_close(model.run({"x": x})["fc"], x @ weight.T)
        reports.append((model.report["params_bytes"], [kernel["symbols"] for kernel in model.report["kernels"]]))
    assert reports[0] == reports[1]


@pytest.mark.parametrize(
    ("ends", "message"),
    [
        (["weight_orig", "weight_u", "weight_v"], "remove_spectral_norm"),
        (["weight_orig", "weight_mask"], "prune.remove"),
        (["parametrizations.weight.original"], "remove_parametrizations"),
        ([f"parametrizations.weight.{end}" for end in ("original0", "original1", "1._u")], "remove_parametrizations"),
        (["weight_v"], 'The file has "fc.weight_v", from which PyTorch computes it'),
        (["weight_g", "weight_v"], 'weight "fc.weight_g" has shape [2, 3], expected [2, 1]'),
        (["0.weight_g", "0.weight_v"], 'Did you mean "fc.0.weight"?'),
    ],
)
def test_no_part_of_a_computed_weight_is_suggested_in_its_place(project, ends, message):
    project.write("w.npz", {f"fc.{end}": WEIGHT for end in ends})
    assert message in project.error(spec("w.npz"))
