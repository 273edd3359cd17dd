"""Operators, a file for each family. Importing a family registers it."""

from netbake.ops import convolution, elementwise, normalization
from netbake.ops.registry import Static, operator

__all__ = ["Static", "convolution", "elementwise", "normalization", "operator"]
