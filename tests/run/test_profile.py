"""profile=True, from Python."""

import json

import numpy as np
import pytest

import netbake
from netbake import NetbakeError
from support.needs import ROOT

DIGITS = ROOT / "models" / "digits" / "digits.yaml"
INPUTS = {"image": np.ones((1, 1, 8, 8), "float32")}


@pytest.mark.parametrize("target", ["native", "c -keys=cpu"])
def test_each_call_is_timed_by_its_layers(tmp_path, target):
    model = netbake.compile(DIGITS, target=target, profile=True)
    model.run(INPUTS)
    model.profile.reset()
    for _ in range(3):
        model.run(INPUTS)
    timings = model.profile.timings()
    assert [list(timing.layers) for timing in timings] == [kernel["layers"] for kernel in model.report["kernels"]]
    assert {"conv1", "conv2", "head", "scores"} <= {layer for timing in timings for layer in timing.layers}
    assert all(t.runs == 3 and t.least_ns <= t.latest_ns <= t.total_ns - 2 * t.least_ns for t in timings)

    rows = model.profile.table().splitlines()[2:-1]
    assert [row.partition("%  ")[2] for row in rows] == [", ".join(timing.layers) for timing in timings]
    assert [float(row.split()[1]) for row in rows] == pytest.approx([t.total_ns / 3000 for t in timings], abs=0.006)
    model.profile.write_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())[1:]
    assert [round(1000 * event["dur"]) for event in events] == [timing.latest_ns for timing in timings]
    with pytest.raises(NetbakeError, match="cannot write"):
        model.profile.write_trace(tmp_path)


def test_mistakes():
    with pytest.raises(NetbakeError, match="profile=True"):
        netbake.compile(DIGITS).profile.table()
    with pytest.raises(NetbakeError, match="True or False"):
        netbake.compile(DIGITS, profile="yes")
