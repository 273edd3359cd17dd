"""What some tests need from the machine. Users get a skip with the reason; CI must have it all."""

import functools
import os
import shutil
import subprocess
import sys
import urllib.request
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"


def missing(reason):
    if os.environ.get("CI") == "true":
        pytest.fail(f"CI must run this test, but it {reason}")
    pytest.skip(reason)


def shared(*parts):
    """A path in the folder of published models and cases that lies beside the checkout."""
    path = SHARED.joinpath(*parts)
    if not path.exists():
        missing(f"needs {Path('..', 'shared', *parts)}")
    return path


def program(name):
    return shutil.which(name) or shutil.which(name, path="/usr/sbin") or missing(f"needs the program {name}")


@functools.cache
def _reaches_model_hub():
    url = "https://huggingface.co/timm/resnet18.a1_in1k/resolve/main/config.json"
    try:
        urllib.request.urlopen(url, timeout=30).close()
    except OSError:
        return False
    return True


def model_hub():
    if not _reaches_model_hub():
        missing("needs the network, to download from huggingface.co")


def wheel(requirement, folder):
    """The archive of a published package, which is not installed."""
    command = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", "--retries=0", requirement]
    if subprocess.run(command, cwd=folder, capture_output=True, check=False).returncode:
        missing(f"needs the network, to download {requirement}")
    return zipfile.Path(*folder.glob("*.whl"))
