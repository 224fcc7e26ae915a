"""One service of a Compose project, as Compose would read it. Compose itself is not needed."""

import difflib
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from topstitch.errors import InputError, Place
from topstitch.importing.changes.secret_values import is_secret, is_secret_name
from topstitch.importing.compose_variables import (
    UnsetVariableError,
    Variables,
    read_env_file,
)
from topstitch.recipe.fields import as_list
from topstitch.recipe.yaml_document import Document, Location, read_document

_DEEPEST_EXTENDS = 20
# In a merge, other lists are appended.
_REPLACED = ("command", "entrypoint", "test")
Fields = dict[str, Any]


@dataclass(frozen=True)
class ServiceMount:
    kind: str  # bind, volume or tmpfs
    source: str  # A path from the working folder, or from / or ~; or a volume's name.
    target: str
    read_only: bool


@dataclass(frozen=True)
class ComposeService:
    name: str
    place: Place
    keys: Mapping[str, Any]  # All but those below.
    environment: Mapping[str, str | None]  # None for a name that is passed on, and is not set.
    mounts: tuple[ServiceMount, ...]
    secrets: Mapping[str, str]  # The secrets among the variables that were put into its values.
    unset: tuple[str, ...]  # The other variables that were used, and are not set.


def read_service(files: Sequence[Path], name: str | None, env_file: Path | None) -> ComposeService:
    """Later files override earlier ones. Paths start at the first one's folder."""
    home = files[0].parent
    documents = [_read(file) for file in files]
    env_file = env_file or next(filter(Path.is_file, [home / ".env"]), None)
    from_file = read_env_file(env_file, os.environ) if env_file else {}
    variables = Variables({**from_file, **os.environ})
    name = _chosen(documents, name)
    holders = [each for each in documents if name in _section(each, "services")]
    keys: Fields = {}
    for document in holders:
        keys = _merged(keys, _service(document, name, home, variables, _DEEPEST_EXTENDS))
    mounts = [
        _with_volume_name(mount, documents, home, variables)
        for mount in keys.pop("volumes", {}).values()
    ]
    environment = {**keys.pop("env_file", {}), **keys.pop("environment", {})}
    return ComposeService(
        name,
        holders[0].place(("services", name)),
        keys,
        environment,
        tuple(mounts),
        {n: value for n, value in variables.used.items() if value and is_secret(n, value)},
        tuple(sorted(n for n in variables.unset if not is_secret_name(n))),
    )


def _read(file: Path) -> Document:
    document = read_document(file)
    if document.problems:
        raise InputError.of(document.problems)
    if not isinstance(document.data, dict):
        raise InputError("this is not a Compose file", "Name one with `services`.", Place(file))
    return document


def _section(document: Document, key: str) -> Fields:
    found = document.data.get(key) if isinstance(document.data, dict) else None
    return found if isinstance(found, dict) else {}


def _chosen(documents: Sequence[Document], name: str | None) -> str:
    names = list(dict.fromkeys(n for each in documents for n in _section(each, "services")))
    place = documents[0].place(("services",))
    if not names:
        remedy = "Name the file that defines the service; `include` is not followed."
        raise InputError("the file has no `services`", remedy, place)
    if name in names or (name is None and len(names) == 1):
        return name or names[0]
    close = difflib.get_close_matches(name or "", names, 1)
    raise InputError(
        f"there is no service {name!r}" if name else "the file has several services",
        f"Did you mean {close[0]}?" if close else f"Choose with --service: {', '.join(names)}.",
        place,
    )


def _service(document: Document, name: str, home: Path, variables: Variables, depth: int) -> Fields:
    at: Location = ("services", name)
    written = _section(document, "services").get(name)
    if not isinstance(written, dict):
        message = f"there is no service {name!r} with keys of its own"
        raise InputError(message, "Correct the file.", document.place(at))
    keys: Fields = _expanded(document, at, written, variables)
    keys = {key: value for key, value in keys.items() if value is not None}
    readers = {"environment": _environment, "env_file": _env_files, "volumes": _mounts}
    for key in readers.keys() & keys.keys():
        try:
            keys[key] = readers[key](keys[key], home, variables)
        except (ValueError, KeyError, TypeError, AttributeError):
            message = f"`{key}` is not in a form that Compose reads"
            remedy = "`docker compose config` says what is wrong."
            raise InputError(message, remedy, document.place((*at, key))) from None
    extended = keys.pop("extends", None)
    if extended is None:
        return keys
    if depth == 0:
        place = document.place((*at, "extends"))
        raise InputError("`extends` leads in a circle", "Remove one of them.", place)
    parent = extended if isinstance(extended, dict) else {"service": extended}
    if "file" in parent:
        document = _read(home / str(parent["file"]))
        home = document.file.parent
    return _merged(_service(document, str(parent.get("service")), home, variables, depth - 1), keys)


