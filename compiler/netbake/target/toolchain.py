"""The one place that runs the user's C compiler, and the programs that it builds."""

from __future__ import annotations

import hashlib
import itertools
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from netbake.errors import NetbakeError
from netbake.files import join_words, split_words
from netbake.runtime_files import runtime_folder
from netbake.target import cl
from netbake.target.universal import write_universal
from netbake.worker import how_it_ended

DEFAULT_COMPILER = "cl" if os.name == "nt" else "cc"

_FLAGS_WITH_A_WORD = ("-target", "-arch", "-mllvm", "-B", "-isysroot")
_MACHINE_FLAG = re.compile(
    "|".join(
        [*_FLAGS_WITH_A_WORD, "([-/]clang:)?-m|-E[BL]|--target|--driver-mode|/arch:|-fcf-protection|-fno-(pi|PI)|@"]
    )
)


def split_command(text: str) -> list[str]:
    try:
        return split_words(text)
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
        said = done.stderr or done.stdout  # cl writes its errors there
        lines = [join_words(words), *said.decode(errors="replace").splitlines()[:40], hint]
        raise NetbakeError(f"{role} {how_it_ended(done.returncode)}", hint="\n".join(lines))
    return done


class Toolchain:
    """`cc` is a C compiler with its flags. Empty means $CC and $CFLAGS, for callers that have no build system.

    Its methods take GCC's options, and give GCC's flags and macros, also if the compiler is cl's kind.
    """

    def __init__(self, cc: Sequence[str] = ()) -> None:
        self.cc = list(cc) or [*(variable("CC") or [DEFAULT_COMPILER]), *variable("CFLAGS")]
        self.is_cl = cl.is_cl(self.cc)

    def run(self, *arguments: str | Path) -> str:
        hint = "Check CC and its flags. They choose the target too, unless you give `target`."
        return run_program([*self.cc, *arguments], "the C compiler", hint).stdout.decode(errors="replace")

    def compile(self, source: Path, output: Path, *flags: str) -> None:
        level = [] if any(word.startswith(("-O", "/O")) for word in self.cc) else ["-O2"]
        # Without an operating system there is no loader, but a linker that can drop the tables which nothing reads.
        placing = "-fPIC" if self.needs_pic else "-fdata-sections"
        flags = (*level, placing, f"-I{runtime_folder() / 'include'}", *flags)
        if self.is_cl:
            # -Zl leaves the choice of a C library to the program. -Tc keeps "/Users/x.c" from being read as an option.
            self.run("-nologo", "-std:c11", "-Zl", *self._spelled(flags), "-c", f"-Fo{output}", f"-Tc{source}")
        else:
            write_universal(output, self.slices, lambda path, part: part.run(*flags, "-c", "-o", path, source))

    def link(self, output: Path, *inputs: str | Path, threads: int = 1) -> None:
        words = [f"-I{runtime_folder() / 'include'}", *map(str, inputs)]
        if self.is_cl:
            self.run("-nologo", f"-Fe{output}", *self._spelled(words))
        else:
            self.run("-o", output, *words, *["-pthread"] * (threads > 1 and self.has_pthreads), "-lm")

    def _spelled(self, flags: Sequence[str]) -> list[str]:
        return cl.from_gcc(flags, "__clang__" in self.macros)

    @property
    def architectures(self) -> list[str]:
        """Those of Apple's -arch flags."""
        return [*dict.fromkeys(word for before, word in itertools.pairwise(self.cc) if before == "-arch")]

    @cached_property
    def slices(self) -> list[Toolchain]:
        """One for each architecture. Given several, a compiler answers no questions."""
        if len(names := self.architectures) < 2:
            return [self]

        def for_architecture(name: str) -> Iterator[str]:
            for word in (words := iter(self.cc)):
                if word != "-arch" and not word.startswith("-Xarch_"):
                    yield word
                elif (value := next(words, "")) and word == f"-Xarch_{name}":
                    yield value

        return [Toolchain([*for_architecture(name), "-arch", name]) for name in names]

    @cached_property
    def for_machine(self) -> Toolchain:
        """With only the flags that can choose a machine. Others might write files, or read ones not yet built."""
        words = self.slices[0].cc
        first = next((n for n, word in enumerate(words) if n and self._is_flag(word)), len(words))
        pairs = zip(words[first - 1 :], words[first:], strict=False)
        flags = [word for before, word in pairs if _MACHINE_FLAG.match(word) or before in _FLAGS_WITH_A_WORD]
        return Toolchain([*words[:first], *flags])

    def _is_flag(self, word: str) -> bool:
        return word.startswith("-") or (self.is_cl and word.startswith("/") and not cl.is_cl([word]))

    @cached_property
    def machine(self) -> str:
        if self.is_cl:
            names = [name for macro, name in cl.ARCHITECTURES.items() if macro in self.macros]
            return f"{next(iter(names), 'unknown')}-pc-windows-msvc"
        # Apple's linker wants each object to name the system's oldest version, which -dumpmachine leaves out.
        if "__APPLE__" in self.macros and "__clang__" in self.macros:
            module = self.for_machine.run("-S", "-emit-llvm", "-o", "-", "-x", "c", os.devnull)
            return str(re.findall(r'target triple = "(.*)"', module)[0])
        return self.for_machine.run("-dumpmachine").strip()

    @cached_property
    def macros(self) -> Mapping[str, str]:
        """Those that it predefines, which differ whenever its version or its machine does."""
        if not self.is_cl:
            return _definitions(self.for_machine.run("-dM", "-E", "-x", "c", os.devnull))
        with tempfile.TemporaryDirectory(prefix="netbake-") as folder:
            (empty := Path(folder, "empty.c")).touch()
            # The first two are for MSVC and the third for clang-cl. Each only warns of the other's.
            asking = ("-Zc:preprocessor", "-PD", "-clang:-dM")
            return cl.with_implied(_definitions(self.for_machine.run("-nologo", "-EP", *asking, f"-Tc{empty}")))

    @property
    def has_pthreads(self) -> bool:
        """Whether a pool needs -pthread. In WebAssembly that changes all code, so it is the user's to give."""
        return "_WIN32" not in self.macros and "__wasm__" not in self.macros

    @property
    def needs_pic(self) -> bool:
        """Whether its objects may go into shared libraries. Some code models rule that out, and then -fPIC fails."""
        is_ruled_out = self.option("-mcmodel") in ("kernel", "large" if "__aarch64__" in self.macros else None)
        return ("__unix__" in self.macros or "__APPLE__" in self.macros) and not is_ruled_out

    @cached_property
    def words(self) -> list[str]:
        """Those of its command, with those of each response file in its place."""
        files = {word: Path(word[1:]) for word in self.cc if word.startswith("@") and Path(word[1:]).is_file()}
        read = {word: split_command(file.read_text(errors="replace")) for word, file in files.items()}
        return [flag for word in self.cc for flag in read.get(word, [word])]

    @property
    def flags(self) -> list[str]:
        return [*map(cl.to_gcc, self.words)] if self.is_cl else self.words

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


def _definitions(text: str) -> dict[str, str]:
    return dict(re.findall(r"^#define (\w+) ?([^\r\n]*)", text, re.MULTILINE))
