"""What to compile for, and functions that answer differently for each target."""

from netbake.target.generic import GenericFunction, generic_func, get_generic_func
from netbake.target.target import Target, current_core

__all__ = ["GenericFunction", "Target", "current_core", "generic_func", "get_generic_func"]
