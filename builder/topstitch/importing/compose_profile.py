"""How a Compose service is started, as a recipe's profile."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from topstitch.errors import InputError
from topstitch.importing.changes.noise import Omission
from topstitch.importing.changes.secret_values import SECRET_VALUE, is_secret, is_secret_flag
from topstitch.importing.compose_service import ComposeService, ServiceMount, is_true
from topstitch.recipe.fields import as_list
from topstitch.recipe.profile_model import Profile

# From Compose's key to the profile's.
_COPIED = {
    "group_add": "groups",
    "shm_size": "shm",
    "ipc": "ipc",
    "cap_add": "cap_add",
    "security_opt": "security_opt",
    "ulimits": "ulimits",
}
_READ_ELSEWHERE = (
    *("image", "platform", "user", "working_dir", "command", "entrypoint", "privileged"),
    *("devices", "gpus", "runtime", "deploy", "ports", "expose", "healthcheck"),
)
# They say how the service is operated, and make no difference to how its server runs.
_OPERATIONAL = (
    *("container_name", "restart", "labels", "logging", "profiles", "pull_policy", "tty"),
    *("stdin_open", "stop_grace_period"),
)
# vLLM reads each of these from the variable too.
_SECRET_FLAGS = {"--api-key": "VLLM_API_KEY", "--hf-token": "HF_TOKEN"}
_FLAG = r"--[a-z][\w-]*"
_NO_KEY = "a profile has no key for it"


class ProfileDraft:
    """`keys` is the profile, and the rest is what the user must be told of it."""

    def __init__(self, service: ComposeService, mounts: Sequence[ServiceMount], recipe: Path):
        self._service = service
        self._secrets: list[str] = []
        self.omitted: list[Omission] = []
        self.notes = [f"${name} is not set, so it was read as empty" for name in service.unset]
        keys = service.keys
        env = self._env()
        entrypoint, args = self._words("entrypoint"), self._words("command")
        devices, gpus = self._accelerators()
        wanted: dict[str, object] = {
            "entrypoint": entrypoint,
            "args": args,
            "env": env,
            "secrets": list(dict.fromkeys(self._secrets)),
            "api_key": "VLLM_API_KEY" if "VLLM_API_KEY" in self._secrets else None,
            "devices": devices,
            "gpus": gpus,
            "mounts": list(self._mounts(mounts, recipe)),
            **{ours: keys.get(theirs) for theirs, ours in _COPIED.items()},
            "privileged": is_true(keys.get("privileged")),
            "port": _port(keys, [*(entrypoint or ()), *(args or ())]),
            "ready_path": _ready_path(keys.get("healthcheck")),
        }
        self.keys = {
            key: value
            for key, value in wanted.items()
            if (value or (key == "entrypoint" and value is not None)) and self._fits(key, value)
        }
        known = {*_COPIED, *_READ_ELSEWHERE, *_OPERATIONAL}
        self.omitted += (
            Omission(key, _NO_KEY) for key in keys if key not in known and not key.startswith("x-")
        )
        if self._secrets:
            self.notes.append(f"export {', '.join(dict.fromkeys(self._secrets))} to start it")

    def _fits(self, key: str, value: object) -> bool:
        try:
            Profile.model_validate({key: value})
        except ValidationError as error:
            self.omitted.append(
                Omission(key, error.errors()[0]["msg"].removeprefix("Value error, "))
            )
            return False
        return True

    def _holds_secret(self, text: str) -> bool:
        return bool(SECRET_VALUE.search(text)) or any(
            value == text or (len(value) >= 6 and value in text)
            for value in self._service.secrets.values()
        )

    def _env(self) -> dict[str, str]:
        env = {}
        for name, value in self._service.environment.items():
            if is_secret(name, value or "") or self._holds_secret(value or ""):
                if re.fullmatch(r"[A-Z_][A-Z0-9_]*", name):
                    self._secrets.append(name)
                else:
                    reason = "it looks like a secret, and `secrets` takes names in capitals"
                    self.omitted.append(Omission(f"environment {name}", reason))
            elif value is None:
                self.omitted.append(Omission(f"environment {name}", "it has no value here"))
            else:
                env[name] = value
        return env

    def _words(self, key: str) -> list[str] | None:
        written = self._service.keys.get(key)
        if written is None:
            return None
        try:
            words = shlex.split(written) if isinstance(written, str) else list(written)
            if isinstance(written, dict) or not all(isinstance(word, str) for word in words):
                raise ValueError("it is neither text nor a list of words")
        except ValueError as error:
            message = f"`{key}` cannot be read: {error}"
            raise InputError(message, "Check its quotes.", self._service.place) from None
        return list(self._without_secrets(words))

    def _without_secrets(self, words: list[str]) -> Iterator[str]:
        while words:
            word = words.pop(0)
            flag, equals, value = word.partition("=")
            if re.search(r"\s", word):
                yield self._script_without_secrets(word)
                continue
            is_flag = re.fullmatch(_FLAG, flag) is not None
            has_value = is_flag and not equals and bool(words) and not words[0].startswith("--")
            value = words[0] if has_value else value
            is_named = flag.replace("_", "-") in _SECRET_FLAGS or (
                is_flag and bool(value) and is_secret_flag(flag, value)
            )
            if is_named or self._holds_secret(word) or (is_flag and self._holds_secret(value)):
                # vLLM's --api-key takes several.
                while has_value and words and not words[0].startswith("--"):
                    words.pop(0)
                    has_value = flag == "--api-key"
                self._drop_argument(flag if is_flag else "an argument")
            else:
                yield word

    def _drop_argument(self, flag: str) -> None:
        if variable := _SECRET_FLAGS.get(flag.replace("_", "-")):
            self._secrets.append(variable)
            self.notes.append(
                f"{flag} became the secret {variable}, which vLLM reads in its place; "
                "another server needs its own variable"
            )
        else:
            reason = "it holds a secret; pass that by a variable, named under `secrets`"
            self.omitted.append(Omission(f"command {flag}", reason))

    def _script_without_secrets(self, script: str) -> str:
        """In a shell's text, a variable can stand where the secret stood."""

        def variable(name: str) -> str:
            self._secrets.append(name)
            return f"${{{name}}}"

        def flag_value(found: re.Match[str]) -> str:
            flag, value = found["flag"].replace("_", "-"), found["value"].strip("'\"")
            if value.startswith("$") or not (flag in _SECRET_FLAGS or is_secret_flag(flag, value)):
                return found[0]
            name = _SECRET_FLAGS.get(flag) or flag[2:].upper().replace("-", "_")
            return f'{found["flag"]}{found["gap"]}"{variable(name)}"'

        def assigned(found: re.Match[str]) -> str:
            name, value = found["name"], found["value"].strip("'\"")
            is_hidden = value and not value.startswith("$") and is_secret(name, value)
            return f'{name}="{variable(name)}"' if is_hidden else found[0]

        value = r"""(?P<value>"[^"]*"|'[^']*'|[^\s;&|'"-][^\s;&|]*)"""
        script = re.sub(rf"(?P<flag>{_FLAG})(?P<gap>=| +){value}", flag_value, script)
        script = re.sub(rf"(?<![\w-])(?P<name>[A-Z_][A-Z0-9_]*)={value}", assigned, script)
        for name, secret in self._service.secrets.items():
            if len(secret) >= 6 and secret in script:
                script = script.replace(secret, variable(name.upper()))
        return SECRET_VALUE.sub(lambda _: variable("COMMAND_SECRET"), script)

    def _accelerators(self) -> tuple[list[str], str | None]:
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

    def _mounts(self, mounts: Sequence[ServiceMount], recipe: Path) -> Iterator[str]:
        for mount in mounts:
            if mount.kind not in ("bind", "volume") or not mount.source:
                reason = "a profile mounts only paths and named volumes"
                self.omitted.append(Omission(f"volume {mount.target}", reason))
                continue
            source = _host_path(mount.source, recipe) if mount.kind == "bind" else mount.source
            yield f"{source}:{mount.target}{':ro' * mount.read_only}"


def _host_path(source: str, recipe: Path) -> str:
    """So that the recipe works on a colleague's machine too."""
    path = Path(source)
    if source.startswith("~"):
        return source
    if not path.is_absolute() or (path.is_relative_to(Path.cwd()) and Path.cwd() != Path("/")):
        relative = Path(os.path.relpath(path, recipe.parent)).as_posix()
        return relative if relative.startswith("..") else f"./{relative}"
    is_at_home = path.is_relative_to(Path.home()) and Path.home() != Path("/")
    return f"~/{path.relative_to(Path.home())}" if is_at_home else source


def _device(written: object) -> str:
    if isinstance(written, dict):
        parts = [written.get("source"), written.get("target"), written.get("permissions")]
        written = ":".join(map(str, filter(None, parts)))
    return re.sub(r"^([^:]+):\1(?::rwm)?$", r"\1", str(written))


def _at(keys: Any, *path: str) -> Any:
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
    test = " ".join(map(str, as_list(_at(healthcheck, "test") or [])))
    found = re.search(r"http://[^/\s]+(/[\w/.-]*)", test)
    return found[1] if found and found[1] != "/health" else None
