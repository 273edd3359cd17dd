"""The benchmark of int8 models."""

import subprocess
import sys

import pytest

from support import needs


@pytest.fixture
def int8(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(needs.ROOT)
    from benchmarks import int8

    monkeypatch.setattr("benchmarks.suite.WORK", tmp_path)
    return int8


def test_a_missing_converter_is_named(int8, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("benchmarks.conversions.CONVERTER", converter := tmp_path / "convert.py")
    with pytest.raises(SystemExit, match="no model is available"):
        int8.main(["mobilenet_v2"])
    message = f"Skipping mobilenet_v2: it is converted by {converter}, which is missing\n"
    assert capsys.readouterr().err == message


def test_the_speed_up_is_against_the_fastest_peer_that_ran(int8, capsys):
    times = [{"netbake": 1, "ONNX Runtime": 9, "OpenVINO": 8}, {"netbake": 2, "OpenVINO": 3, "XNNPACK": 1}]
    int8.summarize([int8.Result("net", seconds, dict.fromkeys(seconds, 0)) for seconds in times], "netbake", int8.PEERS)
    out = capsys.readouterr().out
    assert " 8.00 |" in out and " 0.50 |" in out and "2 of the 4 models: 2.00" in out


@pytest.mark.thorough
def test_every_contender_computes_the_network():
    needs.shared("convert.py")
    command = [sys.executable, "-m", "benchmarks.int8", "mobilenet_v2", "--rounds=1", "--no-avx2"]
    out = subprocess.run(command, cwd=needs.ROOT, capture_output=True, text=True, check=True).stdout
    rows = [line for line in out.splitlines() if line.startswith("| mobilenet_v2 ")]
    errors, from_tflite = ([float(word[:-1]) for word in row.split() if word.endswith("%")] for row in rows)
    assert len(errors) == 4 and errors[0] < 5 and max(errors) < 25  # without VNNI, two of the peers saturate
    assert from_tflite[0] < 5
