"""What to compile for, and functions that answer differently for each target."""

from netbake.target.generic import GenericFunction, generic_func, get_generic_func
from netbake.target.target import Target

__all__ = ["GenericFunction", "Target", "generic_func", "get_generic_func"]
