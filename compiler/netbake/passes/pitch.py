"""Leaves a cache line after each pixel of what a large depthwise window reads.

Pixels that are a power of two apart fall in a few sets of the level-1 cache, which then cannot hold a tile's windows.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from netbake.passes.program import Program, SubView
from netbake.target.cores import USUAL_CACHES
from netbake.te import Tensor, dtypes
from netbake.te.analysis import contraction_of
from netbake.te.tensor import Block

MIN_TAPS = 25  # on Zen 3, 5 x 5 and 7 x 7 take 15% less time on 128 channels, and 35% to 43% on 256 to 512
CROWDED_PITCH = 512  # bytes, or a multiple
MIN_BYTES = 4 * USUAL_CACHES.level1_bytes  # which also spares the memory of cores with no cache


def spread_pixels(program: Program, groups: Sequence[Sequence[Block]]) -> None:
    """Last, since a tensor that lies in another can no longer be fused or joined to a chain."""
    for *paddings, block in groups:
        product = contraction_of(block, program.constants)
        if product is None or not product.is_weighted or product.columns or len(product.left.loads) != 1:
            continue
        if len(paddings) != 1 or (read := paddings[0].padded_load) is None or not program.is_internal(read.tensor):
            continue
        image, size = read.tensor, dtypes.size_of(read.dtype)
        is_large = math.prod(var.extent for var in product.depth) >= MIN_TAPS and image.nbytes >= MIN_BYTES
        if is_large and not image.is_ranged and image.shape[-1] * size % CROWDED_PITCH == 0:
            shape = (*image.shape[:-1], image.shape[-1] + USUAL_CACHES.line_bytes // size)
            program.subviews[image] = SubView(Tensor(image.name, shape, image.dtype), (0,) * image.ndim)
