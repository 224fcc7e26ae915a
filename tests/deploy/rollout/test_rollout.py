"""A rollout's guards, its failures and its resumption, on real containers."""

import json
import subprocess

import pytest
import yaml
from filelock import FileLock

from tests.support.balancer import streaming_load
from tests.support.fleet import (
    SCRIPTED,
    SECRET,
    compose_plugin,
    fleet_of,
    scripted_base,
    standalone_compose,
    states,
)
from tests.support.project import TOPSTITCH
from tests.support.tools import run
from topstitch.deploy.rollout.replicas import Replicas
from topstitch.deploy.rollout.traffic import Traffic

QUICK = ("--untested", "--drain-delay", "0")
CRASH = ["sh", "-c", "echo no GPU for $HF_TOKEN; exit 7"]


@pytest.fixture
def fleet(project, docker, registry, name):
    scripted_base(project)
    with fleet_of(project, docker, registry, name, compose_plugin()) as fleet:
        fleet.release("--untested")
        fleet.start()
        yield fleet


def interrupt(monkeypatch, owner, method, call=1):
    """Ctrl-C arrives as the method is called for the `call`th time."""
    real, calls = getattr(owner, method), []

    def interrupted(*arguments):
        calls.append(arguments)
        if len(calls) == call:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(owner, method, interrupted)


def test_faults_that_can_be_known_beforehand_touch_no_replica(fleet):
    old, new = fleet.images[0], fleet.release("--untested")

    def refusal(*options, expect=2):
        return fleet.rollout(*options, expect=expect).json["errors"][0]["message"]

    assert "published untested" in refusal(expect=1)
    assert "no service c" in refusal(*QUICK, "--service", "c")
    assert "no check" in refusal(*QUICK, "--check", "completoin")
    assert "no test" in refusal(*QUICK, "--checks-of", "serves")
    assert "has no container" in refusal(*QUICK, "-p", f"{fleet.name}-other")
    one_url = [f"--url={service}=127.0.0.1:{fleet.ports['a']}" for service in "ab"]
    assert "one URL" in refusal(*QUICK, *one_url)
    assert "no other healthy replica" in refusal(*QUICK, "--service", "a", expect=1)
    with FileLock(f"{fleet.journal}.lock"):
        assert "another rollout" in refusal(*QUICK, expect=3)
    assert states(fleet.rollout(*QUICK, "--dry-run")) == {"a": "pending", "b": "pending"}
    fleet.journal.write_text("{")
    assert "journal is damaged" in refusal(*QUICK)
    fleet.file = fleet.file.rename(fleet.file.with_name("other.yaml"))
    assert "started with compose.yaml" in refusal(*QUICK)
    fleet.file.write_text(fleet.file.read_text().replace(new, f"{fleet.repository}:latest"))
    assert "not a digest that the lock records" in refusal(*QUICK, expect=1)

    assert (fleet.calls, fleet.running()) == ([], [old, old])


def test_the_last_healthy_replica_is_never_drained(fleet):
    old, new = fleet.images[0], fleet.release("--untested")
    first = fleet.container("a")["Id"]

    # The other one dies during the drain.
    done = fleet.rollout(*QUICK, drain=f"docker kill {fleet.container('b')['Id']}", expect=1)

    assert "no other healthy replica" in done.stderr
    assert (fleet.calls, fleet.container("a")["Id"]) == (["drain a", "undrain a"], first)
    assert fleet.running() == [old, old]

    fleet.rollout(*QUICK)

    assert fleet.calls[2:] == ["drain b", "undrain b", "drain a", "undrain a"]
    assert fleet.running() == [new, new]


@pytest.mark.slow
def test_a_drain_that_fails_or_does_nothing_leaves_the_replica_in_service(fleet):
    fleet.release("--untested")
    first = fleet.container("a")["Id"]

    failed = fleet.rollout(*QUICK, drain="echo no such server; exit 4", expect=3)
    with streaming_load(fleet.ports["a"], "scripted"):
        busy = fleet.rollout("--untested", "--drain-timeout", "1", expect=1)

    assert "exited with code 4\n    no such server" in failed.stderr
    assert "still in flight" in busy.stderr
    assert fleet.calls == ["drain a", "undrain a"] * 2
    assert fleet.container("a")["Id"] == first
    assert not fleet.journal.exists()


