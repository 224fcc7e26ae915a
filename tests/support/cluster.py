"""A real Kubernetes cluster of one node, in private namespaces. It has no Services and no DNS."""

import json
import os
import secrets
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import trustme

from tests.support.debian import cni_plugins
from tests.support.images import Item, TestLayout
from tests.support.namespaces import Namespaces, private_namespaces
from tests.support.registry import Registry
from tests.support.tools import conda_environment, tool

NODE = "node1"
ROLE = Path(__file__).parents[2] / "docs/kubernetes-role.yaml"
_PACKAGES = ["kubernetes-server=1.34", "kubernetes-node=1.34", "kubernetes-client=1.34", "etcd"]
_NODE_ADDRESS = "10.77.0.1"
_PRIVATE_FOLDERS = ["/run", "/var/log", "/var/lib", "/opt"]
# The kubelet insists on these settings, which are the whole machine's, so it sees stand-ins.
_KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}
_CONTAINERD = """
version = 2
root = "{folder}/containerd"
state = "/run/containerd"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni = {{bin_dir = "{plugins}", conf_dir = "{folder}/cni"}}
"""


@dataclass
class OneNodeCluster:
    namespaces: Namespaces
    registry: Registry  # The node can pull from it.
    programs: Path

    @property
    def admin_config(self):
        return self.namespaces.folder / "admin.json"

    def kubectl(self, *arguments, input=None, check=True):
        """As the administrator, from inside `namespaces.network()`. Returns what it printed."""
        cache = f"--cache-dir={self.namespaces.folder}/kubectl"
        command = [
            self.programs / "kubectl",
            f"--kubeconfig={self.admin_config}",
            cache,
            *arguments,
        ]
        done = subprocess.run(command, input=input, capture_output=True, text=True)
        assert done.returncode == 0 or not check, f"{arguments} failed:\n{done.stderr}"
        return done.stdout if done.returncode == 0 else ""

    def write_kubeconfig(self, file, user, namespace="default"):
        authority = str(self.namespaces.folder / "ca.pem")
        cluster = {"server": "https://127.0.0.1:6443", "certificate-authority": authority}
        context = {"cluster": "test", "user": "test", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": context}],
        }
        file.write_text(json.dumps(config))
        return file

    def advertise(self, resource, count):
        """Give the node a resource that it only counts, as a stand-in for a device plugin."""
        amounts = {resource: str(count)}
        patch = json.dumps({"status": {"capacity": amounts, "allocatable": amounts}})
        self.kubectl("patch", "node", NODE, "--subresource=status", "--patch", patch)


@contextmanager
def running_cluster(folder):
    programs, plugins = conda_environment("kubernetes", _PACKAGES) / "bin", cni_plugins()
    with (
        private_namespaces(folder, _PRIVATE_FOLDERS) as namespaces,
        namespaces.registry() as registry,
    ):
        cluster = OneNodeCluster(namespaces, registry, programs)
        with namespaces.network():
            _prepare_node(namespaces)
            _start_api_server(cluster)
            _start_runtime(cluster, plugins)
            namespaces.wait_until(
                lambda: cluster.kubectl("get", "--raw=/readyz", check=False), "the API server"
            )
            _start_controllers(cluster)
            _start_kubelet(cluster)
            untainted = "jsonpath={.items[?(@.spec.taints)].kind}/{.items[*].kind}"
            namespaces.wait_until(
                lambda: (
                    cluster.kubectl("get", "nodes,sa", "-o", untainted) == "/Node ServiceAccount"
                ),
                "the node",
            )
        yield cluster


def _prepare_node(namespaces):
    for setting, value in _KERNEL_SETTINGS.items():
        if os.path.exists(f"/proc/sys/{setting}"):
            file = f"/run/{Path(setting).name}"
            namespaces.shell(f"echo {value} > {file}; mount --bind {file} /proc/sys/{setting}")
    namespaces.shell(
        f"hostname {NODE}; mount --make-rshared /; ip link add node0 type bridge;"
        f"ip address add {_NODE_ADDRESS}/24 dev node0; ip link set node0 up"
    )


def _start_api_server(cluster):
    namespaces, folder, token = cluster.namespaces, cluster.namespaces.folder, secrets.token_hex()
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    certificate.private_key_pem.write_to_path(folder / "accounts.pem")
    (folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
    cluster.write_kubeconfig(cluster.admin_config, {"token": token})
    namespaces.start(cluster.programs / "etcd", "--data-dir=/run/etcd", "--unsafe-no-fsync")
    namespaces.start(
        cluster.programs / "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        *("--bind-address=127.0.0.1", f"--advertise-address={_NODE_ADDRESS}"),
        *("--tls-cert-file=server.pem", "--tls-private-key-file=server.pem"),
        *("--token-auth-file=tokens.csv", "--authorization-mode=RBAC"),
        "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
        "--service-account-key-file=accounts.pem",
        "--service-account-signing-key-file=accounts.pem",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-cluster-ip-range=10.79.0.0/24",
        "--kubelet-preferred-address-types=InternalIP",
    )


def _start_runtime(cluster, plugins):
    folder = cluster.namespaces.folder
    layout = TestLayout(folder / "pause")
    sleep = Item(Path(tool("busybox")).read_bytes(), mode=0o755)
    layout.image([{"/sleep": sleep}], config={"Entrypoint": ["/sleep", "infinity"]})
    pause = cluster.registry.push(layout, "pause")
    addresses = {"type": "host-local", "subnet": "10.78.0.0/24", "dataDir": "/run/ipam"}
    bridge = {"type": "bridge", "bridge": "cni0", "isGateway": True, "ipam": addresses}
    network = {"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]}
    (folder / "cni").mkdir()
    (folder / "cni/10.conflist").write_text(json.dumps(network))
    settings = _CONTAINERD.format(folder=folder, pause=pause, plugins=plugins)
    (folder / "containerd.toml").write_text(settings)
    cluster.namespaces.start(tool("containerd"), "--config=containerd.toml")


def _start_controllers(cluster):
    common = [f"--kubeconfig={cluster.admin_config}", "--leader-elect=false", "--secure-port=0"]
    cluster.namespaces.start(cluster.programs / "kube-scheduler", *common)
    cluster.namespaces.start(
        cluster.programs / "kube-controller-manager",
        *common,
        *("--root-ca-file=ca.pem", "--service-account-private-key-file=accounts.pem"),
        "--flex-volume-plugin-dir=/run/flex",
        "--node-monitor-grace-period=10m",  # The machine may be busy.
    )


def _start_kubelet(cluster):
    settings = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": _NODE_ADDRESS,
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "resolvConf": "",
        "volumePluginDir": "/run/flex",
        # The rest keeps it from managing the machine, which is not its own.
        "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "evictionHard": {"memory.available": "1Mi"},
        "failCgroupV1": False,
        "failSwapOn": False,
        "featureGates": {"KubeletInUserNamespace": True},
        "imageGCHighThresholdPercent": 100,
        "localStorageCapacityIsolation": False,
        "makeIPTablesUtilChains": False,
        "oomScoreAdj": 0,
        "protectKernelDefaults": True,
    }
    (cluster.namespaces.folder / "kubelet.json").write_text(json.dumps(settings))
    cluster.namespaces.start(
        cluster.programs / "kubelet",
        *("--config=kubelet.json", f"--kubeconfig={cluster.admin_config}"),
        *(f"--node-ip={_NODE_ADDRESS}", "--cert-dir=/run/kubelet"),
    )
