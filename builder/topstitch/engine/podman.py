"""Create a container through Podman's own API, on the same socket.

Its Docker-compatible call drops requests for GPUs without a word, in Podman 4 those for CDI
devices too, and makes an empty folder for a mount that is missing.
"""

from collections.abc import Mapping, Sequence

import docker.errors
import requests
from docker.utils import parse_bytes

from topstitch.container import CannotRunError, ContainerSpec
from topstitch.engine.client import Engine
from topstitch.engine.ports import LOOPBACK, is_on_tcp
from topstitch.oci.manifest import Json

_UNLIMITED = (1 << 64) - 1


def create_container(
    engine: Engine, name: str, spec: ContainerSpec, labels: Mapping[str, str]
) -> None:
    """Create a container through Podman's own API, rather than its Docker-compatible one."""
    fields = {"name": name, "labels": labels, **_fields(spec), **_security(spec.security_opt)}
    if spec.port and not is_on_tcp(engine):
        mapping = {"container_port": spec.port, "host_ip": LOOPBACK, "host_port": spec.host_port}
        fields["portmappings"] = [mapping]
    url = f"{engine.api.base_url}/v4.0.0/libpod/containers/create"
    try:
        engine.api.post(url, json=fields, timeout=engine.api.timeout).raise_for_status()
    except requests.HTTPError as error:
        docker.errors.create_api_error_from_http_exception(error)


def _fields(spec: ContainerSpec) -> Json:
    """A container spec as the fields of Podman's create request."""
    named, bound = ([each for each in spec.volumes if each.is_named is it] for it in (True, False))
    return {
        "image": spec.image,
        "entrypoint": None if spec.entrypoint is None else list(spec.entrypoint) or [""],
        "command": list(spec.args or ()),
        "env": {**spec.env, **spec.secrets},
        "user": spec.user or "",
        "work_dir": spec.workdir or "",
        "httpproxy": False,
        "log_configuration": {"driver": "k8s-file"},
        "devices": [{"path": each} for each in (*spec.devices, *_gpu_names(spec.gpus))],
        "cap_add": list(spec.cap_add),
        "privileged": spec.privileged,
        "groups": list(spec.groups),
        "r_limits": [
            {"type": name, "soft": soft & _UNLIMITED, "hard": hard & _UNLIMITED}
            for name, (soft, hard) in spec.ulimits.items()
        ],
        "volumes": [
            {"Name": each.source, "Dest": each.target, "Options": ["ro"] * each.read_only}
            for each in named
        ],
        "mounts": [
            {
                "type": "bind",
                "source": each.source,
                "destination": each.target,
                "options": ["rbind", "ro" if each.read_only else "rw"],
            }
            for each in bound
        ],
        "shm_size": parse_bytes(spec.shm) if spec.shm and spec.ipc != "host" else None,
        "ipcns": {"nsmode": spec.ipc or ""},
        "netns": {"nsmode": "" if spec.network else "none"},
    }


def _gpu_names(gpus: str | None) -> list[str]:
    """Convert a `gpus` setting to the CDI device names that NVIDIA's toolkit uses."""
    if gpus is None:
        return []
    ids = range(int(gpus)) if gpus.isdecimal() else gpus.removeprefix("device=").split(",")
    return [f"nvidia.com/gpu={each}" for each in ids]


def _security(options: Sequence[str]) -> Json:
    """Convert `security_opt` to Podman's fields. Raises CannotRunError for an unknown option."""
    fields: Json = {}
    for option in options:
        name, _, value = option.partition("=")
        if name == "no-new-privileges":
            fields["no_new_privileges"] = value != "false"
        elif name == "seccomp":
            fields["seccomp_profile_path"] = "unconfined" if value == "unconfined" else ""
        elif name == "apparmor":
            fields["apparmor_profile"] = value
        elif name == "label":
            fields.setdefault("selinux_opts", []).append(value)
        else:
            raise CannotRunError(f"`security_opt: {option}` is not passed to Podman", "Remove it.")
    return fields
