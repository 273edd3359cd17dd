import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from netbake.cli import main
from support.specs import Project


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The working directory, with this Python's `netbake` and `scons` on the path."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    for name in ("CC", "CFLAGS", "AR", "MAKEFLAGS", "MAKELEVEL"):
        monkeypatch.delenv(name, raising=False)
    return Project(tmp_path)


@pytest.fixture
def netbake(project, capsys):
    """Runs the command in this process."""

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([*map(str, arguments)])
        return Outcome(ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def shell(project):
    """What a command line prints. It must succeed."""

    def run(line):
        done = subprocess.run(line, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert done.returncode == 0, done.stdout
        return done.stdout

    return run
