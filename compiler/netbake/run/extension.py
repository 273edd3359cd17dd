"""`netbake.load_extension`: brings C functions into the registry of a Python process."""

from __future__ import annotations

import ctypes
import os
from pathlib import Path

from netbake.errors import NetbakeError, blame
from netbake.run import bridge, library


def load_extension(*sources: str | os.PathLike[str]) -> None:
    """Links C sources or objects with this process's runtime, and calls their `netbake_extension_init`."""
    paths = [Path(source).absolute() for source in sources]
    for source, path in zip(sources, paths, strict=True):
        if not path.is_file():
            raise NetbakeError("no such file", place=os.fspath(source))
    with blame(place=", ".join(os.fspath(source) for source in sources)):
        # The registry may point into it for as long as the runtime is there.
        [init] = library.load(paths, ["netbake_extension_init"], owner=library.runtime())
        with bridge.showing_target():
            library.check_status(ctypes.CFUNCTYPE(ctypes.c_int)(init)())
