"""Turns LLVM IR into object files."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import llvmlite.binding as binding

from netbake.codegen.abi import ALIGNMENT
from netbake.codegen.backend import ByteOrder, Command
from netbake.codegen.entry import params_symbol
from netbake.codegen.llvm.text import ModuleText, quoted
from netbake.graph.plan import Plan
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


def write_object(path: Path, source: Path, target: Target, cc: Command) -> None:
    path.write_bytes(compile_object(source.read_text(encoding="utf-8"), target))


def byte_order(target: Target, cc: Command) -> ByteOrder:
    return ">" if str(llvm.machine(target).target_data).startswith("E") else "<"


def write_params_object(path: Path, plan: Plan, values: Iterable[Array], cc: Command) -> None:
    """LLVM is slow with large constants, so it emits only zeros behind a marker, and we write over them."""
    symbol, size, target = params_symbol(plan.name), plan.params_bytes, plan.base_target
    zeros = max(size - len(_MARKER), 0)
    parts = f"[{len(_MARKER)} x i8]", f"[{zeros} x i8]"
    text = ModuleText(target)
    text.definitions.append(
        f"@{symbol} = hidden constant <{{{parts[0]}, {parts[1]}}}> "
        f"<{{{parts[0]} c{quoted(_MARKER)}, {parts[1]} zeroinitializer}}>, align {ALIGNMENT}"
    )
    machine = llvm.machine(target)
    order = byte_order(target, cc)
    with path.open("wb") as file:
        blank = machine.emit_object(binding.parse_assembly(str(text)))
        start = blank.index(_MARKER)
        file.write(blank)
        del blank
        file.seek(start)
        file.write(bytes(len(_MARKER)))
        for param, tensor in zip(plan.params, values, strict=True):
            file.seek(start + param.offset)
            file.write(tensor.view(f"u{tensor.itemsize}").astype(f"{order}u{tensor.itemsize}", copy=False).data)
