"""A container's devices and privileges, written as for `docker run` or Compose."""

import re
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, WithJsonSchema

from topstitch.recipe.fields import Text, as_list

_ULIMITS = (
    *("core", "cpu", "data", "fsize", "locks", "memlock", "msgqueue", "nice", "nofile"),
    *("nproc", "rss", "rtprio", "rttime", "sigpending", "stack"),
)


def _capability(text: str) -> str:
    """Validate a Linux capability's name, and return it in upper case without `CAP_`."""
    name = text.strip().upper().removeprefix("CAP_")
    if not re.fullmatch(r"[A-Z_]+", name):
        raise ValueError(f"{text!r} is not a capability; write one like SYS_PTRACE")
    return name


def _security_option(text: str) -> str:
    """Normalise a security option to NAME=VALUE. Compose files often write a colon instead."""
    parts = re.fullmatch(r"([a-z-]+)(?:[=:](.+))?", text.strip())
    if not parts or not (parts[2] or parts[1] == "no-new-privileges"):
        raise ValueError(f"write {text!r} as NAME=VALUE, such as seccomp=unconfined")
    if parts[1] == "seccomp" and parts[2] not in ("unconfined", "builtin"):
        raise ValueError("a seccomp profile is not read from a file; write seccomp=unconfined")
    return f"{parts[1]}={parts[2]}" if parts[2] else parts[1]


def _gpu_resource(text: str) -> str:
    """Validate the name of a Kubernetes resource, such as amd.com/gpu."""
    if not re.fullmatch(r"[a-z0-9.-]+\.[a-z0-9-]+/[\w.-]+", text):
        raise ValueError("write a resource's name, such as gpu.intel.com/xe or amd.com/gpu")
    return text


def _ulimits(value: object) -> object:
    """Parse `ulimits`, written as a mapping or as NAME=LIMIT items."""
    if not isinstance(value, dict):
        pairs = (str(item).partition("=") for item in as_list(value))
        value = {name.strip(): limit for name, _, limit in pairs}
    return {name: _ulimit(name, limit) for name, limit in value.items()}


def _ulimit(name: str, limit: object) -> tuple[int, int]:
    """Parse one ulimit into its soft and hard values. -1 is unlimited."""
    if name not in _ULIMITS:
        raise ValueError(f"{name!r} is not a ulimit; choose from {', '.join(_ULIMITS)}")
    if isinstance(limit, dict) and set(limit) == {"soft", "hard"}:
        limit = f"{limit['soft']}:{limit['hard']}"
    text = str(limit).strip().replace("unlimited", "-1")
    if not (parts := re.fullmatch(r"(-1|\d{1,18})(?::(-1|\d{1,18}))?", text)):
        raise ValueError(f"write {name} as a number or SOFT:HARD; -1 is unlimited")
    soft, hard = int(parts[1]), int(parts[2] or parts[1])
    if hard != -1 and not 0 <= soft <= hard:
        raise ValueError(f"the soft limit of {name} is above its hard limit")
    return soft, hard


Capability = Annotated[Text, AfterValidator(_capability)]
SecurityOption = Annotated[Text, AfterValidator(_security_option)]
GpuResource = Annotated[Text, AfterValidator(_gpu_resource)]
Ulimits = Annotated[
    dict[str, tuple[int, int]],
    BeforeValidator(_ulimits),
    WithJsonSchema({"type": ["object", "array", "string"]}),
]
