"""Replicas behind HAProxy are switched and rolled back while clients stream."""

import pytest

from tests.support.balancer import running_haproxy, streaming_load
from tests.support.fleet import compose_plugin, fleet_of, scripted_base, states
from tests.support.llama import LLAMA_CONFIG, MODEL, llama_layer


def switch_then_roll_back(fleet, model, bad_arguments, *options):
    fleet.release(*options)
    fleet.start()
    volumes = [fleet.container(service)["Mounts"][0]["Name"] for service in "ab"]
    good = fleet.release(*options)
    with (
        running_haproxy(fleet.project.folder, fleet.ports) as proxy,
        streaming_load(proxy.port, model) as load,
    ):
        hooks = {"drain": proxy.command("drain"), "undrain": proxy.command("ready")}
        load.wait_for("a", "b")
        switched = fleet.rollout(*options, **hooks)
        load.wait_for("a", "b")
        untouched = fleet.container("b")["Id"]

        fleet.release(*options, cmd=bad_arguments)
        refused = fleet.rollout(*options, **hooks, expect=1)
        load.wait_for("a", "b")

    print(f"{len(load.answers)} streams ended well and {len(load.failures)} failed")
    assert load.failures == []
    assert states(switched) == {"a": "switched", "b": "switched"}
    assert states(refused) == {"a": "rolled back", "b": "pending"}
    assert "completion failed" in refused.stderr
    assert "!!!!" in refused.stderr
    assert fleet.running() == [good, good]
    assert fleet.container("b")["Id"] == untouched
    assert [fleet.container(service)["Mounts"][0]["Name"] for service in "ab"] == volumes
    assert not fleet.journal.exists()


@pytest.mark.slow
def test_no_request_fails(project, docker, registry, name):
    scripted_base(project)
    with fleet_of(project, docker, registry, name, compose_plugin()) as fleet:
        switch_then_roll_back(fleet, "scripted", ["--reply", "!" * 64])


@pytest.mark.slow
@pytest.mark.xdist_group("llama")
def test_no_request_to_a_real_model_fails(project, docker, registry, name):
    project.base.image([llama_layer()], config=LLAMA_CONFIG)
    with fleet_of(project, docker, registry, name, compose_plugin()) as fleet:
        switch_then_roll_back(fleet, MODEL, ["--grammar", 'root ::= "!"{64}'], "--untested")


@pytest.mark.slow
def test_without_the_drain_requests_do_fail(project, docker, registry, name):
    """The load would notice a rollout that dropped requests."""
    scripted_base(project)
    with fleet_of(project, docker, registry, name, compose_plugin()) as fleet:
        fleet.release("--untested")
        fleet.start()
        fleet.release("--untested")
        with (
            running_haproxy(project.folder, fleet.ports) as proxy,
            streaming_load(proxy.port, "scripted") as load,
        ):
            fleet.rollout("--untested", "--drain-delay", "0")

    assert load.failures
