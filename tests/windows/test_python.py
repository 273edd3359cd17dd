"""The command and the rules in a real Python for Windows, under Wine."""

import shutil
import sys
from pathlib import Path

import pytest
import safetensors.numpy

from support.programs import DIGITS, run
from support.windows_python import WindowsPython, windows_path

pytestmark = pytest.mark.thorough

TARGET = "llvm -mtriple=x86_64-pc-windows-msvc"
MODELS = "my modèls 模型"  # cp1252 has one of these letters, and not the others

SCONSTRUCT = f"""
import netbake

env = Environment(tools=[netbake.tool])
netbake.cache(env, "#.cache")
SConscript("{MODELS}/SConscript", variant_dir="build", duplicate=False, exports="env")
"""

SCONSCRIPT = f"""
Import("env")
env.ModelLibrary(name="digits", src="digits.yaml", target="{TARGET}")
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    return WindowsPython(tmp_path_factory.mktemp("windows"))


@pytest.fixture
def models(tmp_path):
    (tmp_path / MODELS).mkdir()
    for name in ("digits.yaml", "digits.safetensors"):
        shutil.copy(DIGITS / name, tmp_path / MODELS)
    return tmp_path / MODELS


def steps(text):
    return {line.split()[1] for line in text.splitlines() if line.startswith("netbake ")}


def test_it_builds_what_linux_builds(python, models, tmp_path):
    """One test, since each that pytest sent to another process would install Python again."""
    flags = ["--runtime=source", f"--target={TARGET}", "--depfile=out/digits.d"]
    python.run("-m", "netbake", "compile", rf"{MODELS}\digits.yaml", "-o", r"out\a b", *flags, cwd=tmp_path)
    made = {path: path.read_bytes() for path in (tmp_path / "out").rglob("*.*")}
    shutil.rmtree(tmp_path / "out")
    run(sys.executable, "-m", "netbake", "compile", f"{MODELS}/digits.yaml", "-o", "out/a b", *flags, cwd=tmp_path)
    assert len(made) == 6 and [path.name for path, content in made.items() if path.read_bytes() != content] == []

    (tmp_path / "SConstruct").write_text(SCONSTRUCT, encoding="utf-8")
    (models / "SConscript").write_text(SCONSCRIPT)
    scons, archive = ["-m", "SCons", "-Q", "-j2", f"//{MODELS}:digits"], tmp_path / "build" / "digits.lib"
    assert "codegen" in steps(python.run(*scons, cwd=tmp_path))
    assert archive.read_bytes() == made[tmp_path / "out" / "a b" / archive.name]
    assert steps(python.run(*scons, cwd=tmp_path)) == set()
    weights = safetensors.numpy.load_file(models / "digits.safetensors")
    safetensors.numpy.save_file({name: 2 * value for name, value in weights.items()}, models / "digits.safetensors")
    assert steps(python.run(*scons, cwd=tmp_path)) == {"import", "params"}

    assert python.run(windows_path(Path(__file__).with_name("on_windows.py")), cwd=tmp_path) == "done\n"
