"""netbake inspect"""

import re

from netbake.driver import packing, steps
from support.onnx_graphs import parse
from support.sized_models import add_model
from support.specs import random_weights
from support.tuning import MIXED

SPEC = """
weights: net.npz
inputs:
  x: {shape: [batch, 6]}
layers:
  - {name: hidden, op: linear, features: 5, bias: false}
  - {name: clip, op: relu}
  - {name: scale, op: onnx.Exp, inputs: [log_scale]}
  - {name: y, op: mul, inputs: [clip, scale]}
"""


def rows(out):
    return [re.split(r"\s{2,}", line.strip()) for line in out.splitlines()]


def test_layers_fusion_and_costs_without_generating_code(project, netbake, monkeypatch):
    for step in ("lower", "codegen", "entry"):
        monkeypatch.delattr(steps, step)
    monkeypatch.delattr(packing, "params")
    project.write("net.npz", random_weights({"hidden.weight": (5, 6), "log_scale": [5]}))
    status, out, err = netbake(
        "inspect", project.write("net.yaml", SPEC), "--dims", "batch=3", "--target", "c -keys=cpu"
    )
    assert (status, err) == (0, "")
    flops = 3 * 5 * (2 * 6 + 2)
    for row in (
        ["input", "x", "float32[3, 6]"],
        ["output", "y", "float32[3, 5]"],
        ["hidden", "Gemm", "float32[3, 5]", "30", "1"],
        ["scale", "Exp", "float32[5]", "5", "folded"],
        ["1", str(flops), "100.0%", "direct", "hidden, clip, y"],
        ["FLOPs", str(flops)],
        ["State", "0 bytes"],
        ["Target", "c -keys=cpu"],
    ):
        assert row in rows(out), out
    assert sorted(path.name for path in project.folder.iterdir()) == ["net.npz", "net.yaml"]


def test_ranges_shapes_and_requirements(project, netbake):
    def shown(name):
        add_model(project, name)
        status, out, err = netbake("inspect", f"{name}.yaml", "--target", "c")
        assert (status, err) == (0, "")
        return rows(out)

    decoder = shown("decoder")
    assert ["input", "x", "float32[1, length, 4]"] in decoder
    assert ["length", "1..8", "given by each call"] in decoder
    assert ["past", "0..30", "kept in the state, and becomes past + length"] in decoder
    assert decoder[decoder.index(["Each run requires"]) + 2 :][:2] == [
        ["total == past + length"],
        ["past + length <= 30"],
    ]
    finder = shown("finder")
    assert ["count(find)", "0..20", "decided by the data"] in finder
    assert ["find", "NonZero", "int64[1, count(find)]"] in [row[:3] for row in finder]


def test_layers_that_run_in_integers_are_marked(project, netbake):
    spec = project.write("net.onnx", MIXED.SerializeToString())
    status, out, _ = netbake("inspect", spec, "--target", "x86-64-v3", "--target", "x86-64")
    assert status == 0
    assert [row[0] for row in rows(out) if row[-1] == "yes"] == ["whole"]
    assert re.search(r"^In integers +[67]\d\.\d%$", out, re.MULTILINE)
    assert len({row[1] for row in rows(out) if row[0] == "Target"}) == 3


def test_every_unsupported_operator_is_listed(project, netbake):
    model = parse("net (float[2] x) => (z) { [first] y = my.Foo(x)\n [second] z = my.Bar(y) }")
    status, _, err = netbake("inspect", project.write("net.onnx", model.SerializeToString()))
    assert status == 1
    assert 'my.Foo: "first"' in err
    assert 'my.Bar: "second"' in err


def test_names_are_neither_markup_nor_escape_sequences_nor_cut_short(project, netbake):
    model = parse("net (float[2] x) => (y) { y = Relu(x) }")
    long = "[bold]a[/red]:smile:" + "/block" * 40
    model.graph.node[0].name = f"{long}\x1b[2J"
    status, out, _ = netbake("inspect", project.write("net.onnx", model.SerializeToString()))
    assert status == 0
    assert out.count(f"{long}\\x1b[2J") == 2
    assert "\x1b" not in out
