"""Convert a container spec to a pod's spec, refusing settings that a cluster cannot honour."""

import base64
import re
from collections.abc import Iterator, Sequence
from typing import NoReturn

from topstitch.container import FILES_FOLDER, CannotRunError, ContainerSpec, is_cdi_name
from topstitch.errors import InputError
from topstitch.oci.manifest import Json
from topstitch.runners.kubernetes.pod_fields import merged, own_container, pod_fields

CONTAINER = "main"
_NVIDIA = "nvidia.com/gpu"
# A device plugin gives a pod these along with the GPU.
_GPU_DEVICES = ("/dev/dri", "/dev/kfd", "/dev/nvidia", "/dev/accel")
# vLLM's and SGLang's flags, whose values multiply to the number of GPUs that a server takes.
_PARALLEL_SIZES = [
    re.compile(rf"""(?<!\S)(?:--{kind}[-_]parallel[-_]size|--?{short}(?:-size)?)[= ]+["']?(\d+)""")
    for kind, short in (("tensor", "tp"), ("pipeline", "pp"), ("data", "dp"))
]
_LARGEST_SECRET = 1 << 20
_SECURITY_OPTIONS: dict[str, Json] = {
    "seccomp=unconfined": {"seccompProfile": {"type": "Unconfined"}},
    "seccomp=builtin": {"seccompProfile": {"type": "RuntimeDefault"}},
    "apparmor=unconfined": {"appArmorProfile": {"type": "Unconfined"}},
    "label=disable": {"seLinuxOptions": {"type": "spc_t"}},
    "no-new-privileges": {"allowPrivilegeEscalation": False},
    "no-new-privileges=true": {"allowPrivilegeEscalation": False},
    "no-new-privileges=false": {},
}


def pod_spec(spec: ContainerSpec, secret: str) -> Json:
    """Build the pod's spec for a container. `secret` names the Secret with its `secret_data`."""
    fields = pod_fields(spec.kubernetes)
    theirs = own_container(fields)
    replaced = [mount.get("mountPath") for mount in theirs.get("volumeMounts", [])]
    volumes = list(_volumes(spec, replaced))
    mounts = [{"name": f"topstitch-{n}", **mount} for n, (_, mount) in enumerate(volumes)]
    sources = [{"name": f"topstitch-{n}", **source} for n, (source, _) in enumerate(volumes)]
    if spec.files:
        sources.append(
            {"name": "topstitch", "secret": {"secretName": secret, "defaultMode": 0o755}}
        )
        mounts += [
            {"name": "topstitch", "mountPath": f"{FILES_FOLDER}/{name}", "subPath": f"file-{n}"}
            for n, name in enumerate(spec.files)
        ]
    container = {**_container(spec, secret), "volumeMounts": mounts}
    pod: Json = {
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        # A Service named vllm would set VLLM_PORT to a URL, which stops the server.
        "enableServiceLinks": False,
        "hostIPC": spec.ipc == "host",
        "securityContext": {"supplementalGroups": list(map(_group, spec.groups))},
        "volumes": sources,
        # GPU pools are tainted with their resource's name, and not every cluster adds this.
        "tolerations": [{"key": name, "operator": "Exists"} for name in gpu_request(spec)],
    }
    if not spec.network:
        pod |= {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["127.0.0.1"]}}
    sidecars = [each for each in fields.get("containers", []) if "image" in each]
    pod = merged(pod, fields) | {"containers": [merged(container, theirs), *sidecars]}
    return {**pod, "nodeSelector": _node_selector(spec, pod.get("nodeSelector", {}))}


def secret_data(spec: ContainerSpec) -> dict[str, str]:
    """The data of a Job's Secret: the spec's secret variables and its files, in Base64.

    Files go there so that they need no further permission, such as for ConfigMaps.
    """
    data = {f"env-{name}": value.encode() for name, value in spec.secrets.items()}
    data |= {f"file-{n}": content for n, content in enumerate(spec.files.values())}
    if sum(map(len, data.values())) > _LARGEST_SECRET:
        raise CannotRunError(
            f"a cluster takes at most 1 MiB of files for a test: {', '.join(spec.files)}",
            "Put large files in the image, or on a volume.",
        )
    return {key: base64.b64encode(content).decode() for key, content in data.items()}


def gpu_request(spec: ContainerSpec) -> dict[str, str]:
    """The GPU resource and count to request. Empty if none."""
    if spec.gpus and spec.gpus.startswith("device="):
        _refuse(f"gpus: {spec.gpus}", "Give a count; the cluster chooses the devices.")
    if not spec.gpus and not spec.gpu_resource:
        return {}
    count = spec.gpus if spec.gpus and spec.gpus != "all" else str(_gpus_taken(spec))
    return {spec.gpu_resource or _NVIDIA: count}


def _gpus_taken(spec: ContainerSpec) -> int:
    """How many GPUs the server's arguments take. With fewer, a sound image would fail to start."""
    command = " ".join([*(spec.entrypoint or ()), *(spec.args or ())])
    tensor, pipeline, data = (int(["1", *each.findall(command)][-1]) for each in _PARALLEL_SIZES)
    # SGLang then divides the tensor-parallel ranks, and adds none.
    return max(1, tensor * pipeline * (1 if "--enable-dp-attention" in command else data))


