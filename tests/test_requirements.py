"""./sconsw installs each list of pins only when it is used, and each list is complete."""

import collections
import importlib.metadata
import shutil
import subprocess
import sys

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support import needs

LISTS = [needs.ROOT / "requirements.txt", *sorted((needs.ROOT / "requirements").glob("*.txt"))]


def applies(requirement):
    return requirement.marker is None or requirement.marker.evaluate({"extra": ""})


def own_pins(path):
    lines = (line.partition("#")[0].strip() for line in path.read_text().splitlines())
    return [Requirement(line) for line in lines if line and not line.startswith("-r ")]


def all_pins(path):
    included = [path.parent / line[3:] for line in path.read_text().splitlines() if line.startswith("-r ")]
    return [*own_pins(path), *(pin for other in included for pin in all_pins(other))]


def test_no_package_is_pinned_twice():
    counts = collections.Counter(canonicalize_name(pin.name) for path in LISTS for pin in own_pins(path))
    assert [name for name, count in counts.items() if count > 1] == []


@pytest.mark.parametrize("path", LISTS, ids=lambda path: path.name)
def test_a_list_has_all_that_its_packages_need(path):
    pinned = {canonicalize_name(pin.name) for pin in all_pins(path) if applies(pin)}
    try:
        declared = [line for name in [*pinned, "netbake"] for line in importlib.metadata.requires(name) or []]
    except importlib.metadata.PackageNotFoundError:
        needs.missing(f"needs the packages of requirements/{path.name}")
    needed = {canonicalize_name(need.name) for need in map(Requirement, declared) if applies(need)}
    assert needed - pinned <= {"openvino-telemetry", "pip", "portalocker", "requests", "torch"}


@pytest.fixture
def sconsw(tmp_path):
    """Runs the script with a .venv whose python only prints its arguments, and returns the lists that it installs."""
    shutil.copytree(needs.ROOT / "requirements", tmp_path / "requirements")
    for file in ("sconsw", "requirements.txt", "pyproject.toml"):
        shutil.copy(needs.ROOT / file, tmp_path)
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/pyvenv.cfg").write_text(f"command = {sys.executable} -m venv {tmp_path.resolve()}/.venv\n")
    for name in ("python", "pip"):
        (program := tmp_path / ".venv/bin" / name).write_text('#!/bin/sh\necho "$@"\n')
        program.chmod(0o755)

    def run(*arguments):
        done = subprocess.run([tmp_path / "sconsw", *arguments], capture_output=True, text=True, check=True)
        *installs, last = done.stdout.splitlines()
        assert last.split() == ["-m", "SCons", *arguments]
        return [line.split()[-1] for line in installs if "--requirement" in line]

    return run


def test_each_list_is_installed_when_first_used_and_after_a_change(sconsw, tmp_path):
    assert sconsw("demo") == ["requirements.txt"]
    assert sconsw("//models/digits:digits_test", "netbake-test") == []
    assert sconsw("-Q", "test") == ["requirements/test.txt"]
    assert sconsw("test", "bench") == ["requirements/bench.txt"]
    with (tmp_path / "requirements/peers.txt").open("a") as file:
        file.write("# changed\n")
    assert sconsw("bench") == ["requirements.txt", "requirements/bench.txt"]
