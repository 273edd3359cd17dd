import pytest

from support.builds import VERSIONS, Build


@pytest.fixture
def build(tmp_path):
    return Build(tmp_path / "project").add_model()


@pytest.fixture(params=VERSIONS)
def any_build(tmp_path, request):
    """On the newest SCons and on the oldest, for whatever rests on its internals."""
    return Build(tmp_path / "project", request.param).add_model()
