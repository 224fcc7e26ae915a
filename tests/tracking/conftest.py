import pytest

from tests.support.git_host import GitHost
from tests.support.github import running_github


@pytest.fixture
def git_host(tmp_path, monkeypatch):
    return GitHost(tmp_path / "host", monkeypatch)


@pytest.fixture
def upstream(git_host):
    repository = git_host.repository("acme/server")
    repository.commit("Start", {"a.py": "one\n"}, tag="v1.0")
    return repository


@pytest.fixture
def github(git_host, monkeypatch):
    with running_github(monkeypatch) as server:
        yield server
