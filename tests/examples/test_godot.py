"""examples/godot builds unchanged, with a stand-in for godot-cpp. What cannot run here is linked."""

import configparser
import json
import shutil
from pathlib import Path

import pytest

from support import needs, systems
from support.builds import Build
from support.examples import copy_example
from support.programs import run

pytestmark = pytest.mark.thorough

STAND_IN = Path(__file__).with_name("godot-cpp")
MANIFEST = configparser.ConfigParser(converters={"text": json.loads})
MANIFEST.read(needs.ROOT / "examples/godot/reader.gdextension")
ENTRY = MANIFEST["configuration"].gettext("entry_symbol")

# There is no SDK here. The symbols that its libm would supply are left for the loader.
EMPTY_LIBRARY = """\
--- !tapi-tbd
tbd-version: 4
targets: [x86_64-macos, arm64-macos]
install-name: /usr/lib/libm.dylib
...
"""


@pytest.fixture
def project(tmp_path):
    project = Build(copy_example("godot", tmp_path))
    shutil.copytree(STAND_IN, project.folder / "godot-cpp")
    project.variables |= systems.EMSCRIPTEN_VARIABLES
    return project


def library(project, key, *arguments):
    """Builds it, and finds it as the engine would."""
    project.scons(f"platform={key.partition('.')[0]}", *arguments)
    return project.folder / MANIFEST["libraries"].gettext(key)


def test_a_host_loads_it_on_linux(project):
    built = library(project, "linux.x86_64")
    run("gcc", STAND_IN / "host.c", "-ldl", "-o", host := project.folder / "host")
    assert run(host, built, ENTRY) == "it is a 1\n"
    exported = run("nm", "--dynamic", "--defined-only", built)
    assert ENTRY in exported and "digits" not in exported and "netbake" not in exported
    [report] = project.folder.glob("build/*/digits.netbake.json")
    assert len(json.loads(report.read_text())["targets"]) == 3  # -march=x86-64 gets every level


def test_a_host_loads_it_on_windows(project):
    gcc, wine = needs.program(systems.MINGW + "gcc"), systems.wine()
    built = library(project, "windows.x86_64")
    run(gcc, STAND_IN / "host.c", "-o", host := project.folder / "host.exe")
    assert run(*wine, host, built.name, ENTRY, cwd=built.parent) == "it is a 1\n"


def test_it_links_as_a_side_module_for_the_web(project):
    needs.program("emcc")
    script = """const module = new WebAssembly.Module(fs.readFileSync(process.argv[1]));
    for (const list of ["exports", "imports"]) console.log(WebAssembly.Module[list](module).map(x => x.name).join(" "));
    console.log(WebAssembly.Module.customSections(module, "dylink.0").length)"""
    exports, imports, sections = run(needs.program("node"), "-e", script, library(project, "web.wasm32")).splitlines()
    assert ENTRY in exports.split() and sections == "1"
    assert "digits" not in imports and "netbake" not in imports


def test_it_links_for_both_kinds_of_mac(project):
    (lipo := project.folder / "tools/lipo").parent.mkdir()
    lipo.symlink_to(needs.program("llvm-lipo-14"))
    (lipo.parent / "libm.tbd").write_text(EMPTY_LIBRARY)
    project.variables["PATH"] = f"{lipo.parent}:{project.variables['PATH']}"
    linking = f"-nostdlib -fuse-ld=lld -mlinker-version=609 -L{lipo.parent}"
    built = library(project, "macos", f"clang={' '.join(systems.apple_clang())}", f"linking={linking}")
    for architecture in ("x86_64", "arm64"):
        names = [needs.program("llvm-nm"), f"--arch={architecture}", "--just-symbol-name", built]
        assert {f"_{ENTRY}", "_digits_run", "_netbake_run"} <= {*run(*names, "--defined-only").split()}
        assert not [
            name for name in run(*names, "--undefined-only").split() if name.startswith(("_digits", "_netbake"))
        ]
