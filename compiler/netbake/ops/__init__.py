"""Operators, a file for each family. Importing a family registers it."""

import importlib
import pkgutil

from netbake.ops.registry import Static, operator

__all__ = ["Static", "operator"]

for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")