def test_an_interrupted_rollout_resumes_from_every_step(fleet, monkeypatch):
    new = fleet.release("--untested")
    arguments = [fleet.project.file, *fleet.arguments(drain="kill -9 $PPID"), *QUICK]
    assert subprocess.run([*TOPSTITCH, "rollout", *arguments], capture_output=True).returncode == -9
    for owner, method in [
        (Replicas, "recreate"),
        (Replicas, "wait_until_ready"),
        (Traffic, "undrain"),
    ]:
        interrupt(monkeypatch, owner, method)
        assert "a stays drained" in fleet.rollout(*QUICK, expect=130).stderr
        assert json.loads(fleet.journal.read_text())["previous"] == fleet.images[0]
    run("git", "init", "-q", fleet.file.parent)
    assert run("git", "-C", fleet.file.parent, "status", "--porcelain") == "?? compose.yaml\n"
    recreated = fleet.container("a")["Id"]

    assert states(fleet.rollout(*QUICK)) == {"a": "switched", "b": "switched"}

    assert fleet.calls == ["drain a"] * 3 + ["undrain a", "drain b", "undrain b"]
    assert (fleet.running(), fleet.container("a")["Id"]) == ([new, new], recreated)
    assert states(fleet.rollout(*QUICK)) == {"a": "current", "b": "current"}


@pytest.mark.slow
def test_an_interrupted_rollback_is_finished(fleet, monkeypatch):
    old = fleet.images[0]
    fleet.release("--untested", entrypoint=CRASH)
    interrupt(monkeypatch, Replicas, "recreate", call=2)
    fleet.rollout(*QUICK, expect=130)

    assert states(fleet.rollout(*QUICK, expect=1)) == {"a": "rolled back", "b": "pending"}
    assert (fleet.calls, fleet.running()) == (["drain a", "undrain a"], [old, old])


@pytest.mark.slow
def test_standalone_compose_rolls_a_crash_back(
    project, docker, registry, name, tmp_path, monkeypatch
):
    scripted_base(project)
    programs = standalone_compose(tmp_path / "bin")
    with fleet_of(project, docker, registry, name, [programs / "docker-compose"]) as fleet:
        old = fleet.release("--untested")
        fleet.start()
        fleet.release("--untested", entrypoint=CRASH)
        with monkeypatch.context() as patch:
            patch.setenv("PATH", str(programs))
            done = fleet.rollout(*QUICK, expect=1)

        assert states(done) == {"a": "rolled back", "b": "pending"}
        assert fleet.running() == [old, old]
    assert "exited with code 7" in done.stderr
    assert "no GPU for ***" in done.stderr
    assert SECRET not in done.stderr + done.stdout


@pytest.mark.slow
def test_a_replica_that_cannot_go_back_stays_drained_until_it_can(fleet):
    new = fleet.release("--untested")
    sound = fleet.file.read_text()
    fleet.file.write_text(sound.replace("  a:\n", "  a:\n    command: [--health, '503']\n"))

    done = fleet.rollout(*QUICK, "--ready-timeout", "2", expect=1)

    assert (states(done), fleet.calls) == ({"a": "drained", "b": "pending"}, ["drain a"])
    fleet.file.write_text(sound)
    assert states(fleet.rollout(*QUICK, expect=1))["a"] == "rolled back"
    fleet.rollout(*QUICK)
    assert fleet.running() == [new, new]


@pytest.mark.slow
def test_servers_of_other_models_are_no_stand_ins_and_gauges_are_required(fleet):
    command = "  b:\n    command: [--model, other, --has-metrics, 'false']\n"
    fleet.file.write_text(fleet.file.read_text().replace("  b:\n", command))
    fleet.start()
    fleet.release("--untested")

    assert "--drain-delay" in fleet.rollout("--untested", expect=2).stderr
    assert "no other healthy replica serves scripted" in fleet.rollout(*QUICK, expect=1).stderr
    assert fleet.calls == []


@pytest.mark.slow
def test_a_replica_started_by_tag_goes_back_to_its_very_image(fleet):
    old = fleet.container("a")["Image"]
    fleet.api.tag(old, fleet.repository, "moving")
    pinned = fleet.file.read_text()
    fleet.file.write_text(pinned.replace(fleet.images[0], f"{fleet.repository}:moving"))
    fleet.start()
    fleet.release("--untested", entrypoint=[*SCRIPTED, "--fault", "status"])

    assert states(fleet.rollout(*QUICK, expect=1))["a"] == "rolled back"
    assert fleet.container("a")["Config"]["Image"] == old


@pytest.mark.slow
def test_a_recipes_checks_reach_a_replica_that_publishes_no_port(fleet):
    fleet.release("--untested")
    compose, recipe = (yaml.safe_load(f.read_text()) for f in (fleet.file, fleet.project.file))
    del compose["services"]["a"]["ports"]
    fleet.file.write_text(yaml.safe_dump(compose))
    checks = ["tool_call", {"completion": {"expect": "harbour"}}]
    recipe["profiles"] = {"plain": {"port": 8000}}
    recipe["smoke"] = {"name": "serves", "serve": "plain", "checks": checks}
    fleet.project.file.write_text(yaml.safe_dump(recipe))

    first = fleet.rollout("--untested", "--checks-of", "serves").json["results"][0]

    assert first["state"] == "switched"
    assert [check["name"] for check in first["checks"]] == ["tool_call", "completion"]
    assert not fleet.container("a")["HostConfig"]["PortBindings"]
