"""Images named by several fields: Helm values and Kustomize's `images`."""

import re
from dataclasses import dataclass
from functools import partial

from topstitch.deploy.pinning.uses import (
    UnsafeError,
    Use,
    is_same_repository,
    split_reference,
)
from topstitch.deploy.pinning.words import has_placeholder, with_defaults
from topstitch.deploy.pinning.yaml_fields import Fields
from topstitch.oci.reference import Reference
from topstitch.yaml_source import Splice

_KUSTOMIZE_KEYS = {"name", "newName", "newTag", "digest", "tagSuffix"}
_STARTS_WITH_HOST = re.compile(r"[^/]*[.:].*/|localhost/")
_REGISTRY_KEYS = ("registry", "imageRegistry", "defaultRegistry", "hub")
# Where charts read a digest: a field, or None for the tag; and whether it lacks `sha256:`.
_DIGEST_PLACES = ((None, False), ("digest", False), ("digest", True), ("sha", True), ("sha", False))


@dataclass(frozen=True)
class SplitImage:
    use: Use
    keys: tuple[str, ...]  # The fields that are part of it.


def kustomize_image(fields: Fields) -> SplitImage | None:
    if not fields.get("name") or not set(fields.nodes) <= _KUSTOMIZE_KEYS:
        return None
    # `name` selects images in the resources, so it is never rewritten.
    selected = split_reference(fields.get("name"))[0]
    name_key = "newName" if fields.get("newName") else "name"
    name = fields.get("newName") or selected

    def rewrite(new: Reference) -> list[Splice]:
        if fields.get("tagSuffix"):
            raise UnsafeError("`tagSuffix` would change the tag", "Remove it")
        values = {} if is_same_repository(with_defaults(name), new) else {"newName": new.name}
        return fields.set({**values, "newTag": str(new.tag), "digest": str(new.digest)})

    tag, _, digest = fields.get("newTag").partition("@")
    digest = fields.get("digest") or digest
    use = Use(
        fields.nodes[name_key].start_mark.index,
        _joined(name, tag, digest),
        with_defaults(name),
        with_defaults(tag),
        digest or None,
        rewrite,
        overrides=selected,
    )
    return SplitImage(use, tuple(fields.nodes))


@dataclass(frozen=True)
class ChartRegistries:
    forced: str = ""  # `global.imageRegistry`, which charts prefer to an image's own.
    default: str = ""  # For an image that names none.


def helm_image(
    fields: Fields, under_image_key: bool, chart: ChartRegistries, last_part: str = "image"
) -> SplitImage | None:
    """Where the field `last_part` stands beside `repository`, that is only the name's start."""
    name_key = fields.first_of("repository", "repo", "imageRepository", "image")
    registry_key = next((key for key in _REGISTRY_KEYS if fields.get(key)), None)
    name_key = name_key or (fields.first_of("name") if under_image_key or registry_key else None)
    tag_key = fields.first_of("tag", "imageTag")
    if tag_key is None and (under_image_key or {"repository", "image"} <= set(fields.nodes)):
        tag_key = fields.first_of("version")
    if name_key == "repository" and tag_key and re.fullmatch(r"[\w./-]+", fields.get(last_part)):
        # NVIDIA's charts write `repository: nvcr.io/nvidia` and `image: driver`.
        registry_key, name_key = "repository", last_part
    path = fields.get(name_key)
    if name_key is None or not path:
        return None
    if split_reference(with_defaults(path))[1:] != (None, None):
        return _beside_registry(fields, registry_key, name_key) if registry_key else None
    if tag_key is None and (not under_image_key or name_key in ("image", "name")):
        return None
    has_own = registry_key or _STARTS_WITH_HOST.match(path)
    global_registry = chart.forced or ("" if has_own else chart.default)
    registry = global_registry or fields.get(registry_key)
    name = f"{registry.rstrip('/')}/{path}" if registry else path
    tag, _, digest_in_tag = fields.get(tag_key).partition("@")
    # Charts disagree on whether `sha` holds the prefix, so only a filled one tells.
    digest_key = fields.first_of("digest", "imageDigest") or ("sha" if fields.get("sha") else None)
    digest = fields.get(digest_key)
    is_bare_hex = bool(digest) and ":" not in digest
    keys = (name_key, registry_key, tag_key, digest_key)
    own_keys = tuple(key for key in keys if key and key in fields.nodes)
    if not own_keys:
        return None

    def rewrite(into: str | None, as_hex: bool, new: Reference) -> list[Splice]:
        values = {}
        if not is_same_repository(with_defaults(name), new):
            if has_placeholder(name) or global_registry not in ("", new.registry):
                raise UnsafeError("its registry is set elsewhere", "Set it beside the repository")
            values[name_key] = new.repository if registry else new.name
            if registry_key:
                values[registry_key] = new.registry
        if digest_key and digest:
            values[digest_key] = ""
        if into:
            values[tag_key or "tag"] = str(new.tag)
            values[into] = str(new.digest).removeprefix("sha256:" if as_hex else "")
        else:
            values[tag_key or "tag"] = f"{new.tag}@{new.digest}"
        return fields.set(values)

    is_hub_name = name_key == "repository" and "/" in path
    pinned = (f"sha256:{digest}" if is_bare_hex else digest) or digest_in_tag
    use = Use(
        fields.nodes[own_keys[0]].start_mark.index,
        _joined(name, tag, pinned),
        with_defaults(name),
        with_defaults(tag),
        pinned or None,
        # A digest that is in the tag stays there: the chart may not read its own field.
        partial(rewrite, None if digest_in_tag and not digest else digest_key, is_bare_hex),
        alternatives=tuple(partial(rewrite, *place) for place in _DIGEST_PLACES),
        certain=under_image_key or "image" in name_key.lower() or bool(registry) or is_hub_name,
    )
    return SplitImage(use, own_keys)


def _beside_registry(fields: Fields, registry_key: str, name_key: str) -> SplitImage | None:
    """An image whose tag is part of its name, as in `{registry: docker.io, name: "a/b:1"}`."""
    registry, path = fields.get(registry_key).rstrip("/"), fields.get(name_key)
    is_host = _STARTS_WITH_HOST.match(f"{registry}/") or has_placeholder(registry)
    if name_key not in fields.nodes or not is_host or _STARTS_WITH_HOST.match(with_defaults(path)):
        return None
    name, tag, digest = split_reference(with_defaults(f"{registry}/{path}"))

    def rewrite(new: Reference) -> list[Splice]:
        version = f":{new.tag}@{new.digest}"
        if is_same_repository(name, new):
            return fields.set({name_key: split_reference(path)[0] + version})
        return fields.set({registry_key: new.registry, name_key: new.repository + version})

    use = Use(
        fields.nodes[name_key].start_mark.index, f"{registry}/{path}", name, tag, digest, rewrite
    )
    return SplitImage(use, tuple(key for key in (name_key, registry_key) if key in fields.nodes))


def _joined(name: str, tag: str, digest: str) -> str:
    return name + (f":{tag}" if tag else "") + (f"@{digest}" if digest else "")