def _expanded(document: Document, at: Location, value: Any, variables: Variables) -> Any:
    if isinstance(value, dict):
        return {k: _expanded(document, (*at, k), each, variables) for k, each in value.items()}
    if isinstance(value, list):
        return [_expanded(document, (*at, i), each, variables) for i, each in enumerate(value)]
    try:
        return value and variables.expanded(value)
    except (ValueError, RecursionError) as error:
        if isinstance(error, UnsetVariableError) and is_secret_name(error.name):
            # Only its name goes into the recipe, so the import need not be given it.
            variables.values = {**variables.values, error.name: f"unset-{error.name}"}
            return _expanded(document, at, value, variables)
        remedy = "Set the variable, in the environment or in .env, or correct the value."
        raise InputError(str(error), remedy, document.place(at)) from None


def _merged(earlier: Fields, later: Fields) -> Fields:
    merged = dict(earlier)
    for key, value in later.items():
        old = merged.get(key)
        if isinstance(old, dict) and isinstance(value, dict):
            value = _merged(old, value)
        elif isinstance(old, list) and isinstance(value, list) and key not in _REPLACED:
            value = old + [item for item in value if item not in old]
        merged[key] = value
    return merged


def _environment(written: Any, home: Path, variables: Variables) -> Fields:
    if isinstance(written, list):
        pairs = (item.partition("=") for item in written)
        written = {name: value if equals else None for name, equals, value in pairs}
    if not all(isinstance(value, str | None) for value in written.values()):
        raise TypeError
    return {n: variables.values.get(n) if value is None else value for n, value in written.items()}


def _env_files(written: Any, home: Path, variables: Variables) -> Fields:
    values: Fields = {}
    for item in as_list(written):
        entry: Any = item if isinstance(item, dict) else {"path": item}
        file = home / Path(entry["path"]).expanduser()
        if file.exists() or is_true(entry.get("required", "true")):
            values |= read_env_file(file, variables.values)
    return values


def _mounts(written: Any, home: Path, variables: Variables) -> Fields:
    """By target, which is how Compose merges them."""
    mounts = {}
    for item in as_list(written):
        if isinstance(item, dict):
            source, target = item.get("source") or "", item["target"]
            kind, read_only = item.get("type"), is_true(item.get("read_only"))
        else:
            parts = str(item).split(":")
            source, target, options = ["", parts[0], ""] if len(parts) == 1 else [*parts, ""][:3]
            kind, read_only = None, "ro" in options.split(",")
        kind = kind or ("bind" if source.startswith((".", "/", "~")) else "volume")
        if kind == "bind" and not source.startswith("~"):
            source = os.path.normpath(home / source)
        if not target.startswith("/"):
            raise ValueError
        target = os.path.normpath("/" + target.lstrip("/"))
        mounts[target] = ServiceMount(kind, source, target, read_only)
    return mounts


def _with_volume_name(
    mount: ServiceMount, documents: Sequence[Document], home: Path, variables: Variables
) -> ServiceMount:
    """Docker knows a project's volume by a longer name, which the profile must use."""
    if mount.kind != "volume" or not mount.source:
        return mount
    project = home.resolve().name
    declared: Fields = {}
    for document in documents:
        data: Any = document.data
        project = _expanded(document, ("name",), data.get("name"), variables) or project
        if isinstance(found := _section(document, "volumes").get(mount.source), dict):
            declared |= _expanded(document, ("volumes", mount.source), found, variables)
    project = variables.values.get("COMPOSE_PROJECT_NAME") or str(project)
    prefix = re.sub(r"[^a-z0-9_-]", "", project.lower()).lstrip("_-")
    usual = mount.source if is_true(declared.get("external")) else f"{prefix}_{mount.source}"
    return ServiceMount("volume", str(declared.get("name") or usual), mount.target, mount.read_only)


def is_true(value: object) -> bool:
    return str(value).lower() in ("true", "yes", "on", "y")
