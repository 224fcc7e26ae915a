"""The images, mounts and labels in Kubernetes manifests and Compose files."""

import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

IMAGE_KEY = re.compile(r"(?:^|[-_.])(?i:image)(?:Name|Ref)?$|[a-z]Image$")
# Flux watches a repository by its bare name.
KINDS_WITHOUT_IMAGES = ("ImageRepository", "CustomResourceDefinition")

_LABEL_VALUE = re.compile(r"[\w.-]{0,63}")


@dataclass(frozen=True)
class DeployedContainer:
    """A container or service: its image, the paths of its mounts, and how it is started."""

    name: str
    image: str
    mounts: tuple[str, ...] = ()
    entrypoint: tuple[str, ...] | None = None  # None keeps the image's.
    args: tuple[str, ...] = ()
    # Names and values. A value that comes from elsewhere, such as a Secret, is empty.
    env: tuple[tuple[str, str], ...] = field(default=(), repr=False)


def load_documents(text: str) -> list[Any]:
    """Parse YAML documents, with every scalar as a string. Empty if the text is invalid."""
    try:
        return list(yaml.load_all(text, yaml.BaseLoader))
    except (yaml.YAMLError, RecursionError):
        return []


def load_mapping(file: Path) -> dict[str, Any]:
    """The top-level fields of all YAML documents in a file.

    Empty if the file is unreadable or invalid: the tool that renders it will say why.
    """
    documents = load_documents(text_of(file))
    return {key: value for each in documents for key, value in mapping(each).items()}


def text_of(file: Path) -> str:
    """A file's text, or "" if it is missing or unreadable."""
    try:
        return file.read_text("utf-8-sig", "replace") if file.is_file() else ""
    except OSError:
        return ""


def mapping(value: object) -> dict[str, Any]:
    """A YAML mapping's fields, with `<<` merges applied. Empty for any other value."""
    if not isinstance(value, dict):
        return {}
    fields: dict[str, Any] = {}
    for source in reversed(sequence(value.get("<<"))):
        fields |= mapping(source)
    return fields | {key: each for key, each in value.items() if key != "<<"}


def sequence(value: object) -> list[Any]:
    """A YAML value as a list: a single value becomes a list of one, an empty value `[]`."""
    return value if isinstance(value, list) else [value] if value else []


def workloads_in(documents: Iterable[Any]) -> list[DeployedContainer]:
    """The containers of Kubernetes resources and the services of Compose files."""
    found: list[DeployedContainer] = []
    for document in map(mapping, documents):
        if "kind" not in document:
            found += _services(document)
        elif document["kind"] not in KINDS_WITHOUT_IMAGES:
            found += _containers(document)
    return found


def invalid_labels(documents: Iterable[Any]) -> set[str]:
    """The labels, as `name: value`, whose values render but would be refused by a cluster."""
    return {
        f"{name}: {value}"
        for document in documents
        if "kind" in mapping(document)
        for key, fields in _mappings(document, "", set())
        if key in ("labels", "matchLabels")
        for name, value in fields.items()
        if isinstance(value, str) and not _LABEL_VALUE.fullmatch(value)
    }


def _services(project: dict[str, Any]) -> Iterator[DeployedContainer]:
    """Yield the services of a Compose project that name an image and do not build it."""
    for name, value in mapping(project.get("services")).items():
        service = mapping(value)
        if isinstance(service.get("image"), str) and "build" not in service:
            entrypoint, variables = service.get("entrypoint"), service.get("environment")
            pairs = mapping(variables).items() or (
                str(each).partition("=")[::2] for each in sequence(variables)
            )
            yield DeployedContainer(
                f"service {name}",
                service["image"],
                tuple(_targets(service)),
                None if entrypoint in (None, "null") else _compose_words(entrypoint),
                _compose_words(service.get("command")),
                tuple((key, str(value)) for key, value in pairs),
            )


def command_words(line: str) -> tuple[str, ...]:
    """A command line's words, as a shell splits them."""
    try:
        return tuple(shlex.split(line))
    except ValueError:
        return tuple(line.split())


def _compose_words(value: object) -> tuple[str, ...]:
    """Split a service's `command` or `entrypoint` into words, undoing the `$$` escape."""
    if value == "null":
        return ()
    words = command_words(value) if isinstance(value, str) else map(str, sequence(value))
    return tuple(word.replace("$$", "$") for word in words)


def _targets(service: dict[str, Any]) -> Iterator[str]:
    """Yield the paths in the container at which a Compose service mounts something."""
    for key in ("volumes", "tmpfs", "configs", "secrets"):
        for entry in sequence(service.get(key)):
            if isinstance(entry, str):
                parts = re.sub(r"\$\{[^}]*\}", "x", entry).split(":")
                yield parts[1] if key == "volumes" and parts[1:] else parts[0]
            elif target := mapping(entry).get("target"):
                yield str(target)


def _containers(resource: dict[str, Any]) -> Iterator[DeployedContainer]:
    """Yield a container for each image field of a Kubernetes resource, at any depth."""
    owner = f"{resource['kind']} {mapping(resource.get('metadata')).get('name', '')}".strip()
    for parent, fields in _mappings(resource, "", set()):
        if parent in ("labels", "matchLabels", "annotations"):
            continue
        mounts = [mapping(each).get("mountPath") for each in sequence(fields.get("volumeMounts"))]
        for key, image in fields.items():
            if isinstance(image, str) and IMAGE_KEY.search(key):
                # Operators' resources often hold the tag in a field of its own.
                tag = fields.get("tag") or fields.get("imageTag") or fields.get("version")
                if tag and ":" not in image.rpartition("/")[2]:
                    image = f"{image}:{tag}"
                variables = map(mapping, sequence(fields.get("env")))
                yield DeployedContainer(
                    owner,
                    image,
                    tuple(str(path) for path in mounts if path),
                    tuple(map(str, sequence(fields.get("command")))) or None,
                    tuple(map(str, sequence(fields.get("args")))),
                    tuple((str(v.get("name")), str(v.get("value", ""))) for v in variables),
                )


def _mappings(value: object, key: str, seen: set[int]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each mapping at any depth with its key. A mapping with aliases is yielded once."""
    if not isinstance(value, dict | list) or id(value) in seen:
        return
    seen.add(id(value))
    if isinstance(value, dict):
        yield key, mapping(value)
    children = value.items() if isinstance(value, dict) else ((key, each) for each in value)
    for name, child in children:
        yield from _mappings(child, name, seen)
