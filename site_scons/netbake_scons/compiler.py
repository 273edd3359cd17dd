"""The compiler as the rules see it. Its answers are remembered, so a build with nothing to do starts no worker."""

from __future__ import annotations

import functools
import os
import shutil
import sys
from pathlib import Path
from typing import Any

from netbake.worker import Json
from netbake_scons import memo
from netbake_scons.errors import RuleError
from netbake_scons.workers import Workers


class Compiler:
    def __init__(self, python: str, top: str) -> None:
        # Without NETBAKE_PYTHON, workers use the netbake that the build file imported, wherever it found that.
        package = None if python else getattr(sys.modules.get("netbake"), "__file__", None)
        import_path = [str(Path(package).absolute().parents[1])] if package else []
        python = (shutil.which(python) or python) if python else sys.executable
        self._installation = [python, *import_path, os.environ.get("PYTHONPATH", "")]
        self.workers = Workers(python, import_path, top)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Changes with the compiler's sources and its libraries' versions."""
        known = self.ask_about_files("identify", "", "")
        ours = getattr(sys.modules.get("netbake"), "__version__", known["version"])
        if known["version"] != ours:
            raise RuleError(f"NETBAKE_PYTHON has netbake {known['version']}, but these are the rules of {ours}")
        return str(known["fingerprint"])

    def ask_about_files(self, method: str, about: str, validity_key: Json, /, **arguments: Json) -> Json:
        """For an answer that lists the "files" on which it depends, and holds until one of them changes."""
        slot = f"{method} {self._installation} {about}"
        known = memo.peek(slot)
        if known and None not in known["key"][1] and known["key"] == [validity_key, [*map(memo.stamp, known["files"])]]:
            return known
        found = self.workers.call(method, **arguments)
        return memo.memoize(slot, None, lambda: {**found, "key": [validity_key, [*map(memo.stamp, found["files"])]]})

    def ask(self, method: str, about: str, validity_key: Json = "", /, **arguments: Json) -> Json:
        """One answer is kept for each method and `about`. `validity_key` is all else that it depends on."""
        full = None if validity_key is None else [self.fingerprint, validity_key, arguments]
        return memo.memoize(f"{method} {about}", full, lambda: self.workers.call(method, **arguments))


_compilers: dict[str, Compiler] = {}


def compiler_of(env: Any) -> Compiler:
    python = env.subst("$NETBAKE_PYTHON") or os.environ.get("NETBAKE_PYTHON", "")
    if python not in _compilers:
        _compilers[python] = Compiler(python, env.fs.Top.get_abspath())
    return _compilers[python]


def forget_compilers() -> None:
    """For a later build in the same process, by which time a compiler may have been changed."""
    for compiler in _compilers.values():
        compiler.workers.stop()
        vars(compiler).pop("fingerprint", None)
