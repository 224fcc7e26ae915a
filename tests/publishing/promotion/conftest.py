import pytest

from tests.support.faulty_registry import fronting
from tests.support.registry import running_registry
from topstitch.registry import retry


@pytest.fixture(scope="session")
def production(tmp_path_factory):
    with running_registry(tmp_path_factory.mktemp("production")) as running:
        yield running


@pytest.fixture
def front(production, monkeypatch):
    """Records the requests to the production registry, and can make them fail."""
    monkeypatch.setattr(retry, "sleep", lambda seconds: None)
    with fronting(production.host) as running:
        yield running
