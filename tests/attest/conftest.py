import pytest

from tests.support.watched_registry import watching


@pytest.fixture
def watched(registry):
    with watching(registry) as relay:
        yield relay
