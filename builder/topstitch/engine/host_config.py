"""A container spec as the arguments of docker-py's `create_host_config`."""

from typing import Any

from docker.types import DeviceRequest, LogConfig, Mount, Ulimit

from topstitch.container import ContainerSpec, is_cdi_name
from topstitch.engine.client import Engine
from topstitch.engine.ports import LOOPBACK, is_on_tcp


def host_config(engine: Engine, spec: ContainerSpec) -> Any:
    """Translate a spec's ports, devices, mounts and limits to Docker's HostConfig."""
    published: dict[int | str, Any] = {}
    if spec.port and not is_on_tcp(engine):
        published[spec.port] = (LOOPBACK, spec.host_port)
    requests = [_gpu_request(spec.gpus)] if spec.gpus else []
    if names := list(filter(is_cdi_name, spec.devices)):
        requests.append(DeviceRequest(driver="cdi", device_ids=names))
    return engine.api.create_host_config(
        # The daemon's default log driver may be one that cannot be read back.
        log_config=LogConfig(type="json-file"),
        devices=[device for device in spec.devices if not is_cdi_name(device)],
        device_requests=requests or None,
        cap_add=list(spec.cap_add),
        security_opt=list(spec.security_opt),
        ulimits=[
            Ulimit(name=name, soft=soft, hard=hard) for name, (soft, hard) in spec.ulimits.items()
        ],
        privileged=spec.privileged,
        group_add=list(spec.groups),
        mounts=[
            Mount(each.target, each.source, "volume" if each.is_named else "bind", each.read_only)
            for each in spec.volumes
        ],
        shm_size=spec.shm,
        ipc_mode=spec.ipc,
        network_mode=None if spec.network else "none",
        port_bindings=published or None,
    )


def _gpu_request(gpus: str) -> DeviceRequest:
    """Translate a `--gpus` value (all, a count, or device=IDS) to Docker's device request."""
    if gpus.startswith("device="):
        devices = gpus.removeprefix("device=").split(",")
        return DeviceRequest(device_ids=devices, capabilities=[["gpu"]])
    return DeviceRequest(count=-1 if gpus == "all" else int(gpus), capabilities=[["gpu"]])
