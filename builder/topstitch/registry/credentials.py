"""The credentials that `docker login` stored."""

import base64
import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

from topstitch.errors import InputError, OutsideError, Place
from topstitch.oci.reference import DOCKER_HUB

_HUB_KEY = "https://index.docker.io/v1/"
_IDENTITY_TOKEN_USER = "<token>"
_HELPER_SECONDS = 60


@dataclass(frozen=True)
class Credential:
    username: str
    secret: str = field(repr=False)

    @property
    def is_identity_token(self) -> bool:
        return self.username == _IDENTITY_TOKEN_USER

    @property
    def basic_header(self) -> str:
        return "Basic " + base64.b64encode(f"{self.username}:{self.secret}".encode()).decode()


def find_credential(registry: str) -> Credential | None:
    file = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker") / "config.json"
    if not file.is_file():
        return None
    server = _HUB_KEY if registry == DOCKER_HUB else registry
    try:
        config = json.loads(file.read_bytes())
        helper = (config.get("credHelpers") or {}).get(server) or config.get("credsStore")
        if helper and (credential := _ask_helper(helper, server)):
            return credential
        for key, entry in (config.get("auths") or {}).items():
            if _host_of(key) != _host_of(server):
                continue
            if entry.get("identitytoken"):
                return Credential(_IDENTITY_TOKEN_USER, entry["identitytoken"])
            if entry.get("auth"):
                return Credential(*base64.b64decode(entry["auth"]).decode().split(":", 1))
    except (AttributeError, TypeError, ValueError):
        raise InputError(
            "cannot read the stored credentials", "Run `docker login` again.", Place(file)
        ) from None
    return None


def _host_of(key: str) -> str:
    return key.rpartition("://")[2].partition("/")[0]


def _ask_helper(helper: str, server: str) -> Credential | None:
    program = f"docker-credential-{helper}"
    try:
        answer = subprocess.run(
            [program, "get"], input=server, capture_output=True, text=True, timeout=_HELPER_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise OutsideError(
            f"cannot run {program}: {type(error).__name__}",
            "Install it, or remove it from Docker's config.json.",
        ) from None
    if answer.returncode != 0:
        if "credentials not found" in answer.stdout + answer.stderr:
            return None
        raise OutsideError(
            f"{program} failed for {server}", f"Run `echo {server} | {program} get` to see why."
        )
    fields = json.loads(answer.stdout)
    return (
        Credential(fields.get("Username", ""), fields["Secret"]) if fields.get("Secret") else None
    )
