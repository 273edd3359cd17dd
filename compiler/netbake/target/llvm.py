"""What LLVM knows about a target."""

from __future__ import annotations

import functools
import re
from typing import Any

import llvmlite.binding as binding

from netbake.errors import NetbakeError, suggest
from netbake.target.cflags import effect_of
from netbake.target.cores import CORES
from netbake.target.machine import PRESETS, X86_LEVELS, Machine, parse
from netbake.target.validate import check_machine

binding.initialize_all_targets()
binding.initialize_all_asmprinters()

# llvmlite cannot list a named CPU's features, so we look at the instructions that these are given.
_PROBE = """
define void @floats(ptr %p) "min-legal-vector-width"="512" {
  %x = load <16 x float>, ptr %p
  %y = call <16 x float> @llvm.fmuladd.v16f32(<16 x float> %x, <16 x float> %x, <16 x float> %x)
  store <16 x float> %y, ptr %p
  ret void
}
define void @halves(ptr %p) {
  %x = load <4 x half>, ptr %p
  %y = fpext <4 x half> %x to <4 x float>
  store <4 x float> %y, ptr %p
  ret void
}
define float @whole(float %x) {
  %y = call float @llvm.rint.f32(float %x)
  ret float %y
}
define i32 @shorts(i16 %a, i16 %b, i32 %c) {
  %x = sext i16 %a to i32
  %y = sext i16 %b to i32
  %product = mul i32 %x, %y
  %sum = add i32 %product, %c
  ret i32 %sum
}
"""
_BYTES_PROBE = """
define i32 @bytesN(ptr %p, ptr %q) "min-legal-vector-width"="512" "prefer-vector-width"="512" {
  %a = load <N x i8>, ptr %p
  %b = load <N x i8>, ptr %q
  %x = zext <N x i8> %a to <N x i32>
  %y = sext <N x i8> %b to <N x i32>
  %products = mul <N x i32> %x, %y
  %dot = call i32 @llvm.vector.reduce.add(<N x i32> %products)
  %total = call i32 @llvm.vector.reduce.add(<N x i32> %y)
  %both = xor i32 %dot, %total
  ret i32 %both
}
"""
_PAIRS_PROBE = """
define void @pairs(ptr %p, ptr %q) "min-legal-vector-width"="512" "prefer-vector-width"="512" {
  %a = load <16 x i32>, ptr %p
  %b = load <16 x i32>, ptr %q
  %x = lshr <16 x i32> %a, splat (i32 24)
  %y = lshr <16 x i32> %b, splat (i32 24)
  %products = mul <16 x i32> %x, %y
  store <16 x i32> %products, ptr %p
  ret void
}
"""
_ARCHITECTURES = ("aarch64", "armv7a", "i686", "riscv32", "riscv64", "s390x", "thumbv7em", "wasm32", "x86_64")
_FAMILIES = {"x86": r"x86_64|i\d86", "arm64": r"aarch64|arm64", "arm": r"(arm|thumb)(?!64)", "riscv": r"riscv"}


@functools.cache
def resolve(asked: Machine) -> Machine:
    """Fills in what is left to this machine, and refuses what LLVM would ignore or abort on."""
    triple, cpu, features, abi, _ = machine = _completed(asked)
    if not has_back_end(triple):
        hint = suggest(triple.partition("-")[0], _ARCHITECTURES) + ' The kind "c" serves any machine with a C compiler.'
        raise NetbakeError(f'LLVM has no back end for "{triple}"', hint=hint.strip())
    effect_of(machine.cflags, machine.architecture)
    # The presets are known to work, which spares most builds the trial.
    if Machine(triple.replace("-pc-", "-unknown-"), cpu, features, abi) not in _presets():
        check_machine(machine, probe_text(machine))
    return machine


def has_back_end(triple: str) -> bool:
    try:
        binding.Target.from_triple(triple)
    except RuntimeError:
        return False
    return True


def _completed(asked: Machine) -> Machine:
    triple, cpu, features, abi, cflags = asked
    host = binding.get_process_triple()
    if cpu == "native":
        if triple and triple.partition("-")[0] != host.partition("-")[0]:
            raise NetbakeError(f'-mcpu=native is this machine\'s CPU, which does not run "{triple}"')
        cpu = binding.get_host_cpu_name()
        features = (*sorted(filter(None, binding.get_host_cpu_features().flatten().split(","))), *features)
    if not triple:
        triple = "x86_64-unknown-linux-gnu" if cpu in X86_LEVELS and not host.startswith("x86_64") else host
    last_mentions = tuple(dict.fromkeys(reversed(features)))[::-1]
    return Machine(triple, cpu or ("x86-64" if triple.startswith("x86_64") else ""), last_mentions, abi, cflags)


@functools.cache
def _presets() -> set[Machine]:
    return {_completed(parse(preset).machine) for preset in PRESETS}


@functools.cache
def target_machine(machine: Machine) -> Any:
    return binding.Target.from_triple(machine.triple).create_target_machine(
        cpu=machine.cpu,
        features=",".join(machine.all_features),
        opt=2,
        reloc="pic" if machine.is_hosted else "static",
        codemodel=machine.effect.code_model or "small",
        abiname=machine.abi,
    )


@functools.cache
def pointer_bits(machine: Machine) -> int:
    size = re.search(r"(?:^|-)p0?:(\d+)", str(target_machine(machine).target_data))
    return int(size[1]) if size else 64


def converts_float16(machine: Machine) -> bool:
    """Whether it has vector instructions for that. Otherwise LLVM would call a library that programs may lack."""
    return re.search(r"vcvtph2ps|fcvtl", _probed(machine)) is not None


def rounds_floats(machine: Machine) -> bool:
    """The x87 counts too, since its excess precision rules out any other way."""
    keys = implied_keys(machine)
    return "rintf" not in _probed(machine) or ("x86" in keys and "sse" not in keys)


@functools.cache
def dot_lanes(machine: Machine) -> dict[str, int]:
    """The instructions for integer products that it has, each with the most int32 lanes that it gives."""
    lanes = {"x": 4, "y": 8, "z": 16}
    found = sorted(
        (lanes[kind], name) for name, kind in re.findall(r"(vpdpbusd|pmaddwd)\s.*%([xyz])mm", _probed(machine))
    )
    keys = {*implied_keys(machine)}
    needs = {("sdot", 4): {"sdot", "arm64"}, ("smlad", 1): {"dsp"}, ("vmlava", 1): {"helium"}}
    needs |= {("i32x4.dot_i16x8_s", 4): {"simd128"}, ("vsdot", 4): {"neon32-sdot"}, ("vmlal", 4): {"neon32"}}
    others = dict(instruction for instruction, needed in needs.items() if needed <= keys)
    return {name: count for count, name in found} | others


def implied_keys(machine: Machine) -> tuple[str, ...]:
    evidence = f"{','.join(machine.all_features)}\n{_probed(machine)}"
    cores = [key for key, core in CORES.items() if core.evidence and re.search(core.evidence, evidence)]
    return (*cores, *(key for key, pattern in _FAMILIES.items() if re.match(pattern, machine.architecture)))


def probe_text(machine: Machine) -> str:
    is_x86 = re.match(_FAMILIES["x86"], machine.architecture)
    text = _PROBE + "".join(_BYTES_PROBE.replace("N", str(length)) for length in ((16, 64) if is_x86 else (16,)))
    return text + _PAIRS_PROBE if is_x86 else text


@functools.cache
def _probed(machine: Machine) -> str:
    return str(target_machine(machine).emit_assembly(binding.parse_assembly(probe_text(machine))))
