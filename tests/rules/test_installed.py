"""A user's project builds with netbake installed as users install it."""

import shutil

import pytest

from benchmarks.installed import from_wheel, installed, run
from support import needs
from support.builds import Build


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
    build.python = installed(tmp_path, source)
    build.variables.pop("PYTHONPATH", None)

    build.scons("-j2")
    assert run(build.folder / "classify") == "class 9, score 0.71\n"
    assert "PASS tiny" in build.scons("test").text
    assert str(needs.ROOT / "compiler") not in (build.folder / ".sconsign.netbake").read_text()
