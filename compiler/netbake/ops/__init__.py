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
    ordering,
    pooling,
    recurrent,
    reduction,
    scatter,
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
    "ordering",
    "pooling",
    "recurrent",
    "reduction",
    "scatter",
    "shapes",
    "slicing",
]
