"""Every family of operators at real sizes, against ONNX Runtime: small tests cannot see a fault past element 8,192."""

import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

from support import needs
from support.onnx_graphs import run_compiled, run_evaluator, run_onnxruntime

with mock.patch.object(sys, "path", [str(needs.ROOT), *sys.path]):
    from benchmarks.families import FAMILIES, SIZES

QUICK = {
    "reduce_columns",
    "top_k_300",
    "cum_sum",
    "conv_1d",
    "pad",
    "trilu",
    "max_pool",
    "gather_elements",
    "scatter_constant",
}


def cases():
    for name in FAMILIES:
        for size in SIZES:
            yield pytest.param(name, size, marks=[] if name in QUICK and size == SIZES[0] else [pytest.mark.thorough])


@pytest.mark.parametrize(("name", "size"), list(cases()))
def test_a_family_at_a_real_size(name, size):
    model, inputs, _ = FAMILIES[name](size)
    expected = run_onnxruntime(model, inputs)
    # The evaluator folds constants and answers ModelTest. It takes a step of a recurrent layer in about a millisecond.
    is_evaluated = size == SIZES[0] and name not in ("lstm", "gru")
    for run in [run_compiled, run_evaluator][: 1 + is_evaluated]:
        for actual, wanted in zip(run(model, inputs), expected, strict=True):
            assert (actual.shape, actual.dtype) == (wanted.shape, wanted.dtype)
            allowed = 1e-4 * np.abs(wanted).max() if wanted.dtype.kind == "f" else 0
            assert np.abs(actual.astype("float64") - wanted).max() <= allowed


@pytest.mark.parametrize(
    ("large", "found"),
    [
        ((10, 30, 20, 12, 2), []),
        ((10, 32, 100, 32, 1), ["run time outgrows the work"]),
        ((10, 10, 10, 10, 11), ["build time outgrows the work"]),
        ((10, 10, 4, 10, 1), ["over twice ONNX Runtime's time"]),
    ],
)
def test_the_benchmark_names_each_fault(large, found, monkeypatch):
    monkeypatch.syspath_prepend(needs.ROOT)
    from benchmarks.operators import Figures, faults

    assert list(faults(Figures(1, 1, 1, 1, 1), Figures(*large))) == found


@pytest.mark.thorough
def test_the_benchmark_prints_a_row_for_each_chosen_family():
    command = [sys.executable, "-m", "benchmarks.operators", "--rounds", "1", "ata?"]
    rows = subprocess.run(command, cwd=needs.ROOT, capture_output=True, text=True, check=False).stdout.splitlines()
    assert rows[-2].startswith("|---") and rows[-1].startswith("| atan | ") and "| 10.0, " in rows[-1]
