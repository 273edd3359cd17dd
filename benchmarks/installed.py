"""netbake as users install it, away from the checkout."""

from __future__ import annotations

import subprocess
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path


def run(*command: str | Path, cwd: Path | None = None) -> str:
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def from_wheel(folder: Path) -> Path:
    checkout = Path(__file__).resolve().parents[1]
    run(sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}", cwd=checkout)
    return next(folder.glob("*.whl"))


def installed(folder: Path, source: Callable[[Path], str | Path] = from_wheel) -> Path:
    """The Python of a new virtual environment in `folder`, with `netbake` beside it. Run them with no PYTHONPATH."""
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    # The dependencies come from this environment. Its own .pth files, which lead to the checkout, are not read.
    packages, python = next((folder / "venv").glob("lib/*/site-packages")), folder / "venv/bin/python"
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    run(python, "-m", "pip", "install", *options, source(folder / "source"))
    return python
