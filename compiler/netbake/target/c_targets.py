"""Gives the target "c" the vectors of the machine that the C compiler builds for."""

from __future__ import annotations

import json
from collections.abc import Sequence

from netbake.target.cores import CORES
from netbake.target.machine import Machine
from netbake.target.target import Target
from netbake.target.toolchain import Toolchain

# Each key, with the macros that prove it. No key is VNNI's, which the C back end does not use. GCC would take apart
# the float vectors of 32-bit Arm, whose rounding is not C's.
_KEYS = {
    "avx512": ("__AVX512F__", "__AVX512BW__", "__AVX512DQ__", "__AVX512VL__"),
    "avx2": ("__AVX2__", "__FMA__"),
    "avx": ("__AVX__",),
    "sse": ("__SSE2__",),
    "sdot": ("__aarch64__", "__ARM_FEATURE_DOTPROD"),
    "neon": ("__aarch64__", "__ARM_NEON"),
    "simd128": ("__wasm_simd128__",),
}
# Unlike -march, these keep the user's tuning, and whatever else that flag chose.
_LEVEL_FLAGS = {
    "x86-64-v2": ("-msse4.2",),
    "x86-64-v3": ("-mavx2", "-mfma"),
    "x86-64-v4": ("-mfma", "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"),
}


def names_no_machine(target: Target) -> bool:
    return target.kind == "c" and not (
        target.cpu or target.features or CORES.keys() & {*target.own_keys, target.device}
    )


def c_targets(target: Target, compiler: Toolchain, machines: Sequence[Machine]) -> list[Target]:
    """`machines` are those that the compiler builds for. Several are levels of x86-64, which a run picks among."""
    if not _has_vector_types(compiler):
        return [target]
    options = json.loads(target.as_json())
    if len(machines) > 1 and len(compiler.slices) == 1:
        return [Target({**options, "mtriple": level.triple, "mcpu": level.cpu}) for level in machines]
    keys = [key for key, macros in _KEYS.items() if all(macro in compiler.macros for macro in macros)]
    return [Target({**options, "keys": [*target.own_keys, *keys]})]


def level_flags(target: Target, compiler: Toolchain) -> Sequence[str]:
    """What the compiler needs besides the user's flags, if the target is a level of x86-64."""
    flags = _LEVEL_FLAGS.get(target.cpu, ())
    return flags if flags and "__x86_64__" in compiler.macros and _has_vector_types(compiler) else ()


def _has_vector_types(compiler: Toolchain) -> bool:
    """As codegen/c/vectors.py will find when it is compiled."""
    return "__clang__" in compiler.macros or int(compiler.macros.get("__GNUC__", 0)) >= 10
