"""The recipe's `config` that gives a base an image's settings."""

import re

from topstitch.importing.changes.noise import Omission
from topstitch.importing.changes.secret_values import holds_secret, is_secret
from topstitch.oci.config import Config

_OWN_LABELS = ("topstitch.", "org.opencontainers.image.base.")
_EXPRESSED = ("Env", "Labels", "Entrypoint", "Cmd", "User", "WorkingDir")
# Builders write these for their own use; they do not shape a container.
_BUILDERS = ("Image", "Hostname", "Domainname", "ArgsEscaped", "AttachStdout", "AttachStderr")
_UNSET = "the image lacks it, and a recipe cannot unset what its base sets"


def config_section(base: Config, image: Config) -> tuple[dict[str, object], list[Omission]]:
    """The section, and the settings that it cannot hold."""
    omitted = [Omission(f"ENV {name}", _UNSET) for name in base.env if name not in image.env]
    omitted += (Omission(f"LABEL {n}", _UNSET) for n in base.labels if n not in image.labels)
    env = {}
    for name, value in image.env.items():
        if base.env.get(name) == value:
            continue
        if is_secret(name, value):
            reason = "it looks like a secret; name it under a profile's `secrets`"
            omitted.append(Omission(f"ENV {name}", reason))
        else:
            env[name] = value
    labels = {
        name: _as_template(value)
        for name, value in image.labels.items()
        if base.labels.get(name) != value and not name.startswith(_OWN_LABELS)
    }
    section: dict[str, object] = {"env": env, "labels": labels}
    section = {key: value for key, value in section.items() if value}
    old, new = base.runtime, image.runtime
    if (old.get("Entrypoint") or []) != (new.get("Entrypoint") or []):
        section["entrypoint"] = new.get("Entrypoint") or []
    # A new entrypoint clears the base's arguments.
    inherited = [] if "entrypoint" in section else old.get("Cmd") or []
    if inherited != (new.get("Cmd") or []):
        section["cmd"] = new.get("Cmd") or []
    for key, name in (("entrypoint", "Entrypoint"), ("cmd", "Cmd")):
        if key in section and holds_secret(new.get(name) or []):
            del section[key]
            omitted.append(Omission(name, "it holds a secret; write it in a profile, without that"))
    if base.user != image.user:
        section["user"] = image.user or "root"
    if base.workdir != image.workdir:
        section["workdir"] = image.workdir
    omitted += (
        Omission(key, "a recipe's `config` has no key for this setting")
        for key in sorted({*old, *new} - {*_EXPRESSED, *_BUILDERS})
        if (old.get(key) or None) != (new.get(key) or None)
    )
    return section, omitted


def _as_template(text: str) -> str:
    """A recipe's labels are templates, in which these pairs would start a tag."""
    return re.sub(r"\{[{%#]", lambda found: f"{{{{ '{found[0]}' }}}}", text)
