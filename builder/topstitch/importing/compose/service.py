"""A service, from the document that `docker compose config` prints."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from topstitch.errors import Place
from topstitch.git import repository_root


@dataclass(frozen=True)
class ServiceMount:
    """One volume, bind mount or config of a Compose service."""

    kind: str  # bind, volume or tmpfs, or config for one whose content is not a file.
    source: str  # An absolute path, or a volume's name.
    target: str
    read_only: bool

    def holds(self, path: str) -> bool:
        """Whether a path of the container is at or below the mount's target."""
        return f"{path}/".startswith(f"{self.target.rstrip('/')}/")


@dataclass(frozen=True)
class ComposeService:
    """One service as Compose resolves it, with its variables and mounts."""

    name: str
    place: Place
    keys: Mapping[str, Any]  # Its Compose keys, without those that the fields below hold.
    environment: Mapping[str, str | None]  # None for a name that is passed on, and is not set.
    mounts: tuple[ServiceMount, ...]
    variables: Mapping[str, str]  # The project's variables that are named like secrets.
    unset: tuple[str, ...]  # The other variables that the project uses, and that are not set.

    def __str__(self) -> str:
        return f"the service {self.name} of {self.place.file}"

    def local_file(self, path: str) -> Path | None:
        """The file on this machine that a mount puts at a path."""
        holders = [mount for mount in self.mounts if mount.holds(path)]
        inner = max(holders, key=lambda mount: len(mount.target), default=None)
        if inner is None or inner.kind != "bind":
            return None
        file = Path(inner.source + path.removeprefix(inner.target))
        return file if os.path.isfile(file) and os.access(file, os.R_OK) else None

    def is_in_project(self, source: Path) -> bool:
        """Whether a path belongs to the project, and so is there on a colleague's machine too."""
        folder = self.place.file.absolute().parent
        repository = repository_root(folder) or folder
        roots = {Path.cwd(), repository} - {Path("/"), Path.home()}
        return any(map(source.is_relative_to, roots))


def read_service(
    name: str,
    document: Mapping[str, Any],
    place: Place,
    variables: Mapping[str, str],
    unset: Sequence[str],
) -> ComposeService:
    """Read one service from the output of `compose config`.

    Compose 1 prints some keys in their short form, and Compose 2 all in their long one.
    """
    keys = {key: value for key, value in document["services"][name].items() if value is not None}
    mounts = [
        *(_mount(written, document) for written in keys.pop("volumes", ())),
        *_config_mounts(keys.pop("configs", ()), document.get("configs") or {}),
    ]
    environment = {
        variable: None if value is None else str(value)
        for variable, value in keys.pop("environment", {}).items()
    }
    if keys.get("networks") == {"default": None}:
        del keys["networks"]
    return ComposeService(name, place, keys, environment, tuple(mounts), variables, tuple(unset))


def _mount(written: str | Mapping[str, Any], document: Mapping[str, Any]) -> ServiceMount:
    """Parse one of a service's `volumes`, in its short or its long form."""
    if isinstance(written, str):
        parts = written.split(":")
        source, target, options = ["", parts[0], ""] if len(parts) == 1 else [*parts, ""][:3]
        kind = "bind" if source.startswith("/") else "volume"
        read_only = "ro" in options.split(",")
    else:
        kind, source, target = written["type"], written.get("source") or "", written["target"]
        read_only = bool(written.get("read_only"))
    if kind == "volume" and source:
        # Docker knows a project's volume by a longer name, which the profile must use.
        declared = (document.get("volumes") or {}).get(source) or {}
        project = re.sub(r"[^a-z0-9_-]", "", document["name"].lower()).lstrip("_-")
        source = declared.get("name") or f"{project}_{source}"
    return ServiceMount(kind, source, os.path.normpath(f"/{target.lstrip('/')}"), read_only)


def _config_mounts(
    used: Sequence[str | Mapping[str, Any]], declared: Mapping[str, Any]
) -> Iterator[ServiceMount]:
    """Yield a read-only mount for each of a service's `configs`."""
    for each in used:
        entry: Mapping[str, Any] = {"source": each} if isinstance(each, str) else each
        file = (declared.get(entry["source"]) or {}).get("file")
        target = os.path.join("/", entry.get("target") or entry["source"])
        yield ServiceMount("bind" if file else "config", file or "", target, read_only=True)
