import os

import pytest

from support.specs import Project


@pytest.fixture(scope="session", autouse=True)
def step_cache(tmp_path_factory):
    """Tests leave the user's cache alone. They share their own, which spares most of them building the runtime."""
    top = tmp_path_factory.getbasetemp()
    os.environ["NETBAKE_CACHE"] = str((top.parent if "PYTEST_XDIST_WORKER" in os.environ else top) / "cache")
    os.environ.pop("NETBAKE_CACHE_SIZE", None)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A folder that is also the working directory."""
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)
