import json
import secrets
from dataclasses import dataclass

import pytest

from tests.support.cluster import ROLE, OneNodeCluster, running_cluster


@dataclass
class Tenant:
    """A namespace, and a user who has only the shipped Role there, and no Docker."""

    cluster: OneNodeCluster
    namespace: str

    @property
    def image(self):
        return f"{self.cluster.registry.host}/{self.namespace}"

    @property
    def tags(self):
        """Without those that stand in for the referrers API."""
        tags = self.cluster.registry.tags(self.namespace)
        return [tag for tag in tags if not tag.startswith("sha256-")]

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl(f"--namespace={self.namespace}", *arguments, **options)

    def listed(self, kinds="jobs,pods,secrets"):
        return json.loads(self.kubectl("get", kinds, "--output=json"))["items"]

    def wait_until(self, is_so, what):
        self.cluster.namespaces.wait_until(is_so, what)

    def running_pod(self, marker):
        """Wait for the one whose command holds that text."""

        def found():
            pods = (pod for pod in self.listed("pods") if marker in json.dumps(pod["spec"]))
            return [pod for pod in pods if pod["status"]["phase"] == "Running"]

        self.wait_until(found, "the pod")
        return found()[0]


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with running_cluster(tmp_path_factory.mktemp("cluster")) as running:
        with running.namespaces.network():
            running.advertise("gpu.intel.com/xe", 1)
        yield running


@pytest.fixture
def tenant(cluster, tmp_path, monkeypatch, no_docker):
    tenant = Tenant(cluster, f"t{secrets.token_hex(5)}")
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.setenv("TOPSTITCH_RUNNER", "kubernetes")
    with cluster.namespaces.network():
        tenant.kubectl("create", "namespace", tenant.namespace)
        tenant.kubectl("apply", "--filename", ROLE)
        token = tenant.kubectl("create", "token", "topstitch").strip()
        cluster.write_kubeconfig(tmp_path / "kubeconfig", {"token": token}, tenant.namespace)
        yield tenant
        assert tenant.listed("jobs,pods") == []
        tenant.wait_until(lambda: not tenant.listed("secrets"), "the removal of the Secrets")
