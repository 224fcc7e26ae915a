"""Turn a Compose service's settings into a recipe's profile."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from topstitch.importing.changes.omissions import Omission, Omissions
from topstitch.importing.changes.secret_filter import SecretFilter
from topstitch.importing.compose.command_secrets import CommandSecrets
from topstitch.importing.compose.service import ComposeService, ServiceMount
from topstitch.recipe.fields import as_list
from topstitch.recipe.profile_model import Profile

# From Compose's key to the profile's.
_COPIED = {
    "user": "user",
    "working_dir": "workdir",
    "group_add": "groups",
    "ipc": "ipc",
    "cap_add": "cap_add",
    "security_opt": "security_opt",
    "ulimits": "ulimits",
}
_READ_ELSEWHERE = (
    *("image", "platform", "shm_size", "command", "entrypoint", "privileged"),
    *("devices", "gpus", "runtime", "deploy", "ports", "expose", "healthcheck"),
)
# They say how the service is operated, and make no difference to how its server runs.
_OPERATIONAL = (
    *("container_name", "restart", "labels", "logging", "profiles", "pull_policy", "tty"),
    *("stdin_open", "stop_grace_period"),
)
_NO_KEY = "a profile has no key for it"


class ProfileDraft:
    """Builds a service's profile, and collects in `omissions` what the profile cannot hold."""

    def __init__(self, service: ComposeService, secrets: SecretFilter, folder: Path):
        self._service = service
        self._secrets = secrets
        self._folder = folder  # The recipe's folder.
        self.omissions = Omissions()
        self.omitted = self.omissions.not_expressed

    def keys(
        self, entrypoint: Sequence[str] | None, args: Sequence[str], mounts: Sequence[ServiceMount]
    ) -> dict[str, object]:
        """Return the profile's keys. If `entrypoint` is None, the profile keeps the image's."""
        service, keys = self._service, self._service.keys
        env, names = self._env()
        variables = {**service.variables, **service.environment}
        command = CommandSecrets(self._secrets, variables, self.omissions)
        own_entrypoint, args = command.cleaned(entrypoint or (), args)
        names = list(dict.fromkeys([*names, *command.names]))
        devices, gpus = self._accelerators()
        wanted: dict[str, object] = {
            "entrypoint": None if entrypoint is None else own_entrypoint,
            "args": args,
            "env": env,
            "secrets": names,
            "api_key": "VLLM_API_KEY" if "VLLM_API_KEY" in names else None,
            "devices": devices,
            "gpus": gpus,
            "mounts": list(self._mounts(mounts)),
            **{ours: keys.get(theirs) for theirs, ours in _COPIED.items()},
            "shm": _size(keys.get("shm_size")),
            "privileged": keys.get("privileged"),
            "port": _port(keys, [*own_entrypoint, *args]),
            "ready_path": _ready_path(keys.get("healthcheck")),
        }
        self._name_the_rest(names)
        return {
            key: value
            for key, value in wanted.items()
            if (value or (key == "entrypoint" and value is not None)) and self._fits(key, value)
        }

    def _name_the_rest(self, secrets: Sequence[str]) -> None:
        """Report the keys that a profile lacks, the unset variables and the secrets."""
        known = {*_COPIED, *_READ_ELSEWHERE, *_OPERATIONAL}
        others = (key for key in self._service.keys if key not in known and key[:2] != "x-")
        self.omitted += (Omission(key, _NO_KEY) for key in others)
        unset = self._service.unset
        self.omissions.notes += (f"${name} is not set, so it was read as empty" for name in unset)
        for name in secrets:
            remedy = f"export it to start the profile, or let it in with --include {name}"
            self.omissions.held_back.append(Omission(name, f"it is under `secrets`; {remedy}"))

    def _fits(self, key: str, value: object) -> bool:
        """Whether a profile accepts this key and value. If not, record the reason."""
        try:
            # A recipe's reader takes every value as text.
            Profile.model_validate({key: yaml.load(yaml.safe_dump(value), yaml.BaseLoader)})
        except ValidationError as error:
            self.omitted.append(
                Omission(key, error.errors()[0]["msg"].removeprefix("Value error, "))
            )
            return False
        return True

    def _env(self) -> tuple[dict[str, str], list[str]]:
        """The plain variables, and the names of the secret ones."""
        env, names = {}, []
        for name, value in self._service.environment.items():
            if not self._secrets.is_secret(name, value or ""):
                # One that is passed on and not set is not set in the container either.
                env.update({} if value is None else {name: value})
            elif re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
                names.append(name)
            else:
                reason = "it looks like a secret, and `secrets` takes only names in capitals"
                remedy = f"rename it, or let it in with --include {name}"
                self.omissions.hold_back(f"environment {name}", f"{reason}; {remedy}")
        return env, names

    def _accelerators(self) -> tuple[list[str], str | None]:
        """The service's devices, and the `gpus` value for its GPUs."""
        keys = self._service.keys
        devices = [_device(each) for each in as_list(keys.get("devices", []))]
        requests = _at(keys, "deploy", "resources", "reservations", "devices") or []
        gpus = "all" if keys.get("gpus") == "all" else None
        for request in [*as_list(requests), *as_list(keys.get("gpus", []))]:
            if not isinstance(request, dict):
                continue
            ids = list(map(str, as_list(request.get("device_ids") or [])))
            if request.get("driver") == "cdi":
                devices += ids
            elif ids:
                gpus = f"device={','.join(ids)}"
            else:
                gpus = str(request.get("count") or "all").replace("-1", "all")
        if keys.get("runtime") == "nvidia":
            visible = self._service.environment.get("NVIDIA_VISIBLE_DEVICES") or "all"
            gpus = gpus or ("all" if visible == "all" else f"device={visible}")
        elif "runtime" in keys:
            self.omitted.append(Omission("runtime", _NO_KEY))
        if _at(keys, "deploy", "resources", "limits"):
            self.omitted.append(Omission("deploy.resources.limits", _NO_KEY))
        return devices, gpus

    def _mounts(self, mounts: Sequence[ServiceMount]) -> Iterator[str]:
        """Yield a service's mounts as SOURCE:TARGET, and record those that a profile cannot
        hold.
        """
        for mount in mounts:
            if mount.kind not in ("bind", "volume") or not mount.source:
                reason = "a profile mounts only paths and named volumes"
                self.omitted.append(Omission(f"volume {mount.target}", reason))
                continue
            source = self._host_path(Path(mount.source)) if mount.kind == "bind" else mount.source
            yield f"{source}:{mount.target}{':ro' * mount.read_only}"

    def _host_path(self, path: Path) -> str:
        """A mount's source, written so that it works on a colleague's machine too."""
        if self._service.is_in_project(path):
            relative = Path(os.path.relpath(path, self._folder)).as_posix()
            return relative if relative.startswith("..") else f"./{relative}"
        is_at_home = path.is_relative_to(Path.home()) and Path.home() != Path("/")
        return f"~/{path.relative_to(Path.home())}" if is_at_home else str(path)


