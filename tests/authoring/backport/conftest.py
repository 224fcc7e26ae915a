import pytest

from tests.support.authoring import release
from tests.support.git_host import GitHost


@pytest.fixture
def start(project, tmp_path, monkeypatch):
    """Release these modules as 1.0, in the base and upstream, and return the repository."""

    def with_modules(below=(), **modules):
        release(project, "1.0", below=below, **modules)
        project.recipe()
        repository = GitHost(tmp_path / "host", monkeypatch).repository("acme/server")
        files = {f"src/app/{name}.py": text for name, text in {"__init__": "", **modules}.items()}
        repository.commit("Start", files, tag="v1.0")
        return repository

    return with_modules
