"""The credentials that `docker login` or `podman login` stored."""

import base64
import json
import os
import re
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from topstitch.errors import InputError, OutsideError, Place
from topstitch.oci.manifest import Json
from topstitch.oci.reference import DOCKER_HUB, Reference
from topstitch.registry.settings import (
    docker_config_folder,
    is_within,
    user_config_folder,
    without_scheme,
)

_HUB_KEY = "https://index.docker.io/v1/"
_HUB_ALIASES = ("index.docker.io", "registry-1.docker.io")
# Docker Hub's web login keeps these beside the password. They are not for the registry.
_WEB_LOGIN = re.compile(re.escape(_HUB_KEY) + "(access|refresh)-token")
_IDENTITY_TOKEN_USER = "<token>"
_HELPER_SECONDS = 60


@dataclass(frozen=True)
class Credential:
    """A registry login, and where it was found."""

    username: str
    secret: str = field(repr=False)
    source: str = ""  # The file or the helper that it came from.

    @property
    def is_identity_token(self) -> bool:
        return self.username == _IDENTITY_TOKEN_USER

    @property
    def basic_header(self) -> str:
        """The value of an Authorization header for HTTP Basic authentication."""
        return "Basic " + base64.b64encode(f"{self.username}:{self.secret}".encode()).decode()


def find_credential(repository: Reference) -> Credential | None:
    """Look up a repository's login in the credential files, and the helpers that they name."""
    for file in filter(os.path.isfile, _files()):
        try:
            config = json.loads(file.read_bytes().strip() or b"{}")
            if credential := _from_helper(config, repository) or _stored(config, repository, file):
                return credential
        except (AttributeError, TypeError, ValueError) as error:
            # The error's own text could quote a secret.
            line = error.lineno if isinstance(error, json.JSONDecodeError) else None
            raise InputError(
                "cannot read the stored credentials: "
                + ("the file is not JSON" if line else "an entry is malformed"),
                f"Correct or remove the file, and run `docker login {repository.registry}`.",
                Place(file, line),
            ) from None
    return None


def _files() -> list[Path]:
    """The credential files, in Podman's order, which ends with Docker's file."""
    docker = docker_config_folder() / "config.json"
    if chosen := os.environ.get("REGISTRY_AUTH_FILE"):
        return [Path(chosen), docker]
    podman = [user_config_folder() / "containers/auth.json"]
    if runtime := os.environ.get("XDG_RUNTIME_DIR"):
        podman.insert(0, Path(runtime, "containers/auth.json"))
    elif hasattr(os, "getuid"):
        podman.insert(0, Path(f"/run/containers/{os.getuid()}/auth.json"))
    # Whoever sets DOCKER_CONFIG means those credentials, not an older login of Podman's.
    return [docker, *podman] if os.environ.get("DOCKER_CONFIG") else [*podman, docker]


def _stored(config: Json, repository: Reference, file: Path) -> Credential | None:
    """Find a repository's credential under a config file's `auths`.

    The longest matching namespace wins, and then the key that `docker login` uses.
    """
    entries = config.get("auths") or {}
    exact = _HUB_KEY if repository.registry == DOCKER_HUB else repository.registry
    matching = [
        key
        for key, entry in entries.items()
        if entry and is_within(repository.name, _namespace(key)) and not _WEB_LOGIN.fullmatch(key)
    ]
    matching.sort(key=lambda key: (-len(_namespace(key)), key != exact))
    for entry in map(entries.__getitem__, matching):
        if entry.get("identitytoken"):
            return Credential(_IDENTITY_TOKEN_USER, entry["identitytoken"], str(file))
        if entry.get("auth"):
            username, secret = base64.b64decode(entry["auth"]).decode().split(":", 1)
            return Credential(username, secret, str(file))
        if entry.get("password"):
            return Credential(entry.get("username", ""), entry["password"], str(file))
    return None


def _namespace(key: str) -> str:
    """Normalise a key of `auths` or `credHelpers` to a host, with its namespace if it has one."""
    host, slash, path = without_scheme(key).partition("/")
    host = DOCKER_HUB if host in _HUB_ALIASES else host
    # In a URL the path is the API's version, as in Docker Hub's key.
    return host if "://" in key else host + slash + path


def _from_helper(config: Json, repository: Reference) -> Credential | None:
    """Ask the `docker-credential-*` helper that a config names for the registry's login."""
    helpers = {_namespace(key): name for key, name in (config.get("credHelpers") or {}).items()}
    helper = helpers.get(repository.registry, config.get("credsStore"))
    if not helper:
        return None
    program = f"docker-credential-{helper}"
    server = _HUB_KEY if repository.registry == DOCKER_HUB else repository.registry
    try:
        answer = subprocess.run(
            [program, "get"], input=server.encode(), capture_output=True, timeout=_HELPER_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = error.strerror if isinstance(error, OSError) else "it did not answer"
        raise OutsideError(
            f"cannot run {program}: {cause}", "Install it, or remove it from Docker's config.json."
        ) from None
    if answer.returncode and b"credentials not found" in answer.stdout + answer.stderr:
        return None
    try:
        answer.check_returncode()
        fields = json.loads(answer.stdout)
        secret = fields.get("Secret")
    except (AttributeError, ValueError, subprocess.CalledProcessError):
        raise OutsideError(
            f"{program} failed for {server}", f"Run `echo {server} | {program} get` to see why."
        ) from None
    return Credential(fields.get("Username", ""), secret, program) if secret else None
