"""What the cluster does is never a verdict on the image, and nothing stays behind."""

import asyncio
import json
import signal
import socket
import subprocess
import sys

import pytest

from tests.support.cluster import NODE
from tests.support.images import python_layer
from tests.support.project import TOPSTITCH
from tests.support.scripted_image import scripted_base
from topstitch.runners.kubernetes import forwarding

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("kubernetes")]

SHORT_LEASE = """\
from topstitch.cli.main import main
from topstitch.runners.kubernetes import job
job.LEASE_SECONDS, job.KEPT_SECONDS = 8, 0
main()
"""


def said(project, *flags, expect=3):
    done = project.run("publish", *flags, expect=expect)
    assert not project.lock.exists()
    return done.stdout


def served(project, tenant, **profile):
    scripted_base(project)
    project.recipe(image=tenant.image, profiles={"p": profile}, smoke={"serve": "p"})


def test_a_missing_gpu(project, tenant):
    served(project, tenant, gpus=1)

    assert "Insufficient nvidia.com/gpu" in said(project, "--start-timeout", 8)
    assert tenant.tags == []


def test_an_arm_image_asks_for_an_arm_node(project, tenant):
    project.base.image([python_layer()], architecture="arm64")
    project.recipe(image=tenant.image, config={"env": {"A": "1"}})

    assert "didn't match Pod's node affinity/selector" in said(project, "--start-timeout", 3)


def test_a_pull_that_fails(project, tenant):
    sidecar = {"name": "absent", "image": f"{tenant.image}:absent"}
    served(project, tenant, kubernetes={"initContainers": [sidecar]})

    assert "ErrImagePull" in said(project).replace("ImagePullBackOff", "ErrImagePull")


def test_a_quota(project, tenant):
    served(project, tenant)
    tenant.kubectl("create", "quota", "none", "--hard=pods=0")

    assert "quota" in said(project, "--start-timeout", 8)


def test_a_denial(project, tenant):
    served(project, tenant)

    assert "does not let you create Jobs" in said(project, "--namespace", "default")


@pytest.mark.parametrize(
    "profile", [{"ulimits": "nofile=9"}, {"devices": "/dev/kvm"}, {"mounts": "./a:/a"}], ids=str
)
def test_what_has_no_meaning_in_a_cluster_is_refused_by_name(project, tenant, profile):
    served(project, tenant, **profile)

    assert f"`{next(iter(profile))}" in said(project, expect=2)


def test_a_tunnel_is_kept_alive_and_its_loss_is_no_verdict(project, tenant, monkeypatch):
    served(project, tenant, args=["--seconds-to-first-token", "6"])
    monkeypatch.setattr(forwarding, "_HEARTBEAT_SECONDS", 2)
    copy = forwarding._copy_both_ways

    async def breaking(reader, writer, tunnel):
        own = tunnel.get_extra_info("socket")
        cut = asyncio.get_running_loop().call_later(3, own.shutdown, socket.SHUT_RDWR)
        try:
            await copy(reader, writer, tunnel)
        finally:
            cut.cancel()

    with monkeypatch.context() as broken:
        broken.setattr(forwarding, "_copy_both_ways", breaking)
        assert "the connection to the cluster broke" in said(project)
    assert project.run("publish").result["published"]


@pytest.fixture
def waiting(project, tenant, monkeypatch):
    """Starts a publish whose server, which has a secret, never gets ready."""
    monkeypatch.setenv("KEY", "s3cret")
    served(project, tenant, entrypoint=["sleep", "601"], secrets="KEY")

    def start(command=TOPSTITCH):
        process = subprocess.Popen(
            [*command, "publish", project.file, "--json"],
            stdout=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        return process, tenant.running_pod("601")

    return start


def test_an_eviction(tenant, waiting):
    process, pod = waiting()
    name = pod["metadata"]["name"]
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    path = f"/api/v1/namespaces/{tenant.namespace}/pods/{name}/eviction"

    tenant.kubectl("create", "--raw", path, "--filename=-", input=json.dumps(eviction))

    assert "evict" in process.communicate()[0].lower()
    assert (process.returncode, pod["spec"]["nodeName"]) == (3, NODE)
    assert "s3cret" not in json.dumps(pod)


def test_ctrl_c_removes_the_job(tenant, waiting):
    process, _ = waiting()

    process.send_signal(signal.SIGINT)

    process.communicate()
    assert (process.returncode, tenant.listed("jobs,pods")) == (130, [])


def test_after_kill_9_the_cluster_cleans_up(tenant, waiting):
    process, _ = waiting([sys.executable, "-c", SHORT_LEASE])

    process.kill()

    process.communicate()
    assert {each["kind"] for each in tenant.listed()} == {"Job", "Pod", "Secret"}
    tenant.wait_until(lambda: not tenant.listed(), "the clean-up")
