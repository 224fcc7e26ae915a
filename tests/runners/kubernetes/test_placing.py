"""Tests are placed in GPU pools, and in namespaces with quotas, Pod Security or a queue."""

import json
import os
import re
import subprocess
import time
from dataclasses import replace

import pytest

from tests.support.cluster import NODE
from tests.support.faulty_registry import Answer, fronting
from tests.support.images import PYTHON_ENV, distribution, python_layer
from tests.support.lowest_versions import lowest_python, source_path
from tests.support.scripted_image import MEND, scripted_base

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("kubernetes")]

FIX = {"file": "app/core.py", "replace": "41", "with": "42"}
XE = "gpu.intel.com/xe"


def patched(project, image, **keys):
    app = distribution("app", {"app/__init__.py": "", "app/core.py": "answer = 41\n"})
    project.base.image([python_layer(), app], config={"Env": PYTHON_ENV})
    project.recipe(project.patch("fix", FIX), image=image, **keys)


def enforced_quota(tenant, hard):
    tenant.kubectl("create", "quota", "team", f"--hard={hard}")
    tenant.wait_until(lambda: tenant.listed("quota")[0]["status"].get("used"), "the quota")


def test_a_tainted_gpu_pool(project, tenant):
    scripted_base(project)
    profile = {"gpu_resource": XE, "kubernetes": {"nodeSelector": {"kubernetes.io/hostname": NODE}}}
    project.recipe(
        image=tenant.image,
        config={"env": {"A": "1"}},
        profiles={"p": profile},
        smoke={"serve": "p"},
    )
    tenant.kubectl("taint", "node", NODE, f"{XE}=present:NoSchedule")
    try:
        assert project.run("publish", "--start-timeout", 60).result["published"]
    finally:
        tenant.kubectl("taint", "node", NODE, f"{XE}-")


def test_a_quota_and_pod_security_together(project, tenant):
    patched(project, tenant.image, smoke={"run": "id -u; touch $HOME/a", "stdout": "65534"})
    enforced_quota(tenant, "requests.cpu=1,limits.cpu=1,memory=1Gi,limits.memory=2Gi")
    level = "pod-security.kubernetes.io/enforce=restricted"
    tenant.kubectl("label", "namespace", tenant.namespace, level)

    done = project.run("publish", "--start-timeout", 120)

    assert done.result["published"]
    assert done.stderr.count("tests run as user 65534") == done.stderr.count("cpu: 1 and") == 1


def test_running_out_of_the_memory_that_a_quota_leaves_is_no_verdict(project, tenant):
    greedy = {"run": ["python3", "-c", "b'x' * 2**30"]}
    project.base.image([python_layer()], config={"Env": PYTHON_ENV})
    project.recipe(image=tenant.image, config={"env": {"A": "1"}}, smoke=greedy)
    enforced_quota(tenant, "limits.memory=128Mi")

    assert "under the quota" in project.run("publish", expect=3).stdout


def test_a_queue_gets_its_label_on_every_job_and_pod(project, tenant):
    """An admission policy stands in for the queue."""
    policy = {
        "matchConstraints": {
            "resourceRules": [
                {"apiGroups": [group], "apiVersions": ["v1"], "operations": ["CREATE"]}
                | {"resources": [resource]}
                for group, resource in (("batch", "jobs"), ("", "pods"))
            ],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": tenant.namespace}},
        },
        "validations": [{"expression": "object.metadata.?labels.?queue.orValue('') == 'gpu'"}],
    }
    binding = {"policyName": tenant.namespace, "validationActions": ["Deny"]}
    about = {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "metadata": {"name": tenant.namespace},
    }
    for kind, spec in (("", policy), ("Binding", binding)):
        resource = {**about, "kind": f"ValidatingAdmissionPolicy{kind}", "spec": spec}
        tenant.kubectl("apply", "--filename=-", input=json.dumps(resource))
    trial = ("create", "job", "trial", "--image=none", "--dry-run=server")
    tenant.wait_until(lambda: not tenant.kubectl(*trial, check=False), "the policy")

    queued = {"kubernetes": {"metadata": {"labels": {"queue": "gpu"}}}}
    patched(project, tenant.image, profiles={"p": queued})

    assert project.run("publish").result["published"]


def test_a_pull_that_fails_once_and_then_is_slow_is_waited_for(project, tenant, cluster):
    failed = []

    def flaky(request):
        if "containerd" not in request.headers.get("User-Agent", ""):
            return None
        if not failed and not re.search("ErrImagePull|BackOff", json.dumps(tenant.listed("pods"))):
            return Answer(500, b"unknown error")
        if not failed:
            failed.append(True)
            time.sleep(3)
        # The front gives the length of the body that it holds, which containerd needs from HEAD.
        return front.forward(replace(request, method="GET"))

    with fronting(cluster.registry.host) as front:
        front.on("/manifests/", flaky)
        patched(project, f"{front.host}/{tenant.namespace}", smoke={"run": "true"})
        done = project.run("publish", "--start-timeout", 120)

    assert (done.result["published"], bool(failed)) == (True, True)


@pytest.fixture(scope="module")
def lowest():
    """Installed before the test enters the cluster's network."""
    return lowest_python()


def test_the_lowest_versions_of_the_dependencies_publish(project, lowest, tenant):
    scripted_base(project, "!!!!")
    pod = {
        "nodeSelector": {"kubernetes.io/hostname": NODE},
        "tolerations": [{"operator": "Exists"}],
    }
    project.recipe(
        project.patch("mend", MEND),
        image=tenant.image,
        profiles={"p": {"kubernetes": pod, "ready_timeout": 60}},
        smoke={"serve": "p"},
    )

    command = [lowest, "-m", "topstitch", "publish", project.file]
    subprocess.run(command, env=os.environ | source_path(), check=True)

    assert len(tenant.tags) == 1