def _container(spec: ContainerSpec, secret: str) -> Json:
    """Translate a spec to the `containers` entry of a pod."""
    env: list[Json] = [
        {"name": name, "value": _literal(value)}
        for name, value in spec.env.items()
        if name not in spec.secrets
    ]
    env += [
        {"name": name, "valueFrom": {"secretKeyRef": {"name": secret, "key": f"env-{name}"}}}
        for name in spec.secrets
    ]
    container: Json = {
        "name": CONTAINER,
        "image": spec.image,
        "imagePullPolicy": "IfNotPresent",
        "env": env,
        "resources": {"limits": gpu_request(spec)},
        "securityContext": _security_context(spec),
    }
    if spec.workdir:
        container["workingDir"] = spec.workdir
    if spec.entrypoint is not None:
        container["command"] = [_literal(word) for word in (*spec.entrypoint, *(spec.args or ()))]
    elif spec.args:
        container["args"] = list(map(_literal, spec.args))
    if spec.port:
        container["readinessProbe"] = {"tcpSocket": {"port": spec.port}, "periodSeconds": 1}
    return container


def _literal(text: str) -> str:
    """Escape each `$`, since the kubelet would expand $(NAME) and turn a shell's $$ into $."""
    return text.replace("$", "$$")


def _security_context(spec: ContainerSpec) -> Json:
    """Translate a spec's user and privileges to a securityContext, refusing what has none."""
    if spec.ulimits:
        _refuse("ulimits", "Remove it, and set the limits in the nodes' container runtime.")
    context: Json = {"privileged": True} if spec.privileged else {}
    if spec.user:
        numbers = ["0" if each == "root" else each for each in spec.user.split(":")]
        if not all(map(str.isdecimal, numbers)):
            _refuse(f"user: {spec.user}", "Give the user's number.")
        context |= zip(("runAsUser", "runAsGroup"), map(int, numbers), strict=False)
    if spec.cap_add:
        context["capabilities"] = {"add": list(spec.cap_add)}
    for option in spec.security_opt:
        if option not in _SECURITY_OPTIONS:
            _refuse(f"security_opt: {option}", "Set a `securityContext` under `kubernetes`.")
        context |= _SECURITY_OPTIONS[option]
    return context


def _group(group: str) -> int:
    """Parse a group's number. A cluster cannot take a group's name."""
    if not group.isdecimal():
        _refuse(f"groups: {group}", "Give the group's number.")
    return int(group)


def _volumes(spec: ContainerSpec, replaced: Sequence[str]) -> Iterator[tuple[Json, Json]]:
    """Yield each volume's source and its mount.

    `replaced` lists the paths at which the profile's `kubernetes` key mounts its own volumes.
    """

    def comes_with_gpu(path: str) -> bool:
        """Whether a device is one that the requested GPU brings into the pod anyway."""
        return bool(spec.gpu_resource or spec.gpus) and path.startswith(_GPU_DEVICES)

    for name in spec.scratch:
        yield {"emptyDir": {}}, {"mountPath": f"{FILES_FOLDER}/{name}"}
    if spec.shm:
        unit = {"b": "", "k": "Ki", "m": "Mi", "g": "Gi"}[spec.shm[-1]]
        memory = {"medium": "Memory", "sizeLimit": spec.shm[:-1] + unit}
        yield {"emptyDir": memory}, {"mountPath": "/dev/shm"}
    for device in spec.devices:
        if is_cdi_name(device):
            _refuse(f"devices: {device}", "Ask for it with `gpus` and `gpu_resource`.")
        if not comes_with_gpu(device):
            _refuse(
                f"devices: {device}",
                "A cluster grants devices as resources: give a profile `gpu_resource`, such as"
                " gpu.intel.com/xe or amd.com/gpu.",
            )
    for volume in spec.volumes:
        if volume.target in replaced or comes_with_gpu(volume.source):
            continue
        if not volume.is_named:
            _refuse(
                f"mounts: {volume.source}:{volume.target}",
                f"Name a claim, as NAME:{volume.target}, or mount a volume at {volume.target}"
                " under `kubernetes`.",
            )
        claim = {"persistentVolumeClaim": {"claimName": volume.source}}
        yield claim, {"mountPath": volume.target, "readOnly": volume.read_only}


def _node_selector(spec: ContainerSpec, theirs: Json) -> Json:
    """Add the image's OS and architecture to a node selector. Raises if they conflict."""
    if spec.platform is None:
        return theirs
    ours = {"kubernetes.io/os": spec.platform.os, "kubernetes.io/arch": spec.platform.architecture}
    for label, value in ours.items():
        if theirs.get(label, value) != value:
            raise CannotRunError(
                f"the image is {spec.platform}, but `nodeSelector` has {label}: {theirs[label]}",
                "Remove that label, or leave the platform out of `platforms`.",
            )
    return theirs | ours


def _refuse(what: str, remedy: str) -> NoReturn:
    """Raise for a setting that has no meaning in a cluster."""
    raise InputError(f"`{what}` has no meaning in a cluster", remedy)
