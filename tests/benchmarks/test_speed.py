"""The headline benchmark: its summary, its peers and its chart."""

import importlib.util

import numpy as np
import onnx
import pytest

from support import needs
from support.onnx_graphs import noise, run_onnxruntime


@pytest.fixture
def speed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(needs.ROOT)
    from benchmarks import speed

    monkeypatch.setattr("benchmarks.suite.WORK", tmp_path)
    return speed


def test_means_are_by_set_and_against_the_fastest_peer_that_ran(speed, capsys):
    def result(name, seconds, absent):
        seconds |= {"netbake": 1, "x86-64-v3": 0.8}
        return speed.Result(name, seconds, dict.fromkeys(seconds, 0), absent, {"netbake": 30, "x86-64-v3": 20})

    speed.summarize(
        [
            result("resnet18", {"ONNX Runtime": 9, "XNNPACK": 8}, {}),
            result("minilm", {"ONNX Runtime": 3, "OpenVINO": 2}, {"XNNPACK": "no converter"}),
            result("yolov8n", {"ONNX Runtime": 3}, {}),
        ]
    )
    out = capsys.readouterr().out
    assert "The large set, 2 of 4 models: geometric mean 4.00, least 2.00 (minilm)" in out
    assert "The second set, 1 of 13 models: geometric mean 3.00" in out and "small set" not in out
    assert "minilm has no time for XNNPACK: no converter" in out
    assert "| minilm | 1.25 | 1.50 |" in " ".join(out.split())


@pytest.mark.thorough
def test_a_peer_with_wrong_outputs_is_not_timed(speed, monkeypatch):
    wrong = speed.Contender(lambda: None, lambda: {"continuous_actions": np.zeros((1, 12))})
    monkeypatch.setattr("benchmarks.ncnn_peer.ncnn", lambda *arguments: wrong)
    [model] = speed.available(["go1_policy"])
    result = speed.race(model, {"netbake": ["native"]}, threads=1, rounds=1)
    assert list(result.seconds) == ["netbake", "ONNX Runtime", "OpenVINO"] and result.error() < 1e-5
    assert result.absent["ncnn"] == "its outputs differ from ONNX Runtime's by 1e+00"
    assert "only for convolutional classifiers" in result.absent["XNNPACK"]


def test_fixing_shapes_declares_those_of_the_outputs(speed, tmp_path):
    from benchmarks.networks import Net
    from benchmarks.second_set import fix_shapes

    net = Net()
    y = net.conv("x", "conv", 3, 4, 3, stride=2)
    onnx.save(net.model({"x": ("n", 3, "h", "w")}, {y: ("n", 4, "a", "b")}), path := tmp_path / "net.onnx")
    fix_shapes(path, (1, 3, 10, 6))
    graph = (model := onnx.load(path)).graph
    shapes = [[dim.dim_value for dim in x.type.tensor_type.shape.dim] for x in (*graph.input, *graph.output)]
    assert shapes == [[1, 3, 10, 6], [1, 4, 5, 3]]
    assert run_onnxruntime(model, {"x": noise(1, 3, 10, 6)})[0].shape == (1, 4, 5, 3)


@pytest.mark.thorough
def test_all_four_peers_compute_a_classifier_and_are_drawn(speed, tmp_path, capsys):
    needs.shared("convert.py")
    if not importlib.util.find_spec("ncnn"):
        needs.missing("needs the packages of requirements/bench.txt")
    from benchmarks.networks import Net

    net = Net()
    x = net.op("GlobalAveragePool", net.op("Relu", net.conv("x", "conv", 3, 8, 3, stride=2, bias=True)))
    weights = net.weight("fc.weight", (10, 8)), net.weight("fc.bias", (10,))
    net.op("Gemm", net.op("Flatten", x), *weights, transB=1, outputs=["y"])
    onnx.save(net.model({"x": (1, 3, 224, 224)}, {"y": (1, 10)}), path := tmp_path / "tiny.onnx")
    speed.main([str(path)], threads=2, rounds=1, chart=(chart := tmp_path / "speed.svg"))
    [row] = [line.split("|")[2:-1] for line in capsys.readouterr().out.splitlines() if line.startswith("| tiny ")]
    *times, _, error, peers_error = map(float, row)
    assert len(times) == 5 and max(error, peers_error) < 1e-4
    assert all(f">{name}<" in chart.read_text() for name in speed.PEERS) and ">no " not in chart.read_text()
