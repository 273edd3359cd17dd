"""Builds the tuner's programs and runs them, on whichever machine does the measuring."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from netbake.driver.jobs import Job, compile_jobs, files_of, runtime_job
from netbake.driver.pipeline import Driver, Options
from netbake.errors import NetbakeError
from netbake.files import replacing, write_json
from netbake.target.toolchain import Toolchain, run_program


class Setup(NamedTuple):
    """All that another machine needs to know. `sources` has the plugins and their modules as Latin-1, by path."""

    target: str
    threads: int = 1
    cc: Sequence[str] = ()
    link_flags: Sequence[str] = ()
    runner: Sequence[str] = ()
    plugins: Sequence[str] = ()
    sources: Mapping[str, str] = {}


class Builder:
    def __init__(self, setup: Setup, folder: Path) -> None:
        self.setup, self.folder, self._driver = setup, folder, Driver(Toolchain(setup.cc))
        self._options = Options(name="tuning", target=setup.target, plugins=self._plugins())
        self._driver.run([runtime_job()], folder)

    def kernel(self, symbol: str, description: str) -> Path:
        """By the same jobs as in a build."""
        write_json(self.folder / files_of(self._options.name).plan, {"kernels": {symbol: description}})
        self._driver.run(jobs := compile_jobs(self._options, symbol, description, self.setup.target), self.folder)
        return self.folder / jobs[-1].writes["kernel"]

    def program(self, name: str, harness: str, macros: Mapping[str, str], objects: Sequence[Path]) -> Path:
        setup, source = self.setup, Path(__file__).with_name("harness") / harness
        settings = {"cc": None, "macros": {**macros, "THREADS": setup.threads}}
        self._driver.run(
            [Job("compile_harness", "", {"source": str(source)}, {"output": "main.o"}, settings)], self.folder
        )
        inputs: list[str | Path] = [self.folder / "main.o", *objects, self.folder / "libnetbake.a", *setup.link_flags]
        program = self.folder / f"{name}.out"  # MinGW would add ".exe" to a name with no suffix
        self._driver.toolchain.link(program, *inputs, threads=setup.threads)
        return program

    def run(self, program: Path, arguments: Sequence[object] = (), given: bytes = b"") -> bytes:
        role = "the runner" if self.setup.runner else "the program"
        hint = "A program for another machine needs --runner, and often LDFLAGS=-static."
        return run_program([*self.setup.runner, program, *map(str, arguments)], role, hint, given).stdout

    def seconds(self, program: Path, arguments: Sequence[object] = ()) -> list[float]:
        """The times that a harness prints. A runner may print lines of its own."""
        for line in self.run(program, arguments).decode(errors="replace").splitlines():
            if line.split()[:1] == ["seconds"]:
                return [float(word) for word in line.split()[1:]]
        raise NetbakeError("the program printed no times", hint="A runner must run it, and pass on its output.")

    def _plugins(self) -> Sequence[str]:
        """The files themselves if this machine has them, since they may look for others beside them; else copies."""
        sources = {Path(name): text.encode("latin-1") for name, text in self.setup.sources.items()}
        if all(path.is_file() and path.read_bytes() == content for path, content in sources.items()):
            return self.setup.plugins
        for path, content in sources.items():
            with replacing(self.folder.joinpath(*path.parts[1:])) as partial:
                partial.write_bytes(content)
        return [str(self.folder.joinpath(*Path(name).parts[1:])) for name in self.setup.plugins]
