"""Operators, a file for each family. Importing a family registers it."""

from netbake.ops import (
    activation,
    casting,
    control,
    convolution,
    elementwise,
    gather,
    generators,
    linear,
    normalization,
    pooling,
    recurrent,
    reduction,
    shapes,
    slicing,
)
from netbake.ops.registry import Static, operator

__all__ = [
    "Static",
    "activation",
    "casting",
    "control",
    "convolution",
    "elementwise",
    "gather",
    "generators",
    "linear",
    "normalization",
    "operator",
    "pooling",
    "recurrent",
    "reduction",
    "shapes",
    "slicing",
]
