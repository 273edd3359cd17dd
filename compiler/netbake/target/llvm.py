"""What LLVM knows about a target."""

from __future__ import annotations

import functools
import re
from typing import Any

import llvmlite.binding as binding

from netbake.errors import NetbakeError, suggest
from netbake.target.machine import PRESETS, X86_LEVELS, Machine, parse
from netbake.target.validate import check_machine

binding.initialize_all_targets()
binding.initialize_all_asmprinters()

# llvmlite cannot list a named CPU's features, so we look at the registers that a multiply-add is given.
_PROBE = """
define void @probe(ptr %p) "min-legal-vector-width"="512" {
  %x = load <16 x float>, ptr %p
  %y = call <16 x float> @llvm.fmuladd.v16f32(<16 x float> %x, <16 x float> %x, <16 x float> %x)
  store <16 x float> %y, ptr %p
  ret void
}
"""
_FLOAT16_PROBE = """
define void @probe(ptr %p) {
  %x = load <4 x half>, ptr %p
  %y = fpext <4 x half> %x to <4 x float>
  store <4 x float> %y, ptr %p
  ret void
}
"""
_EVIDENCE = {
    "avx512": r"%zmm",
    "avx2": r"vfmadd\w+ps\s.*%[yz]mm",
    "avx": r"%[yz]mm",
    "sse": r"mulps|vfmadd\w+ps",
    "neon": r"fmla\S*\s+v\d+|fmla\.4s",
}
_ARCHITECTURES = ("aarch64", "armv7a", "i686", "riscv32", "riscv64", "s390x", "thumbv7em", "wasm32", "x86_64")
_FAMILIES = {"x86": r"x86_64|i\d86", "arm64": r"aarch64|arm64", "arm": r"(arm|thumb)(?!64)", "riscv": r"riscv"}


@functools.cache
def resolve(asked: Machine) -> Machine:
    """Fills in what is left to this machine, and refuses what LLVM would ignore or abort on."""
    triple, cpu, features, abi = machine = _completed(asked)
    if not has_back_end(triple):
        hint = suggest(triple.partition("-")[0], _ARCHITECTURES) + ' The kind "c" serves any machine with a C compiler.'
        raise NetbakeError(f'LLVM has no back end for "{triple}"', hint=hint.strip())
    # The presets are known to work, which spares most builds the trial.
    if Machine(triple.replace("-pc-", "-unknown-"), cpu, features, abi) not in _presets():
        check_machine(machine)
    return machine


def has_back_end(triple: str) -> bool:
    try:
        binding.Target.from_triple(triple)
    except RuntimeError:
        return False
    return True


def _completed(asked: Machine) -> Machine:
    triple, cpu, features, abi = asked
    host = binding.get_process_triple()
    if cpu == "native":
        if triple and triple.partition("-")[0] != host.partition("-")[0]:
            raise NetbakeError(f'-mcpu=native is this machine\'s CPU, which does not run "{triple}"')
        cpu = binding.get_host_cpu_name()
        features = (*sorted(filter(None, binding.get_host_cpu_features().flatten().split(","))), *features)
    if not triple:
        triple = "x86_64-unknown-linux-gnu" if cpu in X86_LEVELS and not host.startswith("x86_64") else host
    last_mentions = tuple(dict.fromkeys(reversed(features)))[::-1]
    return Machine(triple, cpu or ("x86-64" if triple.startswith("x86_64") else ""), last_mentions, abi)


@functools.cache
def _presets() -> set[Machine]:
    return {_completed(parse(preset)[1]) for preset in PRESETS}


@functools.cache
def target_machine(machine: Machine) -> Any:
    return binding.Target.from_triple(machine.triple).create_target_machine(
        cpu=machine.cpu,
        features=",".join(machine.features),
        opt=2,
        reloc="pic" if machine.is_hosted and not machine.architecture.startswith("wasm") else "static",
        codemodel="small",
        abiname=machine.abi,
    )


@functools.cache
def pointer_bits(machine: Machine) -> int:
    size = re.search(r"(?:^|-)p0?:(\d+)", str(target_machine(machine).target_data))
    return int(size[1]) if size else 64


@functools.cache
def converts_float16(machine: Machine) -> bool:
    """Whether it has vector instructions for that. Otherwise LLVM would call a library that programs may lack."""
    assembly = target_machine(machine).emit_assembly(binding.parse_assembly(_FLOAT16_PROBE))
    return re.search(r"vcvtph2ps|fcvtl", assembly) is not None


@functools.cache
def implied_keys(machine: Machine) -> tuple[str, ...]:
    assembly = target_machine(machine).emit_assembly(binding.parse_assembly(_PROBE))
    units = [key for key, pattern in _EVIDENCE.items() if re.search(pattern, assembly)]
    return (*units, *(key for key, pattern in _FAMILIES.items() if re.match(pattern, machine.architecture)))
