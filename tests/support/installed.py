"""netbake as users install it, away from the checkout."""

import subprocess
import sys
import sysconfig

from support import needs


def run(*command, cwd=None):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


def from_wheel(folder):
    run(sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={folder}", cwd=needs.ROOT)
    return next(folder.glob("*.whl"))


def installed(folder, source=from_wheel):
    """The Python of a new virtual environment in `folder`. Run it with no PYTHONPATH."""
    run(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    # The dependencies come from this environment. Its own .pth files, which lead to the checkout, are not read.
    packages = next((folder / "venv").glob("lib/*/site-packages"))
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", f"--target={packages}"]
    run(sys.executable, "-m", "pip", "install", *options, source(folder / "source"))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "venv/bin/python"
