"""Start an image's own server under a profile."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import docker.types

from topstitch.recipe.profile_model import Mount, Profile
from topstitch.runners.docker.containers import (
    FILES_FOLDER,
    CannotRunError,
    Container,
    ContainerSpec,
    created,
)
from topstitch.runners.docker.ports import daemon_address, publishing_address, reaching
from topstitch.secrets import masked
from topstitch.serving.endpoint import Endpoint
from topstitch.serving.probe import NotReadyError, wait_until_ready
from topstitch.smoke.subject import Subject

# A cache in the image or in a mount would replay graphs that were compiled before the patch.
_COMPILE_CACHES = {
    "VLLM_CACHE_ROOT": "vllm-cache",
    "SGLANG_CACHE_DIR": "sglang-cache",
    "TORCHINDUCTOR_CACHE_DIR": "inductor-cache",
    "TRITON_CACHE_DIR": "triton-cache",
}
_STOP_SECONDS = 10


class Server:
    def __init__(self, container: Container, subject: Subject, profile: Profile, route: ExitStack):
        self._container = container
        self._daemon = daemon_address(subject.engine)
        self._profile = profile
        self._secrets = secrets_of(profile)
        self._route = route

    def start(self, request_timeout: float) -> tuple[Endpoint, float]:
        """Return where it answers, and the seconds it took to be ready."""
        profile, started = self._profile, time.monotonic()
        self._container.start()
        port = self._container.published_port(profile.port)
        if port is None:
            reason = self.death(1) or f"Docker did not publish port {profile.port}"
            raise NotReadyError(f"{reason} before it was ready", "See its log.")
        url = self._route.enter_context(reaching(self._daemon, port))
        key = self._secrets.get(profile.api_key or "")
        endpoint = Endpoint(url, profile.model, key, request_timeout, tuple(self._secrets.values()))
        wait_until_ready(endpoint, profile.ready_timeout, path=profile.ready_path, died=self.death)
        return endpoint, time.monotonic() - started

    def stop(self) -> None:
        """The compile cache is kept for the next start."""
        self._route.close()
        self._container.stop(_STOP_SECONDS)

    def death(self, within_seconds: float = 0) -> str | None:
        code = self._container.wait(within_seconds)
        return None if code is None else f"the server exited with code {code}"

    def log(self) -> str:
        return self.without_secrets(self._container.output())

    def without_secrets(self, text: str) -> str:
        return masked(text, self._secrets.values())


@contextmanager
def server_of(subject: Subject, profile: Profile, folder: Path) -> Iterator[Server]:
    """Not started yet. Mounts are relative to `folder`."""
    caches = {} if profile.keep_compile_cache else _COMPILE_CACHES
    emptied = {variable: f"{FILES_FOLDER}/{name}" for variable, name in caches.items()}
    address = publishing_address(daemon_address(subject.engine))
    spec = ContainerSpec(
        subject.image_id,
        args=profile.args or None,
        env={**profile.env, **emptied, **secrets_of(profile)},
        host={**_host_settings(profile, folder), "port_bindings": {profile.port: (address, None)}},
        scratch=tuple(caches.values()),
    )
    with created(subject.engine, spec) as container, ExitStack() as route:
        yield Server(container, subject, profile, route)


def secrets_of(profile: Profile) -> dict[str, str]:
    """Raise if one is not set."""
    names = dict.fromkeys([*profile.secrets, *filter(None, [profile.api_key])])
    secrets = {name: os.environ.get(name, "").strip() for name in names}
    if missing := [name for name, value in secrets.items() if not value]:
        raise CannotRunError(f"the secret {', '.join(missing)} is not set", "Export it first.")
    return secrets


def _host_settings(profile: Profile, folder: Path) -> dict[str, Any]:
    return {
        "devices": list(profile.devices),
        "device_requests": [_gpu_request(profile.gpus)] if profile.gpus else None,
        "group_add": list(profile.groups),
        "mounts": [_mount(Mount.parse(mount), folder) for mount in profile.mounts],
        "shm_size": profile.shm,
        "ipc_mode": profile.ipc,
    }


def _gpu_request(gpus: str) -> docker.types.DeviceRequest:
    if gpus.startswith("device="):
        devices = gpus.removeprefix("device=").split(",")
        return docker.types.DeviceRequest(device_ids=devices, capabilities=[["gpu"]])
    count = -1 if gpus == "all" else int(gpus)
    return docker.types.DeviceRequest(count=count, capabilities=[["gpu"]])


def _mount(mount: Mount, folder: Path) -> docker.types.Mount:
    if mount.is_volume:
        return docker.types.Mount(mount.target, mount.source, "volume", mount.read_only)
    source = os.path.expanduser(mount.source)
    source = source if source.startswith("/") else os.path.abspath(folder / source)
    return docker.types.Mount(mount.target, source, "bind", mount.read_only)
