"""An object that was emitted small and then grown is the one that LLVM would have emitted."""

import numpy as np
import pytest

from netbake import Target
from netbake.codegen.data import MARKER, Blob, Segment
from netbake.codegen.llvm.objects import blank_object, data_shell

WINDOWS = [f"llvm -mtriple={name}-pc-windows-msvc" for name in ("x86_64", "i686", "aarch64")]
APPLE = [f"llvm -mtriple={name}-apple-macosx11.0" for name in ("x86_64", "arm64")]
TARGETS = ["x86-64", "aarch64", "armhf", "riscv64", "s390x", "cortex-m4", "llvm -mtriple=wasm32-unknown-wasi"]


# Past a mebibyte, LLVM adds local labels for Windows on Arm, which only relocations in the same object would use.
@pytest.mark.parametrize("target", [*TARGETS, *WINDOWS, *APPLE])
@pytest.mark.parametrize(("size", "section"), [(5, None), (8191, None), (12_288, ".weights"), (1_000_003, None)])
def test_same_bytes(tmp_path, target, size, section):
    values = np.random.default_rng(0).integers(256, size=size, dtype="uint8")
    blob = Blob("params", (Segment(0, "uint8", size),), 64, section and "__TEXT," * (target in APPLE) + section)
    shell = data_shell(blob, Target(target), (), tmp_path / "scratch")
    shell.fill(tmp_path / "params.o", blob.segments, lambda: [values])
    whole = blank_object(blob, size, Target(target))
    start = whole.index(MARKER)
    whole = whole.replace(MARKER, bytes(len(MARKER)))
    expected = np.frombuffer(whole[:start] + values.tobytes() + whole[start + size :], "uint8")
    differing = np.flatnonzero(np.fromfile(tmp_path / "params.o", "uint8") != expected)
    if target in WINDOWS:  # the section's checksum is left out
        assert start + size < differing[0] and differing[-1] < differing[0] + 4
    else:
        assert not differing.size
