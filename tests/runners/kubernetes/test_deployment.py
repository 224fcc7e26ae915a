"""The steps of docs/rollout.md for a Deployment, as they stand there."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.project import topstitch
from tests.support.scripted_image import scripted_base

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("kubernetes")]

PAGE = (Path(__file__).parents[3] / "docs/rollout.md").read_text().partition("## Kubernetes")[2]
STEPS = re.search(r"```sh\n(.*?)```", PAGE, re.DOTALL)[1]


def test_pin_apply_and_go_back(project, tenant, cluster, tmp_path):
    scripted_base(project)
    probe = {"httpGet": {"path": "/health", "port": 8000}, "periodSeconds": 1}
    container = {"name": "vllm", "image": tenant.image, "readinessProbe": probe}
    spec = {
        "selector": {"matchLabels": {"app": "vllm"}},
        "strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
        "template": {"metadata": {"labels": {"app": "vllm"}}, "spec": {"containers": [container]}},
    }
    about = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "vllm"}}
    project.write("k8s/deployment.yaml", {**about, "spec": spec})
    project.write("k8s/kustomization.yaml", {"resources": ["deployment.yaml"]})
    token = tenant.kubectl("config", "view", "--raw", "-o=jsonpath={.users[0].user.token}")
    env = {
        **os.environ,
        "PATH": f"{Path(sys.executable).parent}:{cluster.programs}:{os.environ['PATH']}",
        "KUBECONFIG": str(
            cluster.write_kubeconfig(tmp_path / "admin", {"token": token}, tenant.namespace)
        ),
        "KUBECACHEDIR": str(tmp_path / "kubectl"),
    }

    def deployed(steps):
        subprocess.run(["sh", "-ec", steps], cwd=project.folder, env=env, check=True)
        pods = (pod for pod in tenant.listed("pods") if "deletionTimestamp" not in pod["metadata"])
        return [pod["status"]["containerStatuses"][0]["imageID"].partition("@")[2] for pod in pods]

    digests = []
    for number in "12":
        keys = {"base": "oci:../base:1.0", "image": tenant.image, "config": {"env": {"A": number}}}
        recipe = project.write("recipes/vllm.yaml", keys)
        digests.append(topstitch("publish", recipe, "--json").result["digest"])
        assert deployed(STEPS) == digests[-1:]

    assert deployed(STEPS.replace(" k8s/\n", " k8s/ --previous\n", 1)) == digests[:1]
    tenant.kubectl("delete", "deployment", "vllm", "--cascade=foreground")
