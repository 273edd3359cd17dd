import pytest

from support.specs import Project


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A folder that is also the working directory."""
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)
