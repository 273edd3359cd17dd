"""The one place that runs the user's C compiler, and the programs that it builds."""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from netbake.errors import NetbakeError
from netbake.runtime_files import runtime_folder
from netbake.worker import how_it_ended

_FLAGS_WITH_A_WORD = ("-target", "-arch", "-mllvm", "-B")


def split_command(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise NetbakeError(f"cannot split {text!r} into words: {error}") from None


def variable(name: str) -> list[str]:
    """The words of an environment variable."""
    return split_command(os.environ.get(name, ""))


def run_program(
    command: Sequence[str | Path], role: str, hint: str, given: bytes = b"", *, check: bool = True
) -> subprocess.CompletedProcess[bytes]:
    words = [*map(str, command)]
    try:
        done = subprocess.run(words, input=given, capture_output=True)
    except OSError as error:
        raise NetbakeError(f'cannot run {role} "{words[0]}": {error.strerror}', hint=hint) from None
    if check and done.returncode:
        lines = [shlex.join(words), *done.stderr.decode(errors="replace").splitlines()[:40], hint]
        raise NetbakeError(f"{role} {how_it_ended(done.returncode)}", hint="\n".join(lines))
    return done


class Toolchain:
    """`cc` is a C compiler with its flags. Empty means $CC and $CFLAGS, for callers that have no build system."""

    def __init__(self, cc: Sequence[str] = ()) -> None:
        self.cc = list(cc) or [*(variable("CC") or ["cc"]), *variable("CFLAGS")]

    def run(self, *arguments: str | Path) -> str:
        hint = "Check CC and its flags. They choose the target too, unless you give `target`."
        return run_program([*self.cc, *arguments], "the C compiler", hint).stdout.decode(errors="replace")

    def compile(self, source: Path, output: Path, *flags: str) -> None:
        level = [] if any(word.startswith("-O") for word in self.cc) else ["-O2"]
        # Without an operating system there is no loader, but a linker that can drop the tables which nothing reads.
        placing = "-fPIC" if self.needs_pic else "-fdata-sections"
        self.run(*level, placing, f"-I{runtime_folder() / 'include'}", *flags, "-c", "-o", output, source)

    def link(self, output: Path, *inputs: str | Path, threads: int = 1) -> None:
        self.run(f"-I{runtime_folder() / 'include'}", "-o", output, *inputs, *["-pthread"] * (threads > 1), "-lm")

    def archive(self, output: Path, objects: Sequence[Path], ar: Sequence[str]) -> None:
        """Unless `ar` names one, a cross compiler knows the archiver that can index its objects."""
        command = ar or [self.run("-print-prog-name=ar").strip()]
        run_program([*command, "rcs", output, *objects], "the archiver", "It is named by AR.")

    @cached_property
    def for_machine(self) -> Toolchain:
        """With only the flags that can choose a machine. Others might write files, or read ones not yet built."""
        first = next((n for n, word in enumerate(self.cc) if word.startswith("-")), len(self.cc))
        starts = ("-m", "-EB", "-EL", "--target", "-fcf-protection", "-fno-pi", "-fno-PI", "@", *_FLAGS_WITH_A_WORD)
        pairs = zip(self.cc[max(first - 1, 0) :], self.cc[first:], strict=False)
        flags = [word for before, word in pairs if word.startswith(starts) or before in _FLAGS_WITH_A_WORD]
        return Toolchain([*self.cc[:first], *flags])

    @cached_property
    def machine(self) -> str:
        return self.for_machine.run("-dumpmachine").strip()

    @cached_property
    def macros(self) -> Mapping[str, str]:
        """Those that it predefines, which differ whenever its version or its machine does."""
        text = self.for_machine.run("-dM", "-E", "-x", "c", os.devnull)
        return dict(re.findall(r"^#define (\w+) ?(.*)$", text, re.MULTILINE))

    @property
    def needs_pic(self) -> bool:
        """Whether its objects may go into shared libraries. Some code models rule that out, and then -fPIC fails."""
        is_ruled_out = self.option("-mcmodel") in ("kernel", "large" if "__aarch64__" in self.macros else None)
        return ("__unix__" in self.macros or "__APPLE__" in self.macros) and not is_ruled_out

    @cached_property
    def flags(self) -> list[str]:
        """Its words, with those of each response file in its place."""
        files = {word: Path(word[1:]) for word in self.cc if word.startswith("@") and Path(word[1:]).is_file()}
        read = {word: split_command(file.read_text(errors="replace")) for word, file in files.items()}
        return [flag for word in self.cc for flag in read.get(word, [word])]

    @property
    def identity(self) -> str:
        """The same for one compiler wherever it is installed."""
        return hashlib.sha256(repr([self.machine, sorted(self.macros.items())]).encode()).hexdigest()[:20]

    def files(self) -> list[Path]:
        """Those that its command names: programs, wrappers, and headers or flags to be read first."""
        names = [shutil.which(word) or re.sub(r"^(@|-include|--?specs=)", "", word) for word in self.cc]
        return [Path(name) for name in names if os.path.isfile(name)]  # noqa: PTH113 (a flag may be too long for a path)

    def option(self, name: str) -> str:
        """The last value that a flag such as "-march" was given."""
        return next((word.partition("=")[2] for word in reversed(self.flags) if word.startswith(f"{name}=")), "")
