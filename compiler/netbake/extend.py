"""`get_generic_func`, once the compiler's own generic functions are there for it to find."""

from netbake import autoschedule, lowering  # noqa: F401
from netbake.target import get_generic_func

__all__ = ["get_generic_func"]
