"""What default schedules need to know about a CPU core."""

from dataclasses import dataclass

from netbake.target.generic import generic_func

# Of the arena, the scratch and a file of parameters: a cache line, and the widest vector.
ALIGNMENT = 64
CACHE_LINE = 64
# The level-1 cache holds this many lines for each place in a page.
CACHE_WAYS, PAGE_BYTES = 8, 4096


def whole_lines(size: int) -> int:
    """Rounds bytes up to cache lines, so that no vector straddles two and no two threads share one."""
    return -(-size // CACHE_LINE) * CACHE_LINE


@dataclass(frozen=True)
class Core:
    vector_bytes: int
    registers: int
    fuses_multiply_add: bool = True
    # The smallest among current cores of each kind: overrunning a cache costs more than leaving some unused.
    level1_bytes: int = 32 << 10
    level2_bytes: int = 512 << 10

    def lanes(self, element_bytes: int) -> int:
        return max(self.vector_bytes // element_bytes, 1)


@generic_func
def core() -> Core:
    """The core of the current target. With no vector unit, a register holds one float."""
    return Core(vector_bytes=4, registers=16)


core.register("avx512")(lambda: Core(vector_bytes=64, registers=32, level2_bytes=1 << 20))
core.register("avx2")(lambda: Core(vector_bytes=32, registers=16))
core.register("avx")(lambda: Core(vector_bytes=32, registers=16, fuses_multiply_add=False))
core.register("sse")(lambda: Core(vector_bytes=16, registers=16, fuses_multiply_add=False))
core.register("neon")(lambda: Core(vector_bytes=16, registers=32))
