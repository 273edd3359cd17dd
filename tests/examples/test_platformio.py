"""examples/platformio builds unchanged in PlatformIO, whose packages have small stand-ins here."""

import json
import os
import re
import subprocess

import pytest

from benchmarks.installed import installed
from support import needs
from support.builds import Result
from support.examples import copy_example, mirror_weights
from support.specs import Project

pytestmark = pytest.mark.thorough

PAGE = (needs.ROOT / "docs" / "microcontrollers.md").read_text("utf-8").partition("## PlatformIO")[2]

# As the real platforms do, these choose the compiler and its flags only after the project's `pre:` script has run.
NATIVE = """
env = DefaultEnvironment()
del env["CC"], env["CXX"]
env.Tool("gcc")
env.Tool("g++")
Default(env.BuildProgram())
"""
STM32 = """
env = DefaultEnvironment()
tools = {"AR": "gcc-ar", "CC": "gcc", "CXX": "g++", "RANLIB": "gcc-ranlib"}
env.Replace(PROGNAME="firmware", PROGSUFFIX=".elf", **{name: f"arm-none-eabi-{tool}" for name, tool in tools.items()})
machine = ["-Os", "-mthumb", f"-mcpu={env.BoardConfig().get('build.cpu')}"]
env.Append(CCFLAGS=[*machine, "-ffunction-sections", "-fdata-sections", "-Wall"])
env.Append(CPPDEFINES=[("F_CPU", "$BOARD_F_CPU")])
env.Append(LINKFLAGS=[*machine, "-Wl,--gc-sections,--relax"], LIBS=["c", "gcc", "m"])
Default(env.BuildProgram())
"""
BOARD = {
    "name": "STM32F405RG",
    "url": "",
    "vendor": "",
    "build": {"cpu": "cortex-m4", "f_cpu": "168000000L", "mcu": "stm32f405rg"},
    "upload": {"maximum_ram_size": 128 << 10, "maximum_size": 1 << 20},
}

# PlatformIO would download what it misses. This ends it before it can.
OFFLINE = """
import os, sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname"):
        print("PlatformIO tried to use the network", flush=True)
        os._exit(1)
sys.addaudithook(refuse)
from platformio.__main__ import main
sys.exit(main(["pio", *sys.argv[1:]]))
"""


def add_package(folder, kind, version, files):
    """Makes it look installed."""
    about = {"name": folder.name, "version": version}
    record = {**about, "type": kind, "spec": {"owner": "platformio", "name": folder.name}}
    manifest = "platform.json" if kind == "platform" else "package.json"
    for name, text in {manifest: json.dumps({**about, "title": ""}), ".piopm": json.dumps(record), **files}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return copy_example("platformio", tmp_path_factory.mktemp("platformio") / "my work")


@pytest.fixture(scope="module")
def shell(project, tmp_path_factory):
    """What a line prints in the project, where `pio` has netbake's wheel."""
    for program in ("pio", "arm-none-eabi-gcc", "qemu-system-arm"):
        needs.program(program)
    core = tmp_path_factory.mktemp("core")
    add_package(core / "packages/tool-scons", "tool", "4.41101.0", {"scons.py": "import SCons.__main__\n"})
    add_package(core / "platforms/native", "platform", "1.0.0", {"builder/main.py": NATIVE})
    stm32 = {"builder/main.py": STM32, "boards/genericSTM32F405RG.json": json.dumps(BOARD)}
    add_package(core / "platforms/ststm32", "platform", "1.0.0", stm32)
    (core / "pio").write_text(f"#!{installed(core)}{OFFLINE}")
    (core / "pio").chmod(0o755)
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | {
        "PATH": f"{core}{os.pathsep}{os.environ['PATH']}",
        "PLATFORMIO_CORE_DIR": str(core),
        "PLATFORMIO_SETTING_ENABLE_TELEMETRY": "no",
        "PLATFORMIO_DISABLE_UPGRADE_CHECK": "true",
    }

    def run(line):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        done = subprocess.run(line, shell=True, cwd=project, env=variables, text=True, timeout=300, **streams)
        assert done.returncode == 0, done.stdout
        return done.stdout

    return run


def test_both_programs_run_and_follow_new_weights(project, shell):
    before = {*project.rglob("*")}
    building, *programs = re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1].splitlines()
    assert "warning" not in shell(building).lower()
    assert [shell(line) for line in programs] == ["it is a 1\n"] * 2
    assert {path.relative_to(project).parts[0] for path in {*project.rglob("*")} - before} == {".pio"}
    report = json.loads((project / ".pio/build/stm32/models/digits.netbake.json").read_text())
    assert "cortex-m4" in report["targets"][0]
    assert not re.search("^(netbake|Compiling|Linking) ", shell(building), re.MULTILINE)

    mirror_weights(Project(project), project.parents[1])
    result = Result(0, shell(building))
    assert result.steps == {"import": 2, "params": 2} and "Compiling" not in result.text
    assert [shell(line) for line in programs] == ["it is a 8\n"] * 2


def test_editors_find_the_headers_and_cleaning_works(project, shell):
    includes = json.loads(shell("pio project metadata -e stm32 --json-output"))["stm32"]["includes"]["build"]
    models = project / ".pio/build/stm32/models"
    assert {models, models / "netbake.runtime/include"} <= {project / folder for folder in includes}
    shell("pio run -e stm32 -t compiledb")
    assert "src/main.c" in [entry["file"] for entry in json.loads((project / "compile_commands.json").read_text())]
    shell("pio run -e stm32 -t clean")
    assert not models.exists()
