"""Write the recipe's `config` section, which gives a base the settings of an image."""

import re

from topstitch.importing.changes.omissions import Omission, Omissions
from topstitch.importing.changes.secret_filter import SecretFilter
from topstitch.importing.target import CODE_VARIABLES
from topstitch.oci.config import Config

_OWN_LABELS = ("topstitch.", "org.opencontainers.image.base.")
_EXPRESSED = ("Env", "Labels", "Entrypoint", "Cmd", "User", "WorkingDir")
# Builders write these for their own use; they do not shape a container.
_BUILDERS = ("Image", "Hostname", "Domainname", "ArgsEscaped", "AttachStdout", "AttachStderr")
_UNSET = "the image lacks it, and a recipe cannot unset what its base sets"


def config_section(
    base: Config, image: Config, secrets: SecretFilter, omissions: Omissions
) -> dict[str, object]:
    """The `config` that turns the base's settings into the image's.

    Settings that it cannot hold are added to `omissions`.
    """
    section: dict[str, object] = {
        "env": _env(base, image, secrets, omissions),
        "labels": _labels(base, image, secrets, omissions),
    }
    section = {key: value for key, value in section.items() if value}
    section |= _commands(base, image, secrets, omissions)
    if base.user != image.user:
        section["user"] = image.user or "root"
    if base.workdir != image.workdir:
        section["workdir"] = image.workdir
    old, new = base.runtime, image.runtime
    omissions.not_expressed += (
        Omission(key, "a recipe's `config` has no key for this setting")
        for key in sorted({*old, *new} - {*_EXPRESSED, *_BUILDERS})
        if (old.get(key) or None) != (new.get(key) or None)
    )
    return section


def _env(base: Config, image: Config, secrets: SecretFilter, omitted: Omissions) -> dict[str, str]:
    """Return the variables that the image adds or changes, recording secret and unset ones."""
    for name in base.env:
        if name not in image.env:
            # Without PATH, an engine gives a container the usual one.
            is_code = name in CODE_VARIABLES and name != "PATH"
            listed = omitted.differences if is_code else omitted.not_expressed
            listed.append(Omission(f"ENV {name}", _UNSET))
    env = {}
    for name, value in image.env.items():
        if base.env.get(name) == value:
            continue
        if value and secrets.is_secret(name, value):
            remedy = f"name it under a profile's `secrets`, or let it in with --include {name}"
            omitted.hold_back(f"ENV {name}", f"it looks like a secret; {remedy}")
        else:
            env[name] = value
    return env


def _labels(
    base: Config, image: Config, secrets: SecretFilter, omitted: Omissions
) -> dict[str, str]:
    """Return the labels that the image adds or changes, recording secret and unset ones."""
    unset = (name for name in base.labels if name not in image.labels)
    omitted.not_expressed += (Omission(f"LABEL {name}", _UNSET) for name in unset)
    labels = {}
    for name, value in image.labels.items():
        if base.labels.get(name) == value or name.startswith(_OWN_LABELS):
            continue
        if value and secrets.is_secret(name, value):
            remedy = f"add it to `config` without that, or let it in with --include {name}"
            omitted.hold_back(f"LABEL {name}", f"it seems to hold a secret; {remedy}")
        else:
            labels[name] = _as_template(value)
    return labels


def _commands(
    base: Config, image: Config, secrets: SecretFilter, omitted: Omissions
) -> dict[str, list[str]]:
    """The `entrypoint` and `cmd` keys that differ from the base, except those with a secret."""
    entrypoint, cmd = (image.runtime.get(key) or [] for key in ("Entrypoint", "Cmd"))
    commands = {}
    if (base.runtime.get("Entrypoint") or []) != entrypoint:
        commands["entrypoint"] = entrypoint
    # A new entrypoint clears the base's arguments.
    if ([] if commands else base.runtime.get("Cmd") or []) != cmd:
        commands["cmd"] = cmd
    for key, words in list(commands.items()):
        # A flag may end the entrypoint, and have its value in the arguments.
        found = secrets.in_command([*entrypoint[-1:] * (key == "cmd"), *words])
        if found and not secrets.lets_in(key.capitalize()):
            del commands[key]
            reason = (
                f"it holds {found[0].kind}; write it in a profile, with that under `secrets`, "
                f"or let it in with --include {key.capitalize()}"
            )
            omitted.hold_back(key.capitalize(), reason, changes_code=True)
    return commands


def _as_template(text: str) -> str:
    """Escape the pairs that would start a tag, since a recipe's labels are templates."""
    return re.sub(r"\{[{%#]", lambda found: f"{{{{ '{found[0]}' }}}}", text)
