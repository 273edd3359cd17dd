"""A user's project builds with netbake installed as users install it."""

import shutil
import subprocess
import sys
import sysconfig

import pytest

from support import needs
from support.builds import Build


def run(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def from_wheel(folder):
    run(sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}", cwd=needs.ROOT)
    return next(folder.glob("*.whl"))


def from_git(folder):
    """A repository of the files that git would take, so that uncommitted work is tested too."""
    git = needs.program("git")
    for name in ("compiler", "runtime", "site_scons"):
        shutil.copytree(needs.ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in (".gitignore", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(needs.ROOT / name, folder)
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "--quiet"], ["add", "."], [*identity, "commit", "--message=Everything"]):
        run(git, *arguments, cwd=folder)
    return f"git+{folder.as_uri()}"


@pytest.mark.parametrize("source", [from_wheel, pytest.param(from_git, marks=pytest.mark.thorough)])
def test_the_example_builds_unchanged(tmp_path, source):
    build = Build(shutil.copytree(needs.shared("example"), tmp_path / "example"))
    build.python = tmp_path / "venv/bin/python"
    build.variables.pop("PYTHONPATH", None)
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    # The dependencies come from this environment. Its own .pth files, which lead to the checkout, are not read.
    packages = next((tmp_path / "venv").glob("lib/*/site-packages"))
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", f"--target={packages}"]
    run(sys.executable, "-m", "pip", "install", *options, source(tmp_path / "source"))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))

    build.scons("-j2")
    assert run(build.folder / "classify") == "class 9, score 0.71\n"
    assert "PASS tiny" in build.scons("test").text
    assert str(needs.ROOT / "compiler") not in (build.folder / ".sconsign.netbake").read_text()
