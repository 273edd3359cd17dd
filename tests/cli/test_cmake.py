"""The CMake package, and examples/cmake."""

import json
import re
import shutil
from pathlib import Path

import pytest

import netbake
from benchmarks.installed import installed
from support import needs
from support.examples import MIRRORED, SEVEN, copy_example, mirror_weights
from support.programs import DIGITS, symbols

PACKAGE = Path(netbake.__file__).parent / "cmake"
SOURCE = Path("my copy/examples/cmake")
FINDING = re.compile(r"if\(NOT netbake_DIR\).*?REQUIRED\)", re.DOTALL)


@pytest.fixture(autouse=True)
def example(project):
    needs.program("cmake"), needs.program("ninja"), needs.program("make")
    copy_example("cmake", project.folder / "my copy")


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


@pytest.mark.parametrize(
    ("generator", "program"),
    [
        ("Ninja", "read_digit"),
        pytest.param("Unix Makefiles", "read_digit", marks=pytest.mark.thorough),
        pytest.param("Ninja Multi-Config", "Debug/read_digit", marks=pytest.mark.thorough),
    ],
)
def test_the_example_redoes_only_what_an_edit_changed(project, shell, generator, program):
    edit(SOURCE / "CMakeLists.txt", "batch=1", "batch=1 --verbose --target native")
    shell(f"cmake -G '{generator}' -S '{SOURCE}' -B 'my build'")

    def build():
        """What it did, and then what the program prints."""
        done = re.findall(r"\] (Compiling|Building|Linking)|^netbake (\w+)", shell("cmake --build 'my build'"), re.M)
        return {"".join(words) for words in done}, shell(f"'./my build/{program}'")

    assert build()[1].startswith(SEVEN)
    assert build()[0] == set()

    mirror_weights(project, "my copy")
    done, mirrored = build()
    assert mirrored.startswith(MIRRORED)
    assert {"Compiling", "Linking"} <= done <= {"Compiling", "import", "params", "Linking"}

    edit(SOURCE / "digits.yaml", "# The model", "# A model")
    assert build()[0] - {"import"} == {"Compiling"}
    assert build()[0] == set()

    edit(SOURCE / "blocks.yaml", "max_pool2d", "avg_pool2d")
    assert build()[1] != mirrored


@pytest.mark.thorough
def test_a_copy_of_the_released_file_still_works(project, shell):
    shutil.copy(needs.ROOT / "tests/release/Netbake.cmake", SOURCE)
    edit(lists := SOURCE / "CMakeLists.txt", FINDING.search(lists.read_text())[0], "include(Netbake.cmake)")
    shell(f"cmake -G Ninja -S '{SOURCE}' -B build -DCMAKE_C_FLAGS=-O0")
    assert SEVEN in shell("cmake --build build && build/read_digit")
    mirror_weights(project, "my copy")
    assert MIRRORED in shell("cmake --build build && build/read_digit")


@pytest.mark.thorough
def test_the_wheel_has_the_package_and_it_finds_its_own_command(project, shell, monkeypatch):
    installed(project.folder / "my env")
    monkeypatch.delenv("PYTHONPATH", raising=False)
    edit(SOURCE / "CMakeLists.txt", "netbake REQUIRED", f"netbake {netbake.__version__} REQUIRED")
    shell(f"""cmake -G Ninja -S '{SOURCE}' -B build "-Dnetbake_DIR=$('my env/venv/bin/netbake' cmake-dir)" """)
    assert SEVEN in shell("cmake --build build && build/read_digit")
    assert f"NETBAKE:FILEPATH={project.folder}/my env/venv/bin/netbake\n" in Path("build/CMakeCache.txt").read_text()
    assert str(needs.ROOT / "compiler") not in Path("build/build.ninja").read_text()


