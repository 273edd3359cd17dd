"""Builds the C runtime with $CC and $CFLAGS, by the same commands as the build rules."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from netbake.driver.jobs import runtime_job
from netbake.driver.pipeline import Driver
from netbake.errors import NetbakeError
from netbake.target.probe import default_level, environment_cc, probe, split_command


def build_runtime(folder: Path) -> list[Path]:
    """Gives netbake.h and libnetbake.a, both in `folder`."""
    copy, cc = folder / "netbake.runtime", environment_cc()
    Driver().run([runtime_job()], copy)
    # The user's warnings are for their own code.
    flags = [*default_level(cc), "-w", f"-I{copy / 'include'}", *["-fPIC"] * probe(cc).is_hosted]
    objects = [source.with_suffix(".o") for source in sorted(copy.glob("*.c"))]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        list(pool.map(_run, ([*cc, *flags, "-c", path.with_suffix(".c"), "-o", path] for path in objects)))
    archive = folder / "libnetbake.a"
    _run([*_archiver(cc), "rcs", archive, *objects])
    return [Path(shutil.copy(copy / "include" / "netbake.h", folder)), archive]


def _archiver(cc: Sequence[str]) -> list[str]:
    """A cross compiler knows the `ar` that can index its objects."""
    return split_command(os.environ.get("AR", "")) or [_run([*cc, "-print-prog-name=ar"]).strip()]


def _run(command: Sequence[str | Path]) -> str:
    words, hint = [*map(str, command)], "The runtime is built with $CC, $CFLAGS and $AR."
    try:
        return subprocess.run(words, check=True, capture_output=True, text=True, errors="replace").stdout
    except OSError as error:
        raise NetbakeError(f'cannot run "{words[0]}": {error.strerror}', hint=hint) from None
    except subprocess.CalledProcessError as error:
        raise NetbakeError(f"this failed: {shlex.join(words)}", hint=f"{error.stderr}{hint}") from None
