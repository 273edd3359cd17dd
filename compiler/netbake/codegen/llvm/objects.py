"""Turns LLVM IR into object files."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import llvmlite.binding as binding

from netbake.codegen.data import MARKER, Blob, ByteOrder, Shell
from netbake.codegen.llvm import footprint
from netbake.codegen.llvm.function import needs_all_passes
from netbake.codegen.llvm.growing import grown_shell
from netbake.codegen.llvm.text import ModuleText, quoted
from netbake.target import Target, llvm


def optimized_module(text: str, target: Target) -> Any:
    module, machine = binding.parse_assembly(text), llvm.target_machine(target.machine)
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
    builder = binding.create_pass_builder(machine, options)
    if needs_all_passes(target):
        passes = builder.getModulePassManager()
    else:
        # Lowering has unrolled and vectorised, and `FunctionText` has shared and hoisted. So these give the speed of
        # level 1 in a sixth of its time.
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
    passes.run(module, builder)
    return module


def write_object(path: Path, source: Path, target: Target, cc: Sequence[str]) -> None:
    text = source.read_text(encoding="utf-8")
    if footprint.measures_stack(target):
        described = optimized_module(footprint.with_unwind_tables(text), target)
        text += footprint.stack_note(llvm.target_machine(target.machine).emit_assembly(described))
    path.write_bytes(_emit(optimized_module(text, target), target))


def byte_order(target: Target, cc: Sequence[str]) -> ByteOrder:
    return ">" if str(llvm.target_machine(target.machine).target_data).startswith("E") else "<"


def data_shell(blob: Blob, target: Target, cc: Sequence[str], scratch: Path) -> Shell:
    object_format, order = target.machine.object_format, byte_order(target, cc)
    return grown_shell(lambda size: blank_object(blob, size, target), blob.size, object_format, order)


def blank_object(blob: Blob, size: int, target: Target) -> bytes:
    marker, zeros = f"[{len(MARKER)} x i8]", f"[{max(size - len(MARKER), 0)} x i8]"
    section = f", section {quoted(blob.section)}" if blob.section else ""
    text = ModuleText(target)
    text.definitions.append(
        f"@{blob.symbol} = hidden constant <{{{marker}, {zeros}}}> "
        f"<{{{marker} c{quoted(MARKER)}, {zeros} zeroinitializer}}>{section}, align {blob.alignment}"
    )
    return _emit(binding.parse_assembly(str(text)), target)


def _emit(module: Any, target: Target) -> bytes:
    data: bytes = llvm.target_machine(target.machine).emit_object(module)
    # Bare-metal GCC writes no such note, and its linker warns of an executable stack if only some objects have one.
    return data if target.machine.is_hosted else data.replace(b".note.GNU-stack\0", b".none.GNU-stack\0")