PLUGIN_PROJECT = f"""
cmake_minimum_required(VERSION 3.20)
project(plugin CXX)
set(CMAKE_CXX_STANDARD 17)
include(Netbake.cmake)

add_compile_options(-Wall -Wextra -Werror -fno-rtti "SHELL:-D QUOTED=\\"'q'\\"")
add_compile_options("$<$<AND:$<COMPILE_LANGUAGE:CXX>,$<CONFIG:Release>>:-march=x86-64-v2>")
netbake_add_model(first [[{DIGITS}/digits.yaml]] --threads 2)
netbake_add_model(second digits.yaml --dims batch=1 --target c)

add_library(plugin SHARED plugin.cpp)
target_link_libraries(plugin PRIVATE first second)
add_executable(host host.cpp)
target_link_libraries(host PRIVATE plugin)
"""
PLUGIN = """
#include <algorithm>

#include "first.netbake.h"
#include "second.netbake.h"

int read_digits(const char *drawing) {
  float image[64], a[10], b[10];
  for (int i = 0; i < 64; i++) image[i] = drawing[i] == '#';
  netbake_pool *pool = netbake_pool_create(2);
  bool has_failed = !pool || netbake::first(pool).run({image}, {a}) || netbake::second().run({image}, {b});
  netbake_pool_destroy(pool);
  return has_failed ? -1 : int(10 * (std::max_element(a, a + 10) - a) + (std::max_element(b, b + 10) - b));
}
"""
HOST = """
#include <cstdio>

int read_digits(const char *drawing);

int main() { std::printf("%d", read_digits("  #####      ##      #    #####     #      ##      #      ##    ")); }
"""


@pytest.mark.thorough
@pytest.mark.skipif("x86" not in netbake.Target("native").keys, reason="needs an x86-64 processor")
def test_a_copy_builds_two_models_into_a_cpp_plugin_in_each_configuration(project, shell):
    shutil.copy(PACKAGE / "Netbake.cmake", SOURCE)
    for name, text in {"CMakeLists.txt": PLUGIN_PROJECT, "plugin.cpp": PLUGIN, "host.cpp": HOST}.items():
        (SOURCE / name).write_text(text)
    mirror_weights(project, "my copy")
    flags = "'-DCMAKE_CXX_FLAGS=-std=c++17' '-DCMAKE_CXX_FLAGS_DEBUG=-g -march=x86-64-v3' -DCMAKE_CXX_FLAGS_RELEASE=-O1"
    shell(f"CC=no-such-compiler cmake -G 'Ninja Multi-Config' -S '{SOURCE}' -B build {flags}")

    shell("cmake --build build --config Release && cmake --build build --config Debug --target first_netbake")
    assert shell("build/Release/host") == "72"
    assert not [name for name, kind in symbols(["-D", "build/Release/libplugin.so"]).items() if name[:4] == "netb"]
    for configuration, level in {"Release": "x86-64-v2", "Debug": "x86-64-v3"}.items():
        [target] = json.loads(Path(f"build/first.netbake/{configuration}/first.netbake.json").read_bytes())["targets"]
        assert f"-mcpu={level}" in target


@pytest.mark.thorough
def test_mistakes_stop_the_build_with_their_cause(shell):
    edit(SOURCE / "blocks.yaml", "op: relu", "op: rleu")
    shell(f"cmake -G Ninja -S '{SOURCE}' -B build")
    assert re.search(r'blocks.yaml:5:\d+: .*unknown op "rleu"', shell("! cmake --build build"))

    edit(SOURCE / "CMakeLists.txt", "batch=1", "batch=1 --target s390x")
    assert "but the C compiler builds for" in shell("! cmake --build build")

    edit(SOURCE / "CMakeLists.txt", "read_digit C", "read_digit NONE")
    assert "needs C or CXX among the languages" in shell(f"! cmake -S '{SOURCE}' -B none")
    edit(SOURCE / "CMakeLists.txt", "netbake REQUIRED", "netbake 999 REQUIRED")
    assert f"version: {netbake.__version__}" in shell(f"! cmake -S '{SOURCE}' -B newer")
