import pytest

from tests.support.fleet import compose_plugin, fleet_of, scripted_base


@pytest.fixture
def fleet(project, docker, registry, name):
    scripted_base(project)
    with fleet_of(project, docker, registry, name, compose_plugin()) as fleet:
        fleet.release("--untested")
        fleet.start()
        yield fleet
