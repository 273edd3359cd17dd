"""An ahead-of-time neural-network compiler, used as build rules for SCons."""

from netbake.errors import NetbakeError

__version__ = "0.1.0"
__all__ = ["NetbakeError"]
