"""A rollout of a model's only replica."""

import json
import time

import pytest

from tests.support.fleet import SCRIPTED, compose_plugin, fleet_of, scripted_base, states
from tests.support.project import topstitch
from topstitch.deploy.rollout import switching
from topstitch.deploy.rollout.traffic import Traffic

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


def test_a_rollback_whose_undrain_fails_is_resumed_only_to_undrain(fleet):
    (old,) = fleet.images
    fleet.release("--untested", entrypoint=[*SCRIPTED, "--reply", "!!!!"])

    stuck = fleet.rollout(*ALONE, undrain="false", expect=1)
    restored = fleet.container("a")["Id"]

    assert "a went back to its previous image" in stuck.stderr
    assert "the undrain command for a exited" in stuck.stderr
    assert "--undrain again" in fleet.project.run("rollout", fleet.file, *ALONE, expect=2).stderr
    assert states(fleet.rollout(*ALONE, expect=1)) == {"a": "rolled back"}
    assert (fleet.container("a")["Id"], fleet.running()) == (restored, [old])
    assert fleet.calls == ["drain a", "undrain a", "undrain a"]


def test_with_no_balancer_an_interruption_is_no_outage_while_the_server_answers(fleet, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    def rollout(expect, *options):
        return fleet.project.run("rollout", fleet.file, *ALONE, *options, expect=expect)

    fleet.release("--untested")
    with monkeypatch.context() as waiting:
        waiting.setattr(Traffic, "wait_until_idle", interrupt)
        assert ("drained" in rollout(130).stderr, fleet.journal.exists()) == (False, False)
    with monkeypatch.context() as checking:
        checking.setattr(switching, "run_checks", interrupt)
        assert "a has not finished its turn" in rollout(130).stderr
    entry = json.loads(fleet.journal.read_text())

    assert states(rollout(0, "--dry-run")) == {"a": "interrupted"}
    outage = entry["ready_at"] - entry["down_since"]
    assert rollout(0).result["downtime_seconds"] == pytest.approx(outage, abs=0.001)
