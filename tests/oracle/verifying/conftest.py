import pytest


@pytest.fixture(autouse=True)
def elsewhere(tmp_path_factory, monkeypatch):
    """Keep saved cases out of the tree. It is one folder, so that workers share a fork server."""
    monkeypatch.chdir(tmp_path_factory.getbasetemp())
