"""The machine table: a row for each kind of core, which is all that schedules and lowering know about a machine."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

# Of the arena, the scratch and a file of parameters: no row has a wider vector or a longer cache line.
ALIGNMENT = 64
ANY_BYTE, NIBBLE = "int8 or uint8", "uint8 below 16"


def aligned(size: int, alignment: int = ALIGNMENT) -> int:
    """Rounds bytes up, so that no vector straddles two cache lines and no two threads share one."""
    return -(-size // alignment) * alignment


class Caches(NamedTuple):
    """Sizes are the smallest among current cores of the kind: overrunning a cache costs more than leaving some idle."""

    level1_bytes: int = 32 << 10
    level2_bytes: int = 512 << 10
    level3_bytes: int = 2 << 20  # one core's share
    line_bytes: int = 64
    # The bytes that one core draws in a cycle, fitted to where Winograd's larger weights stop paying on Zen 3 and 5.
    level2_rate: float = 16  # half of the bus's width, as Strassen's transforms get on Zen 3
    level3_rate: float = 8
    memory_rate: float = 4


USUAL_CACHES = Caches()


class Dot(NamedTuple):
    """An instruction that adds `group` products of two integers to an int32, without saturating."""

    instruction: str
    operands: tuple[str, str]
    group: int
    is_fused: bool = True  # or else another instruction adds its products to the total
    sums_to_scalar: bool = False  # it gives one lane of a vector's totals, in an integer register

    def takes(self, types: Sequence[str]) -> bool:
        """Whether it multiplies these, in either order, as they are or widened."""
        if self.operands == (ANY_BYTE, ANY_BYTE):
            return "int16" not in types
        return self.operands == ("int16", "int16") or sorted(self.operands) == sorted(types)


@dataclass(frozen=True)
class Core:
    """A target has the row's key if `evidence` matches, or if -keys lists it.

    The evidence is a line of the target's features, and then what LLVM makes of the probe in llvm.py.
    With no vector unit, a register holds one float. Rates and latencies are those of the vendors' optimisation guides.
    """

    vector_bytes: int
    registers: int
    caches: Caches | None = USUAL_CACHES
    has_fma: bool = True
    has_masks: bool = False  # for loading and storing part of a vector
    loads_first: bool = False  # its compiler moves all the loads of a loop's body ahead of the arithmetic
    per_cycle: int = 2  # multiply-adds, and also loads
    latency: int = 4  # of a multiply-add
    division_cost: int = 6  # in multiply-adds
    dots: tuple[Dot, ...] = ()  # the best first
    integer_registers: int = 14  # for a core with no vectors: all but the stack pointer and the like
    integer_steps: int = 1  # of an integer sum, in one pass of its loop
    evidence: str | None = None

    @property
    def loads_lines(self) -> bool:
        """Whether a vector is a whole cache line."""
        return self.caches is not None and self.vector_bytes == self.caches.line_bytes

    @property
    def alignment(self) -> int:
        """Of tensors in the arena. With no cache, that of the widest element is enough."""
        return 8 if self.caches is None else ALIGNMENT

    @property
    def best_dot(self) -> Dot | None:
        return next(iter(self.dots), None)

    @property
    def nibble_dot(self) -> Dot | None:
        """An instruction for them that it lacks for bytes."""
        return next((dot for dot in self.dots if NIBBLE in dot.operands), None)

    def dot_for(self, types: Sequence[str]) -> Dot | None:
        return next((dot for dot in self.dots if dot.takes(types)), None)

    def lanes(self, element_bytes: int) -> int:
        return max(self.vector_bytes // element_bytes, 1)


_VPDPBUSD, _PMADDWD = Dot("vpdpbusd", ("uint8", "int8"), 4), Dot("pmaddwd", ("int16", "int16"), 2, is_fused=False)
_SDOT, _WASM_DOT = Dot("sdot", ("int8", "int8"), 4), Dot("i32x4.dot_i16x8_s", ("int16", "int16"), 2, is_fused=False)
_PMADDUBSW = Dot("pmaddubsw", (NIBBLE, "int8"), 4, is_fused=False)  # with whole bytes it would saturate
_SMLAL = Dot("smlal", ("int16", "int16"), 1)
_VMLAVA = Dot("vmlava.s8", ("int8", "int8"), 16, sums_to_scalar=True)
_SMLAD = Dot("smlad", (ANY_BYTE, ANY_BYTE), 4)  # twice, on the even and the odd bytes of a word

_WIDE_CACHES = Caches(level2_bytes=1 << 20, level3_bytes=4 << 20, level2_rate=32)
_AVX512 = Core(64, 32, _WIDE_CACHES, has_masks=True, dots=(_PMADDWD, _PMADDUBSW))
# In benchmarks/microcontrollers.py, two steps take 2% to 13% fewer instructions on Cortex-M4. With four, most spill.
_CORTEX_M = Core(4, 32, None, per_cycle=1, latency=3, division_cost=14, integer_steps=2)
# With tiles for all 16 registers, LLVM spills. It divides lane by lane.
_NEON32 = Core(16, 15, per_cycle=1, division_cost=28, dots=(_SMLAL,))
_M_PROFILE = r"\.eabi_attribute\s+7, 77(?s:.*)"
_NEON32_UNIT = rf"\A(?!(?s:.*){_M_PROFILE})(?s:.*)v(mla|fma|mul)\.f32\s+q"

# The most specific first. A target runs on the row of its first key that has one.
CORES = {
    "avx512vnni": replace(_AVX512, dots=(_VPDPBUSD, _PMADDWD), evidence=r"vpdpbusd\s.*%zmm"),
    "avx512": replace(_AVX512, evidence=r"%zmm"),
    "avxvnni": Core(32, 16, dots=(_VPDPBUSD, _PMADDWD), evidence=r"\{vex\}\s+vpdpbusd"),
    # Two steps gain 1% to 3% on Zen 3. With four, LLVM spills.
    "avx2": Core(32, 16, dots=(_PMADDWD, _PMADDUBSW), integer_steps=2, evidence=r"vfmadd\w+ps\s.*%[yz]mm"),
    "avx": Core(32, 16, has_fma=False, dots=(_PMADDWD,), evidence=r"%[yz]mm"),
    "sse": Core(16, 16, has_fma=False, dots=(_PMADDWD,), evidence=r"mulps|vfmadd\w+ps"),
    "sdot": Core(16, 32, dots=(_SDOT,), evidence=r"\ssdot\b"),
    "neon": Core(16, 32, dots=(_SMLAL,), evidence=r"fmla\S*\s+v\d+|fmla\.4s"),
    "neon32-sdot": replace(_NEON32, dots=(_SDOT,), evidence=r"\A(?=.*\+dotprod(?!.*-dotprod))" + _NEON32_UNIT),
    "neon32": replace(_NEON32, evidence=_NEON32_UNIT),
    # As V8 runs it on x86-64, where it keeps one register for itself. Other processors have at least as many.
    "simd128": Core(16, 15, has_fma=False, loads_first=True, dots=(_WASM_DOT,), evidence=r"f32x4\."),
    "helium-fp": replace(
        _CORTEX_M, vector_bytes=16, registers=8, dots=(_VMLAVA,), evidence=_M_PROFILE + r"v(fma|mul)\.f32\s+q"
    ),
    "helium": replace(_CORTEX_M, dots=(_SMLAD,), evidence=_M_PROFILE + r"vaddva?\.s8"),
    "dsp": replace(_CORTEX_M, dots=(_SMLAD,), evidence=_M_PROFILE + r"smlabb"),
    "cortex-m0": replace(_CORTEX_M, registers=16, integer_registers=8, evidence=r"\.eabi_attribute\s+6, (12|16)\b"),
    "cortex-m": replace(_CORTEX_M, registers=16, evidence=_M_PROFILE),
    "riscv": Core(4, 16, integer_registers=26),
    "cpu": Core(4, 16),
}
