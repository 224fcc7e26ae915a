"""A rollout of a model's only replica."""

import json
import time

import pytest

from tests.support.fleet import compose_plugin, fleet_of, scripted_base, states
from tests.support.project import topstitch

ALONE = ("--untested", "--service", "a", "--allow-downtime")


@pytest.fixture
def fleet(project, docker, registry, name):
    scripted_base(project)
    with fleet_of(project, docker, registry, name, compose_plugin()) as fleet:
        del fleet.ports["b"]
        fleet.release("--untested")
        fleet.compose("up", "-d", "a")
        fleet.wait()
        yield fleet


def test_the_only_replica_is_switched_and_a_crash_is_rolled_back(fleet):
    new = fleet.release("--untested")
    assert "--allow-downtime" in fleet.rollout(*ALONE[:-1], expect=1).stderr
    fleet.project.run("rollout", fleet.file, *ALONE[:-1], expect=2)
    fleet.project.run("rollout", fleet.file, *ALONE, "--drain", "true", expect=2)

    started = time.time()
    done = fleet.rollout(*ALONE, undrain="sleep 1")

    assert (states(done), fleet.calls) == ({"a": "switched"}, ["drain a", "undrain a"])
    # One quiet second, and the undrain command's.
    assert 2 < done.result["downtime_seconds"] < time.time() - started

    fleet.release("--untested", entrypoint=["sh", "-c", "exit 7"])
    text = topstitch("rollout", fleet.project.file, fleet.file, *ALONE, expect=1).stdout

    assert f"a: rolled back to {new}; the service was down for " in text
    assert fleet.running() == [new]


@pytest.mark.slow
def test_downtime_is_counted_across_an_interruption(fleet):
    fleet.release("--untested")

    stuck = fleet.rollout(*ALONE, undrain="false", expect=3).result
    entry = json.loads(fleet.journal.read_text())
    fleet.journal.write_text(json.dumps({**entry, "down_since": entry["down_since"] - 1000}))
    resumed = fleet.rollout(*ALONE).result

    assert (stuck["state"], resumed["state"]) == ("drained", "switched")
    assert resumed["downtime_seconds"] > stuck["downtime_seconds"] + 1000
