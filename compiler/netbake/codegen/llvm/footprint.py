"""The bytes of code and of stack that objects take.

llvmlite can ask LLVM for neither a file nor a section of stack sizes. So they are read from the assembly, and kept in
the object's .comment section. That generates the code twice, which is done only for firmware.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import llvmlite.binding as binding

from netbake.target import Target
from netbake.target.universal import slices_of

# Upper bounds for what the user's compiler builds, and so what cannot be measured here.
RUNTIME_BYTES = 320  # NAME_run and netbake_run, at any level of optimisation
HELPER_BYTES = 128  # memcpy, or arithmetic that the core lacks
# A function with a frame pointer may round its stack down, at most to the alignment of the arena.
_REALIGNMENT_BYTES = 64

_NOTE = "netbake stack bytes:"
_CONSTANTS = (b".rodata", b".srodata", b".lrodata", b".rdata", b"__const", b"__literal")
# A symbol that is branched to, or whose address is loaded for a long call. Registers are no symbols.
_REFERENCE = re.compile(
    r"^\s+(?:(?:bl?\w{0,2}(?:\.w)?|call|tail|\.long)\s+|movw\s.*:lower16:)(?!(?:r\d+|lr)$)([A-Za-z_]\w*)$", re.M
)
_HELPER = re.compile(r"__\w+|mem(cpy|move|set)")
# Kernels have notes of their own, and the runtime has its bound.
_COUNTED = re.compile(r"\w+_([0-9a-f]{10}|netbake_\w+)|netbake_(run|reset|seed|flush_subnormals)")


def measures_stack(target: Target) -> bool:
    is_elf = not re.search("apple|macho", target.triple)
    is_known = re.match("thumb|armv|riscv", target.architecture) is not None
    return target.kind == "llvm" and not target.machine.is_hosted and is_elf and is_known


def with_unwind_tables(text: str) -> str:
    """The assembly of this module says how each function moves the stack pointer."""
    return text.replace("attributes #0 = {", "attributes #0 = { uwtable")


def stack_note(assembly: str) -> str:
    """LLVM IR that records the most that any function takes. It is empty if one calls a function of unknown depth."""
    depths = [_depth(function) for function in re.findall(r",[%@]function\n(.*?)^\.Lfunc_end", assembly, re.S | re.M)]
    if None in depths:
        return ""
    return f'!llvm.ident = !{{!999}}\n!999 = !{{!"{_NOTE} {max(filter(None, depths), default=0)}"}}\n'


def _depth(function: str) -> int | None:
    callees = [name for name in _REFERENCE.findall(function) if not _COUNTED.fullmatch(name)]
    if not all(map(_HELPER.fullmatch, callees)) or ".cfi_def_cfa s0" in function:
        return None
    if ".fnstart" in function:  # Arm's own directives
        saved = re.findall(r"^\s+\.(v?)save\s+\{(.*)\}", function, re.M)
        frame = sum((8 if is_double else 4) * len(registers.split(",")) for is_double, registers in saved)
        frame += sum(map(int, re.findall(r"^\s+\.pad\s+#(\d+)", function, re.M)))
        frame += _REALIGNMENT_BYTES * (".setfp" in function)
    else:
        frame = max(map(int, re.findall(r"\.cfi_def_cfa_offset (\d+)", function)), default=0)
    return frame + HELPER_BYTES * bool(callees)


def stack_bytes(entry: Path, kernels: Sequence[Path]) -> int | None:
    """The most that a run takes."""
    notes = [re.search(rf"{_NOTE} (\d+)".encode(), path.read_bytes()) for path in (entry, *kernels)]
    depths = [int(note[1]) for note in notes if note]
    return RUNTIME_BYTES + depths[0] + max(depths[1:], default=0) if all(notes) else None


def code_bytes(path: Path, with_constants: bool = True) -> int:
    sections = (s for part in slices_of(path) for s in binding.ObjectFileRef.from_data(part.read()).sections())
    prefixes = _CONSTANTS if with_constants else ()
    return sum(
        section.size() for section in sections if section.is_text() or (section.name() or b"").startswith(prefixes)
    )
