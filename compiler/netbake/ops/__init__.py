"""Operators, a file for each family. Importing a family registers it."""

from netbake.ops import convolution, elementwise, linear, normalization, pooling, recurrent
from netbake.ops.registry import Static, operator

__all__ = ["Static", "convolution", "elementwise", "linear", "normalization", "operator", "pooling", "recurrent"]