def _size(written: object) -> str | None:
    """Write a size with a unit where it divides evenly. Compose 2 prints sizes in bytes."""
    text = str(written or "")
    for unit, size in (("g", 1 << 30), ("m", 1 << 20)):
        if text.isdecimal() and int(text) % size == 0:
            return f"{int(text) // size}{unit}"
    return text or None


def _device(written: object) -> str:
    """Convert a Compose device to the shortest form of `--device`."""
    if isinstance(written, dict):
        parts = [written.get("source"), written.get("target"), written.get("permissions")]
        written = ":".join(map(str, filter(None, parts)))
    return re.sub(r"^([^:]+):\1(?::rwm)?$", r"\1", str(written))


def _at(keys: Any, *path: str) -> Any:
    """The value at a path of keys in nested mappings, or None."""
    for key in path:
        keys = keys.get(key) if isinstance(keys, dict) else None
    return keys


def _port(keys: Mapping[str, Any], words: Sequence[str]) -> int | None:
    """The port in the container: the server's own argument, or else the first that is published."""
    listed = [*as_list(keys.get("ports", [])), *as_list(keys.get("expose", []))]
    targets = (str(_at(each, "target") or each).rpartition(":")[2] for each in listed)
    found = re.findall(r"--port[= ]+(\d{1,5})\b", " ".join(words))[-1:]
    found += re.findall(r"(?m)^\d{1,5}", "\n".join(targets))
    return int(found[0]) if found else None


def _ready_path(healthcheck: object) -> str | None:
    """The URL path that a health check asks for. None if there is none, or it is `/health`."""
    test = " ".join(map(str, as_list(_at(healthcheck, "test") or [])))
    found = re.search(r"http://[^/\s]+(/[\w/.-]*)", test)
    return found[1] if found and found[1] != "/health" else None
