"""An object that was emitted small and then grown is the one that LLVM would have emitted."""

import numpy as np
import pytest

from netbake import Target
from netbake.codegen.data import Blob, Segment
from netbake.codegen.llvm.objects import blank_object, data_shell

TARGETS = ["x86-64", "aarch64", "armhf", "riscv64", "s390x", "cortex-m4", "llvm -mtriple=x86_64-pc-windows-msvc"]


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("size", "section"), [(8191, None), (8192, ".weights"), (100_003, None)])
def test_same_bytes(tmp_path, target, size, section):
    values = np.random.default_rng(0).integers(256, size=size, dtype="uint8")
    blob = Blob("params", (Segment(0, "uint8", size),), 64, section)
    data_shell(blob, Target(target), (), tmp_path / "scratch").fill(
        tmp_path / "params.o", blob.segments, lambda: [values]
    )
    whole = blank_object(blob, size, Target(target))
    start = whole.index(b"\x01netbake params")
    assert (tmp_path / "params.o").read_bytes() == whole[:start] + values.tobytes() + whole[start + size :]
