"""Turns LLVM IR into object files."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import llvmlite.binding as binding

from netbake.codegen.abi import ALIGNMENT
from netbake.codegen.llvm.text import ModuleText, quoted
from netbake.target import Target, llvm
from netbake.te.dtypes import Array

_MARKER = b"\x01netbake params\x02"


def compile_object(text: str, target: Target) -> bytes:
    module, machine = binding.parse_assembly(text), llvm.machine(target)
    module.verify()
    # Lowering has unrolled and vectorised already: level 1 gives the speed of level 3 in half the time.
    options = binding.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
    builder = binding.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return bytes(machine.emit_object(module))


def write_params_object(
    path: Path, symbol: str, size: int, tensors: Iterable[tuple[int, Array]], target: Target
) -> None:
    """Writes an object whose read-only `symbol` has `size` bytes, with each tensor at its offset.

    LLVM is slow with large constants, so it emits only zeros behind a marker, and we write over them.
    """
    zeros = max(size - len(_MARKER), 0)
    parts = f"[{len(_MARKER)} x i8]", f"[{zeros} x i8]"
    text = ModuleText(target)
    text.definitions.append(
        f"@{symbol} = hidden constant <{{{parts[0]}, {parts[1]}}}> "
        f"<{{{parts[0]} c{quoted(_MARKER)}, {parts[1]} zeroinitializer}}>, align {ALIGNMENT}"
    )
    machine = llvm.machine(target)
    order = ">" if str(machine.target_data).startswith("E") else "<"
    with path.open("wb") as file:
        blank = machine.emit_object(binding.parse_assembly(str(text)))
        start = blank.index(_MARKER)
        file.write(blank)
        del blank
        file.seek(start)
        file.write(bytes(len(_MARKER)))
        for offset, values in tensors:
            file.seek(start + offset)
            file.write(values.view(f"u{values.itemsize}").astype(f"{order}u{values.itemsize}", copy=False).data)
