"""The build file that `init` writes, for each build system."""

from __future__ import annotations

import enum
import json
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # the command line starts without NumPy
    from netbake.frontend.dims import Dims


class Language(enum.StrEnum):
    C = "c"
    CPP = "c++"

    @property
    def main(self) -> str:
        return "main.c" if self is Language.C else "main.cpp"


class BuildSystem(enum.StrEnum):
    SCONS = "scons"
    CMAKE = "cmake"


class BuildFile(NamedTuple):
    """`write` takes the model's name, its spec, its sizes and the language. `{name}` in `command` is that name."""

    name: str
    write: Callable[[str, str, Dims, Language], str]
    command: str
    hides: tuple[str, ...] = ()


_SCONSTRUCT = """\
import netbake

env = Environment(tools=["default", netbake.tool])
{standard}
env.ModelLibrary(name="{name}", src={src}{dims})
env.ModelBinary(name="{name}_demo", srcs=["{main}"], deps=[":{name}"])
"""
_SCONS_CPP17 = 'env.Append(CXXFLAGS=["/std:c++17" if "msvc" in env["TOOLS"] else "-std=c++17"])\n'

_CMAKE_LISTS = """\
cmake_minimum_required(VERSION 3.20)
project({name}_demo {language})

if(NOT netbake_DIR)
  execute_process(COMMAND netbake cmake-dir OUTPUT_VARIABLE netbake_DIR OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(netbake REQUIRED)
netbake_add_model({name} {arguments})

add_executable({name}_demo {main})
target_compile_features({name}_demo PRIVATE {standard})
target_link_libraries({name}_demo PRIVATE {name})
"""


def _sconstruct(name: str, src: str, dims: Dims, language: Language) -> str:
    # To SCons, a "#" at the start is the top folder and "$" starts a variable.
    path = json.dumps(f"{'./' * src.startswith('#')}{src.replace('$', '$$')}", ensure_ascii=False)
    sizes = f", dims={json.dumps(dims, ensure_ascii=False)}" * bool(dims)
    standard = _SCONS_CPP17 * (language is Language.CPP)
    return _SCONSTRUCT.format(name=name, src=path, dims=sizes, main=language.main, standard=standard)


def _cmake_lists(name: str, src: str, dims: Dims, language: Language) -> str:
    words = [src, *(word for dim, size in dims.items() for word in ("--dims", f"{dim}={size}"))]
    spelled, standard = ("C", "c_std_99") if language is Language.C else ("CXX", "cxx_std_17")
    arguments = " ".join(map(_cmake_word, words))
    return _CMAKE_LISTS.format(name=name, language=spelled, arguments=arguments, main=language.main, standard=standard)


def _cmake_word(text: str) -> str:
    return text if re.fullmatch(r"[\w./=-]+", text) else '"{}"'.format(re.sub(r'([\\"$;])', r"\\\1", text))


BUILD_FILES = {
    BuildSystem.SCONS: BuildFile(
        "SConstruct",
        _sconstruct,
        "scons && ./{name}_demo",
        # SCons reads the first of these that it finds.
        hides=("Sconstruct", "sconstruct", "SConstruct.py", "Sconstruct.py", "sconstruct.py"),
    ),
    BuildSystem.CMAKE: BuildFile(
        "CMakeLists.txt",
        _cmake_lists,
        "cmake -B build && cmake --build build && build/{name}_demo",
    ),
}
