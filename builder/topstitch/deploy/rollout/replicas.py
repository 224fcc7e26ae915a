"""The containers of a Compose project's replicas, and the servers in them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from topstitch.deploy.rollout.compose import ROLLBACK_FILE, ComposeProject
from topstitch.engine.client import Engine
from topstitch.errors import InputError
from topstitch.secrets import masked
from topstitch.serving.checks.probe import NotReadyError, served_model, wait_until_ready
from topstitch.serving.client.endpoint import Endpoint

_LABEL = "com.docker.compose."
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)
_SHORTEST_SECRET = 6
_HEALTH_SECONDS = 5
_EVERY_ADDRESS = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True)
class Replica:
    """A snapshot of one service's container."""

    service: str
    container: str
    image_id: str
    image: str  # An immutable name: a reference with a digest, or else the image ID.
    endpoint: Endpoint | None  # None while it is not running.


class Replicas:
    """Inspects and recreates the containers of a Compose project's services."""

    def __init__(self, compose: ComposeProject, engine: Engine, urls: Mapping[str, str], port: int):
        self._compose, self._engine, self._port = compose, engine, port
        self._endpoints = {service: Endpoint.parse(url) for service, url in urls.items()}
        self._ids: list[str] | None = None

    def get(self, service: str) -> Replica:
        """Inspect a service's container. Raises if it has none, or is scaled to several."""
        if self._ids is None:
            self._ids = self._compose.container_ids()
        own = [
            details
            for details in filter(None, map(self._engine.inspect_container, self._ids))
            if (_label(details, "service"), _label(details, "oneoff")) == (service, "False")
        ]
        if not own:
            raise InputError(
                f"{service} has no container",
                "Start it with `docker compose up -d`, or name the running project with -p.",
            )
        if len({_label(details, "container-number") for details in own}) > 1:
            raise InputError(
                f"{service} is scaled to {len(own)} containers, which Compose recreates together",
                "Give each replica a service of its own.",
            )
        details = max(own, key=lambda each: str(each["Created"]))
        self._require_all_files(service, details)
        named = details["Config"]["Image"]
        return Replica(
            service,
            details["Id"],
            details["Image"],
            named if "@sha256:" in named else details["Image"],
            self._endpoint(service, details) if _is_running(details) else None,
        )

    def recreate(self, service: str, image: str | None = None) -> Replica:
        """Recreate a service's container on an image, and return the new replica."""
        self._ids = None
        self._compose.recreate(service, image)
        return self.get(service)

    def image_id(self, image: str) -> str | None:
        return (self._engine.inspect_image(image) or {}).get("Id")

    def model_of(self, replica: Replica) -> str | None:
        """The name of the model that a replica serves, or None if it is not healthy."""
        if replica.endpoint is None:
            return None
        try:
            wait_until_ready(replica.endpoint, _HEALTH_SECONDS, died=lambda: "unhealthy")
        except NotReadyError:
            return None
        return served_model(replica.endpoint)

    def wait_until_ready(self, replica: Replica, seconds: float) -> Endpoint:
        """Wait for a replica's server and return its endpoint.

        Raises NotReadyError if the time runs out, or the container exits or restarts.
        """

        def died() -> str | None:
            """Say how the replica's container ended or restarted, or return None if it still
            runs.
            """
            details = self._engine.inspect_container(replica.container)
            if details is None:
                return "its container was removed"
            if details["RestartCount"] > restarts:
                return "it crashed and was restarted"
            code = details["State"]["ExitCode"]
            return None if _is_running(details) else f"it exited with code {code}"

        restarts = (self._engine.inspect_container(replica.container) or {}).get("RestartCount", 0)
        if replica.endpoint is None:
            raise NotReadyError(f"{died() or 'it crashed'} before it was ready")
        wait_until_ready(replica.endpoint, seconds, died=died)
        return replica.endpoint

    def log(self, replica: Replica) -> str:
        """The last lines of a replica's log, with the container's secrets masked."""
        details = self._engine.inspect_container(replica.container)
        text = self._engine.log_tail(replica.container, lines=50)
        return masked(text, _secrets(details) if details else ())

    def _require_all_files(self, service: str, details: dict[str, Any]) -> None:
        """Raise if the container was started with a Compose file that this rollout lacks.

        Recreated without an override file, the service could lose settings such as its GPUs.
        """
        used = {PurePath(file).name for file in _label(details, "project.config_files").split(",")}
        given = {file.name for file in self._compose.files}
        if missing := used - given - {ROLLBACK_FILE, "", "-"}:
            raise InputError(
                f"{service} was started with {', '.join(sorted(missing))}",
                "Name every Compose file of the project, in its order and by that name.",
            )

    def _endpoint(self, service: str, details: dict[str, Any]) -> Endpoint:
        """Where a service answers: its `--url`, its published port, or its container's address."""
        if service in self._endpoints:
            return self._endpoints[service]
        network = details["NetworkSettings"]
        published = {port: on[0] for port, on in (network["Ports"] or {}).items() if on}
        only = next(iter(published.values())) if len(published) == 1 else None
        addresses = [each["IPAddress"] for each in network["Networks"].values()]
        if self._engine.api.base_url.startswith("http+docker://local"):
            if binding := published.get(f"{self._port}/tcp", only):
                host = _EVERY_ADDRESS.get(binding["HostIp"], binding["HostIp"])
                host = f"[{host}]" if ":" in host else host
                return Endpoint.parse(f"{host}:{binding['HostPort']}")
            if address := next(filter(None, addresses), None):
                return Endpoint.parse(f"{address}:{self._port}")
        raise InputError(
            f"cannot tell where {service} answers: Docker is remote, or it has the host's network",
            f"Pass --url {service}=http://HOST:PORT.",
        )


def _label(details: dict[str, Any], name: str) -> str:
    """Return one of Compose's labels from a container's details, or ""."""
    return str(details["Config"]["Labels"].get(_LABEL + name, ""))


def _is_running(details: dict[str, Any]) -> bool:
    return bool(details["State"]["Running"] and not details["State"]["Restarting"])


def _secrets(details: dict[str, Any]) -> list[str]:
    """The values of a container's variables and flags with secret-like names, longest first."""
    variables = [entry.partition("=")[::2] for entry in details["Config"]["Env"] or ()]
    flags = re.findall(r"(--[\w-]+)[= ]+[\"']?([^\s\"'-][^\s\"']*)", " ".join(details["Args"]))
    values = [value for name, value in (*variables, *flags) if _SECRET_NAME.search(name)]
    return sorted((each for each in values if len(each) >= _SHORTEST_SECRET), key=len, reverse=True)
