"""The connection to a Docker daemon, chosen by DOCKER_HOST or the current context."""

import tarfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import docker
import docker.errors
import requests
from urllib3.exceptions import HTTPError

from topstitch.container import NoRunnerError
from topstitch.errors import OutsideError
from topstitch.oci.platform import Platform

# Unpacking a large base is one silent request.
_REQUEST_SECONDS = 3600


class NoDockerError(NoRunnerError):
    """No daemon answers."""


@contextmanager
def docker_errors(action: str) -> Iterator[None]:
    """Turn errors of Docker's client into an OutsideError: "Docker could not <action>"."""
    try:
        yield
    except docker.errors.APIError as error:
        raise OutsideError(
            f"Docker could not {action}: {error.explanation or error}", "See the daemon's log."
        ) from error
    except (docker.errors.DockerException, requests.RequestException, HTTPError) as error:
        raise OutsideError(
            f"Docker could not {action}: {error}", "Check that `docker info` works."
        ) from error
    except tarfile.ReadError as error:
        # Podman sends an empty archive while it unmounts a container that has just ended.
        raise OutsideError(
            f"Docker could not {action}: its archive is broken ({error})", "Try again."
        ) from error


class _Api(docker.APIClient):
    """Docker's API client, made to verify TLS with the daemon's own CA."""

    def merge_environment_settings(
        self, url: Any, proxies: Any, stream: Any, verify: Any, cert: Any
    ) -> Any:
        """Make each request verify TLS with the daemon's CA, whatever the environment says."""
        # Unless it is named for each request, REQUESTS_CA_BUNDLE displaces the daemon's own CA.
        return super().merge_environment_settings(url, proxies, stream, self.verify, cert)


class _Client(docker.DockerClient):
    def __init__(self, **settings: Any) -> None:
        self.api = _Api(**settings)


def _unreachable(error: Exception) -> NoDockerError:
    """Turn a failure to connect into a NoDockerError, with a remedy for TLS or for no daemon."""
    cause = error.__cause__ or error
    if isinstance(cause, requests.exceptions.SSLError | docker.errors.TLSParameterError):
        return NoDockerError(
            f"Docker is not reachable over TLS: {cause}",
            "Check ca.pem, cert.pem and key.pem in DOCKER_CERT_PATH, or the Docker context's.",
        )
    return NoDockerError("Docker is not reachable", "Start it, or point DOCKER_HOST at a daemon.")


class Engine:
    """A connection to a Docker or Podman daemon. Raises NoDockerError if none answers."""

    def __init__(self, connect_seconds: int = 15) -> None:
        try:
            # The `ssh` program, so that ~/.ssh/config applies as it does for the docker command.
            self.api = _Client.from_env(timeout=connect_seconds, use_ssh_client=True).api
        except (docker.errors.DockerException, requests.RequestException, OSError) as error:
            raise _unreachable(error) from error
        except (TypeError, ValueError):
            raise NoDockerError(
                "Docker's client cannot read its config.json",
                "Run `docker login` again, or remove the damaged entry under `auths`.",
            ) from None
        self.api.timeout = _REQUEST_SECONDS

    @cached_property
    def info(self) -> dict[str, Any]:
        """What `docker info` says about the daemon."""
        with docker_errors("describe itself"):
            return dict(self.api.info())

    @property
    def is_local(self) -> bool:
        """Whether the daemon is reached through a socket or pipe of this machine."""
        return self.api.base_url in ("http+docker://localhost", "http+docker://localnpipe")

    @property
    def uses_containerd_store(self) -> bool:
        status = self.info.get("DriverStatus") or []
        return ["driver-type", "io.containerd.snapshotter.v1"] in status

    @cached_property
    def is_podman(self) -> bool:
        with docker_errors("describe itself"):
            return any(
                "Podman" in each["Name"] for each in self.api.version().get("Components", ())
            )

    def lacks_blobs(self, image_id: str) -> bool:
        """Whether the daemon lists an image but lacks some of its blobs.

        Only the containerd store accepts such an image, and it reports that from Docker 28 on.
        """
        if not self.uses_containerd_store:
            return False
        with docker_errors(f"inspect {image_id}"):
            url = f"{self.api.base_url}/v{self.api.api_version}/images/{image_id}/json"
            reply = self.api.get(url, params={"manifests": "1"}, timeout=self.api.timeout)
            reply.raise_for_status()
            return not all(each["Available"] for each in reply.json().get("Manifests") or ())

    def runs(self, platform: Platform) -> bool:
        """Whether the daemon runs images of this platform without emulation."""
        own = f"{self.info['OSType']}/{self.info['Architecture']}"
        return Platform.parse(own).selects(platform)

    def inspect_image(self, name: str) -> dict[str, Any] | None:
        """Return an image's details from the daemon, or None if it has no such image."""
        with docker_errors(f"inspect {name}"):
            try:
                return dict(self.api.inspect_image(name))
            except docker.errors.NotFound:
                return None

    def inspect_container(self, name: str) -> dict[str, Any] | None:
        """Return a container's details from the daemon, or None if it is gone."""
        with docker_errors("inspect a container"), suppress(docker.errors.NotFound):
            return dict(self.api.inspect_container(name))
        return None

    def log_tail(self, container: str, lines: int) -> str:
        """Return a container's last lines, or nothing if its log driver cannot be read back."""
        with docker_errors("read a container's log"), suppress(docker.errors.APIError):
            return str(self.api.logs(container, tail=lines).decode(errors="replace"))
        return ""

    def tag(self, image_id: str, repository: str, tag: str) -> None:
        """Give an image a tag in the daemon, moving the tag if it exists."""
        with docker_errors(f"tag {repository}:{tag}"):
            self.api.tag(image_id, repository, tag, force=True)

    def remove_labelled(self, label: str, kept: Collection[str]) -> None:
        """Remove every container with a label, and every image with it that is not in `kept`."""
        with docker_errors("remove an image"):
            # A container inherits its image's labels, so those of a killed run are found too.
            for container in self.api.containers(all=True, quiet=True, filters={"label": label}):
                with suppress(docker.errors.NotFound):
                    self.api.remove_container(container["Id"], force=True, v=True)
            for image in self.api.images(all=True, quiet=True, filters={"label": label}):
                if image not in kept:
                    with suppress(docker.errors.NotFound):
                        self.api.remove_image(image, force=True)
