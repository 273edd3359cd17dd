"""trace=, and traces in operators, through the graph passes and the default schedules."""

import collections

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import netbake
from netbake import NetbakeError
from support.actions import watching
from support.specs import Project, assert_close, noise, random_weights

SPEC = """
weights: net.npz
inputs:
  x: {shape: [1, 3, 5, 6]}
layers:
  - {name: conv1, op: conv2d, channels: 16, kernel: 3, bias: false}
  - {name: act, op: relu}
  - {name: conv2, op: conv2d, channels: 8, kernel: 1, bias: false}
  - {name: both, op: concat, axis: 1, inputs: [conv2, act]}
  - {name: y, op: flatten}
"""
WEIGHTS = random_weights({"conv1.weight": (16, 3, 3, 3), "conv2.weight": (8, 16, 1, 1)})
X = noise(1, 3, 5, 6)

PLUGIN = """
import netbake
from netbake import te

@netbake.operator("Watch")
def watch(x: te.Tensor) -> te.Tensor:
    return te.compute(x.shape, lambda *at: te.trace([*at, x[at]], "watch"))

@netbake.operator("WatchedProduct")
def watched_product(x: te.Tensor, w: te.Tensor) -> te.Tensor:
    k = te.reduce_axis(x.shape[0])
    return te.compute(x.shape, lambda i: te.sum(x[k] * w[k], axis=k) * te.trace([i, w[0]], "watch"))
"""


def expected_layers():
    conv1 = np.einsum("ncijrs,fcrs->nfij", sliding_window_view(X, (3, 3), axis=(2, 3)), WEIGHTS["conv1.weight"])
    act = np.maximum(conv1, 0)
    conv2 = np.einsum("ncij,fc->nfij", act, WEIGHTS["conv2.weight"][..., 0, 0])
    both = np.concatenate([conv2, act], 1)
    return {"conv1": conv1, "act": act, "conv2": conv2, "both": both, "y": both.reshape(1, -1)}


def compile_net(folder, **attributes):
    project = Project(folder)
    project.write("net.npz", WEIGHTS)
    return netbake.compile(project.write("net.yaml", SPEC), **attributes)


@pytest.mark.parametrize(
    ("attributes", "layers"),
    [
        ({"trace": ["conv*"]}, ["conv1", "conv2"]),
        ({"trace": ["both", "act", "a*"], "target": "c"}, ["act", "both"]),
        ({"trace": ["*"], "threads": 2}, ["conv1", "act", "conv2", "both", "y"]),
    ],
)
def test_layers_are_traced_in_order_in_the_layout_of_the_spec(tmp_path, attributes, layers):
    with watching(name="netbake.trace") as calls:
        y = compile_net(tmp_path, **attributes).run({"x": X})["y"]
    expected = expected_layers()
    assert [call[:-1] for call in calls] == [(name, *at) for name in layers for at in np.ndindex(expected[name].shape)]
    assert_close(np.array([call[-1] for call in calls]), np.concatenate([expected[name].ravel() for name in layers]))
    assert_close(y, expected["y"])


def test_a_layer_can_be_replaced(tmp_path):
    with watching(lambda *args: 0, name="netbake.trace"):
        assert not compile_net(tmp_path, trace=["act"]).run({"x": X})["y"].any()


def test_python_reads_the_variable_at_each_run(tmp_path, monkeypatch):
    model = compile_net(tmp_path, trace=["conv2"])
    for name, runs in [("one.txt", 1), ("two.txt", 2)]:
        monkeypatch.setenv("NETBAKE_TRACE", str(tmp_path / name))
        for _ in range(runs):
            model.run({"x": X})
        lines = (tmp_path / name).read_text().splitlines()
        assert len(lines) == runs * 8 * 3 * 4 and lines[-1].startswith("conv2[0][7][2][3] = ")


def test_actions_see_subnormal_numbers_and_compute_with_them(tmp_path):
    spec = Project(tmp_path).write("net.yaml", "{inputs: {x: {shape: [1]}}, layers: [{name: y, op: onnx.Identity}]}")
    halves = []
    with watching(lambda name, i, value: halves.append(value * 2.0**-930), name="netbake.trace"):
        netbake.compile(spec, trace=["y"]).run({"x": np.array([2.0**-140], "float32")})
    assert halves == [2.0**-1070]


@pytest.mark.filterwarnings("ignore:.*no layer reads the weights")
@pytest.mark.parametrize(
    "layers",
    [
        "{name: t, op: Watch, inputs: [w]}, {op: add, inputs: [x, t]}",  # would be folded
        "{name: t, op: Watch}, {op: mul, inputs: [t, m]}",  # would be recomputed
        "{name: t, op: Watch}, {op: onnx.Shape}",  # would be dropped
        "{name: t, op: Watch}, {op: onnx.ReduceSum}",
        "{op: WatchedProduct, inputs: [x, w]}",  # would be folded like batch norm
    ],
)
def test_the_passes_neither_repeat_nor_fold_nor_drop_a_traced_block(tmp_path, layers):
    project = Project(tmp_path)
    project.write("net.npz", {"w": noise(4), "m": noise(5, 4)})
    spec = project.write("net.yaml", f"{{weights: net.npz, inputs: {{x: {{shape: [4]}}}}, layers: [{layers}]}}")
    with watching() as calls:
        model = netbake.compile(spec, plugins=[project.write("ops.py", PLUGIN)])
        assert not calls
        model.run({"x": noise(4)})
    assert collections.Counter(i for i, _ in calls) == dict.fromkeys(range(4), 1)


@pytest.mark.parametrize(
    ("trace", "cause"), [(["cnv1"], r'no layer matches "cnv1"\n.*"conv1"'), ("conv1", "a list of layer names")]
)
def test_mistakes(tmp_path, trace, cause):
    with pytest.raises(NetbakeError, match=cause):
        compile_net(tmp_path, trace=trace)
