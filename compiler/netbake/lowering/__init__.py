"""From a scheduled function to loops that a back end only has to spell."""

from netbake.lowering.lower import PassContext, lower

__all__ = ["PassContext", "lower"]
