"""The order of the tiles of a large window that keeps its channels apart, as depthwise layers and pools do."""

from __future__ import annotations

import math

from netbake.autoschedule.choices import even_size
from netbake.autoschedule.nest import Nest
from netbake.te import dtypes
from netbake.te.expr import Var

# Measured on Zen 3, where depthwise layers of 5 x 5 and 7 x 7 gain 10% to 30%.
MIN_TAPS = 16  # 3 x 3 gains nothing
BAND = 12  # rows. With whole columns, the input no longer streams in, which loses up to half
WINDOW_SHARE = 3 / 4  # of the cache's sets that a tile's windows can use. At 5/4, it loses 7%


def down_the_columns(nest: Nest, loops: list[Var]) -> list[Var] | None:
    """Each tile follows the one above it, and finds its weights and most of its input in the level-1 cache."""
    inputs = [access for access in nest.operands if access.tensor not in nest.state.function.constants]
    taps, caches = nest.reduction_loops, nest.core.caches
    if caches is None or len(inputs) != 1 or math.prod(var.extent for var in taps) < MIN_TAPS:
        return None
    [image], tile = inputs, [var for var in nest.loops if var not in loops]
    slides = [at.variables for at in image.indices if at.variables.intersection(taps)]
    rows = next((var for var in loops for moving in slides if moving.intersection(nest.output_loops) == {var}), None)
    if rows is None or nest.stage.block.dims or nest.element_bytes != dtypes.size_of(image.tensor.dtype):
        return None
    # Pixels that are a power of two apart share a few sets.
    pitch = math.gcd(caches.level1_bytes, *(nest.element_bytes * (image.stride(var) or 0) for var in taps))
    width = image.bytes_over([var for var in tile if not any(var in moving for moving in slides)])
    room = caches.level1_bytes * min(width / pitch, 1)
    if not nest.choose("down the columns", image.bytes_over(tile) <= room * WINDOW_SHARE, [True, False]):
        return None
    bands, row = nest.split(rows, even_size(rows.extent, BAND))
    return [*(bands if var is rows else var for var in loops), row]
