"""The user's C compiler. It is read only once targets are being built, since hosts set CC and flags late."""

from __future__ import annotations

import contextlib
import functools
import os
import shutil
from pathlib import Path
from typing import Any

import SCons.Subst

from netbake.files import split_words
from netbake.worker import Json
from netbake_scons import memo
from netbake_scons.compiler import compiler_of


def words(env: Any, command: str) -> list[str]:
    """The words that a program would be given if SCons ran `command`."""
    line = SCons.Subst.escape_list(env.subst_list(command)[0], env["ESCAPE"])
    return split_words(" ".join(line))


def search_path(env: Any) -> str:
    path = env["ENV"].get("PATH", os.defpath)
    return os.pathsep.join(map(str, path)) if isinstance(path, list | tuple) else str(path)


def archive_name(env: Any, name: str) -> str:
    return f"{name}.lib" if is_for_msvc(env) else f"lib{name}.a"


def is_for_msvc(env: Any) -> bool:
    return bool(env.subst("$LIBSUFFIX") == ".lib")


class Toolchain:
    def __init__(self, env: Any) -> None:
        self.cc, self.path = words(env, "$CC $CFLAGS $CCFLAGS $CPPFLAGS"), search_path(env)
        self._compiler = compiler_of(env)
        files = [word[1:] if word[:1] == "@" else _find(word, self.path) for word in self.cc if word[:1] != "-"]
        stamps = [memo.stamp(file) for file in files if file]
        self._validity_key = None if None in stamps else [stamps, _processor()]

    def resolve(self, target: list[str] | None) -> list[str]:
        """The targets, with nothing left to this machine: a cache must not give it code that it cannot run."""
        return list(self._ask("targets", target=target))

    def describe(self) -> Json:
        return self._ask("compiler")

    def check_linkable(self, targets: list[str]) -> None:
        self._ask("linkable", target=targets)

    def _ask(self, method: str, **arguments: Json) -> Json:
        about = f"{arguments} {self.cc} {self.path}"
        return self._compiler.ask(method, about, self._validity_key, cc=self.cc, path=self.path, **arguments)


@functools.cache
def _find(program: str, path: str) -> str | None:
    return shutil.which(program, path=path)


@functools.cache
def _processor() -> str:
    """Changes when the build folder moves to another kind of machine, as a volume or a network share can."""
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open(encoding="ascii", errors="replace") as file:
        first = file.read(8192).partition("\n\n")[0].splitlines()
        return "".join(line for line in first if line.startswith(("model", "flags", "Features", "CPU", "isa")))
    import platform

    return platform.node()
