"""The benchmark against onnxruntime-web."""

import subprocess
import sys

import pytest

from support import needs


@pytest.mark.thorough
def test_both_contenders_compute_the_network():
    needs.program("clang"), needs.program("node"), needs.program("npm")
    command = [sys.executable, "-m", "benchmarks.web", "mnist", "--rounds=1"]
    done = subprocess.run(command, cwd=needs.ROOT, capture_output=True, text=True)
    if done.stderr.startswith("npm install"):
        needs.missing("needs the network, to install onnxruntime-web")
    assert done.returncode == 0, done.stderr
    [row] = [line.split("|") for line in done.stdout.splitlines() if line.startswith("| mnist ")]
    assert 0 < float(row[6]) < 1e-5  # the two add up in different orders
