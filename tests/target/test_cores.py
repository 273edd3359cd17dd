"""A core is a row of the machine table."""

import re

import numpy as np
import pytest
from onnx import helper

import netbake
from netbake.run.model import compile_imported
from netbake.target import cores
from support.onnx_graphs import imported, make_model, noise, run_onnxruntime

INPUTS = {"x": noise(1, 4, 28, 28)}
NETWORK = make_model(
    [
        helper.make_node("Conv", ["x", "a"], ["wide"]),
        helper.make_node("Conv", ["wide", "b"], ["window"], pads=[1] * 4),
        helper.make_node("Conv", ["window", "c"], ["y"]),
    ],
    INPUTS,
    {"a": noise(128, 4, 1, 1), "b": noise(128, 128, 3, 3), "c": noise(512, 128, 1, 1)},
    ["y"],
)


def lowered(target):
    """The model, and the text of its loops."""
    texts = []
    with netbake.PassContext(dump=lambda name, ir: name == "legalize" and texts.append(str(ir))):
        return compile_imported(imported(NETWORK), target=target), "\n".join(texts)


def test_a_core_with_128_bit_vectors_and_no_cache_is_one_row(monkeypatch):
    monkeypatch.setitem(cores.CORES, "made-up", cores.Core(vector_bytes=16, registers=12, caches=None))
    model, loops = lowered("native -keys=made-up")
    [expected] = run_onnxruntime(NETWORK, INPUTS)
    np.testing.assert_allclose(model.run(INPUTS)["y"], expected, rtol=0, atol=1e-5 * np.abs(expected).max())
    assert set(re.findall(r"output_total\[\d+ :\+ (\d+)\] = fma", loops)) == {"4"}
    assert max(map(int, re.findall(r"output_total\[(\d+) :\+ 4\] = fma", loops))) < 4 * 12
    assert "prefetch" not in loops


def test_the_same_core_with_caches_uses_them(monkeypatch):
    monkeypatch.setitem(cores.CORES, "made-up", cores.Core(vector_bytes=16, registers=12))
    assert "prefetch" in lowered("native -keys=made-up")[1]


@pytest.mark.parametrize("core", cores.CORES.values(), ids=cores.CORES)
def test_the_alignment_of_the_arena_suits_every_row(core):
    assert cores.ALIGNMENT % core.vector_bytes == 0
    assert core.caches is None or cores.ALIGNMENT % core.caches.line_bytes == 0
