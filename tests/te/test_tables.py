"""A constant table costs its size once, however many lanes and unrolled copies read it."""

import numpy as np
import pytest

from netbake import te
from netbake.codegen.c.text import FileText
from netbake.codegen.llvm.text import ModuleText
from netbake.te import index
from support.onnx_graphs import assert_same, noise, one_node, run_compiled, run_onnxruntime


def test_a_long_table_has_a_short_text_of_its_own():
    i, table = index.counter("i", 70_000), np.arange(70_000) ** 2
    texts = {str(te.lookup(table + (table == marked), i)) for marked in (4, 9)}
    assert len(texts) == 2 and max(map(len, texts)) < 40
    assert str(te.lookup([3, 1, 2], i % 3)) == "[3, 1, 2][i % 3]"


@pytest.mark.parametrize(("target", "text"), [("native", ModuleText), ("c -keys=cpu", FileText)])
def test_each_entry_is_emitted_once(target, text, tmp_path, monkeypatch):
    monkeypatch.setenv("NETBAKE_CACHE", str(tmp_path))
    model, inputs = one_node("Resize", noise(1, 1, 4000), None, None, [1, 1, 12_000], mode="linear")
    calls, number = [], text.number
    monkeypatch.setattr(text, "number", lambda *args, **options: calls.append(args) or number(*args, **options))
    assert_same(run_compiled(model, inputs, target=target), run_onnxruntime(model, inputs))
    entries = 2 * 2 * 12_000  # the place and the weight of two taps
    assert entries <= len(calls) < 1.1 * entries
