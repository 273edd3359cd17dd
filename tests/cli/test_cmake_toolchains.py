"""examples/cmake with toolchain files. What cannot run here is linked."""

import json
import re
import shlex
from pathlib import Path

import pytest

from support import needs, systems
from support.examples import SEVEN, copy_example
from support.programs import CORTEX_M4, symbols

pytestmark = pytest.mark.thorough


@pytest.fixture
def build(project, shell):
    """Builds with a toolchain file that sets these CMAKE_ variables, and gives the model's targets."""
    needs.program("cmake"), needs.program("ninja")
    example = copy_example("cmake", project.folder / "my copy")

    def run(*, including="", **variables):
        lines = [f'set(CMAKE_{name} [[{value}]] CACHE STRING "")' for name, value in variables.items()]
        project.write("toolchain.cmake", "\n".join([including and f"include([[{including}]])", *lines]))
        shell(f"cmake -G Ninja -S '{example}' -B build --toolchain \"$PWD/toolchain.cmake\"")
        assert "netbake: warning" not in shell("cmake --build build")
        return json.loads(Path("build/digits.netbake/digits.netbake.json").read_bytes())["targets"]

    return run


def test_mingw(build, shell):
    only_the_root = {f"FIND_ROOT_PATH_MODE_{kind}": "ONLY" for kind in ("PROGRAM", "PACKAGE")}
    tools = {"C_COMPILER": needs.program(f"{systems.MINGW}gcc"), "MAKE_PROGRAM": needs.program("ninja")}
    targets = build(SYSTEM_NAME="Windows", FIND_ROOT_PATH="/usr/x86_64-w64-mingw32", **tools, **only_the_root)
    assert all("-windows-gnu" in target for target in targets)
    assert shell(f"{shlex.join(systems.wine())} build/read_digit.exe").startswith(SEVEN)


def test_emscripten(build, shell, monkeypatch):
    for name, value in systems.EMSCRIPTEN_VARIABLES.items():
        monkeypatch.setenv(name, value)
    root = shell(f"{needs.program('em-config')} EMSCRIPTEN_ROOT").strip()
    [target] = build(including=f"{root}/cmake/Modules/Platform/Emscripten.cmake", C_FLAGS_INIT="-msimd128")
    assert "simd128" in target
    assert shell(f"{shlex.join(systems.emscripten())} build/read_digit.js").startswith(SEVEN)


def test_bare_metal(build):
    [target] = build(
        SYSTEM_NAME="Generic",
        C_COMPILER=CORTEX_M4.tool("gcc"),
        C_FLAGS_INIT=shlex.join(CORTEX_M4.flags),
        EXE_LINKER_FLAGS_INIT="--specs=rdimon.specs -Wl,--gc-sections",
    )
    assert "-mcpu=cortex-m4" in target
    linked = symbols(["build/read_digit"], CORTEX_M4)
    assert "netbake_run" in linked
    assert "netbake_register_func" not in linked


def test_clang_cl(build, shell):
    compiler, target, *flags = systems.clang_cl()
    targets = build(
        SYSTEM_NAME="Windows",
        C_COMPILER=compiler,
        C_COMPILER_TARGET=target.partition("=")[2],
        C_FLAGS_INIT=shlex.join([*flags, "/W4", "/WX"]),
        LINKER=needs.program("lld-link"),
        AR=needs.program("llvm-lib"),
        EXE_LINKER_FLAGS_INIT=shlex.join([*systems.LLD_FLAGS, "/manifest:no"]),
        C_STANDARD_LIBRARIES="",
        TRY_COMPILE_TARGET_TYPE="STATIC_LIBRARY",
    )
    assert all("-windows-msvc" in target for target in targets)
    assert shell(f"{shlex.join(systems.wine())} build/read_digit.exe").startswith(SEVEN)


def test_a_universal_program_for_macos(project, build, shell, monkeypatch):
    for name, program in {"lipo": "llvm-lipo-14", "ld": "ld64.lld-14"}.items():
        Path("bin").mkdir(exist_ok=True)
        Path("bin", name).symlink_to(needs.program(program))
    Path("sdk/usr/lib").mkdir(parents=True)
    Path("sdk/usr/lib/libm.a").write_text("!<arch>\n")
    compiler, target, *flags = systems.apple_clang()
    targets = build(
        SYSTEM_NAME="Darwin",
        C_COMPILER=compiler,
        C_COMPILER_TARGET=target.partition("=")[2],
        C_FLAGS_INIT=shlex.join([*flags, f"-B{project.folder}/bin"]),
        OSX_ARCHITECTURES="arm64;x86_64",
        OSX_DEPLOYMENT_TARGET="11.3",
        OSX_SYSROOT=project.folder / "sdk",
        INSTALL_NAME_TOOL=needs.program("llvm-install-name-tool-14"),
        C_CREATE_STATIC_LIBRARY=f"{needs.program('llvm-libtool-darwin-14')} -static -o <TARGET> <OBJECTS>",
        EXE_LINKER_FLAGS_INIT="-fuse-ld=lld -nostdlib -undefined dynamic_lookup",
        TRY_COMPILE_TARGET_TYPE="STATIC_LIBRARY",
    )
    triples = {re.search(r"-mtriple=(\S+)", target)[1] for target in targets}
    assert triples == {"x86_64-apple-macosx11.3.0", "arm64-apple-macosx11.3.0"}
    for architecture in ("arm64", "x86_64"):
        assert " _netbake_run\n" in shell(f"llvm-nm --arch={architecture} --defined-only build/read_digit")
