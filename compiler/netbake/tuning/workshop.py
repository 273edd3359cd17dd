"""Builds programs and runs them, on whichever machine does the measuring."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import shlex
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from netbake.driver import steps
from netbake.driver.plugins import plugged_in
from netbake.errors import NetbakeError
from netbake.files import replacing
from netbake.runtime_files import runtime_folder, runtime_sources

_HARNESS = Path(__file__).with_name("harness")
_KEPT_KERNELS = 256


@dataclass(frozen=True)
class Setup:
    """All that another machine needs to know. `plugins` has the text of each by its absolute path."""

    target: str
    threads: int
    cc: Sequence[str]
    link_flags: Sequence[str]
    runner: Sequence[str]
    plugins: Mapping[str, bytes]


class Workshop:
    """It keeps in `folder` what later trials will need again, even those of a process that takes this one's place."""

    def __init__(self, setup: Setup, folder: Path) -> None:
        self.setup, self.folder = setup, folder
        self._kernels: dict[Path, None] = {}  # the latest to be used is last
        self._numbers = itertools.count()

    def kernel(self, symbol: str, description: str) -> Path:
        """By the same steps as in a build."""
        if not (path := self._object(symbol, description)).exists():
            source = self.folder / f"kernel{'.c' if self.setup.target.split()[0] == 'c' else '.ll'}"
            with plugged_in([*self.setup.plugins], self._plugin):
                steps.lower(symbol, description, source)
            steps.codegen(source, path, self.setup.cc)
        self._kernels[path] = self._kernels.pop(path, None)
        if len(self._kernels) > _KEPT_KERNELS:
            del self._kernels[oldest := next(iter(self._kernels))]
            oldest.unlink()
        return path

    def prepare(self) -> list[Path]:
        """The runtime's objects. Only the pool needs threads, which a small target may not have."""
        sources = [path for path in runtime_sources() if path.stem != "pool" or self.setup.threads > 1]
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            return list(threads.map(self._compiled, sources))

    @contextlib.contextmanager
    def program(self, harness: str, macros: Mapping[str, str], objects: Sequence[Path]) -> Iterator[Path]:
        main = self._compiled(_HARNESS / harness, *(f"-D{name}={value}" for name, value in macros.items()))
        path, libraries = self.folder / f"program{next(self._numbers)}", ["-pthread"] * (self.setup.threads > 1)
        try:
            self._cc("-o", path, main, *objects, *self.prepare(), *self.setup.link_flags, *libraries, "-lm")
            yield path
        finally:
            path.unlink(missing_ok=True)

    def run(self, program: Path, arguments: Sequence[object] = (), given: bytes = b"") -> bytes:
        command = [*self.setup.runner, str(program), *map(str, arguments)]
        hint = "A program for another machine needs --runner, and often LDFLAGS=-static."
        return _output_of(command, "the runner" if self.setup.runner else "the program", hint, given)

    def seconds(self, program: Path, arguments: Sequence[object] = ()) -> list[float]:
        """The times that a harness prints. A runner may print lines of its own."""
        for line in self.run(program, arguments).decode(errors="replace").splitlines():
            if line.split()[:1] == ["seconds"]:
                return [float(word) for word in line.split()[1:]]
        raise NetbakeError("the program printed no times", hint="A runner must run it, and pass on its output.")

    def _compiled(self, source: Path, *flags: str) -> Path:
        if not (path := self._object(source.stem, " ".join(flags))).exists():
            includes = [f"-I{folder}" for folder in (runtime_folder(), runtime_folder() / "include")]
            with replacing(path) as partial:
                self._cc("-O1", "-w", *flags, f"-DTHREADS={self.setup.threads}", *includes, "-c", source, "-o", partial)
        return path

    def _object(self, stem: str, content: str) -> Path:
        return self.folder / f"{stem}_{hashlib.sha256(content.encode()).hexdigest()[:20]}.o"

    def _cc(self, *arguments: str | Path) -> None:
        hint = "The tuner builds programs with $CC, $CFLAGS and $LDFLAGS, which must suit the target."
        _output_of([*self.setup.cc, *map(str, arguments)], "the C compiler", hint)

    def _plugin(self, name: object) -> Path:
        """The file itself if this machine has it, since it may look for others beside it, and else a copy."""
        path, text = Path(str(name)), self.setup.plugins[str(name)]
        if not path.is_file() or path.read_bytes() != text:
            (path := self.folder / path.name).write_bytes(text)
        return path


def _output_of(command: Sequence[str], role: str, hint: str, given: bytes = b"") -> bytes:
    try:
        ended = subprocess.run(command, input=given, capture_output=True)
    except OSError as error:
        raise NetbakeError(f"cannot start {role}, {shlex.quote(command[0])}: {error.strerror}", hint=hint) from None
    if ended.returncode:
        last_words = ended.stderr.decode(errors="replace").splitlines()[-5:]
        raise NetbakeError(f"{role} {how_it_ended(ended.returncode)}", hint="\n".join([*last_words, hint]))
    return ended.stdout


def how_it_ended(status: int) -> str:
    return f"crashed: {signal.strsignal(-status)}" if status < 0 else f"exited with status {status}"
