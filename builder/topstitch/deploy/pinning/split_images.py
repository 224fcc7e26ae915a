"""Images named by several fields: Helm values and Kustomize's `images`."""

import re
from dataclasses import dataclass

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
_REGISTRY_KEYS = ("registry", "imageRegistry", "defaultRegistry", "hub")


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
    name_key = name_key or (fields.first_of("name") if under_image_key else None)
    tag_key = fields.first_of("tag", "imageTag")
    if tag_key is None and (under_image_key or {"repository", "image"} <= set(fields.nodes)):
        tag_key = fields.first_of("version")
    registry_key = next((key for key in _REGISTRY_KEYS if fields.get(key)), None)
    if name_key == "repository" and tag_key and re.fullmatch(r"[\w./-]+", fields.get(last_part)):
        # NVIDIA's charts write `repository: nvcr.io/nvidia` and `image: driver`.
        registry_key, name_key = "repository", last_part
    path = fields.get(name_key)
    if name_key is None or not path or split_reference(with_defaults(path))[1:] != (None, None):
        return None
    if tag_key is None and (not under_image_key or name_key in ("image", "name")):
        return None
    has_own = registry_key or re.match(r"[^/]*[.:].*/|localhost/", path)
    global_registry = chart.forced or ("" if has_own else chart.default)
    registry = global_registry or fields.get(registry_key)
    name = f"{registry.rstrip('/')}/{path}" if registry else path
    tag, _, digest_in_tag = fields.get(tag_key).partition("@")
    # Charts disagree on whether `sha` holds the prefix, so only a filled one tells.
    digest_key = fields.first_of("digest", "imageDigest") or ("sha" if fields.get("sha") else None)
    digest = fields.get(digest_key)
    is_bare_hex = digest_key == "sha" and ":" not in digest

    def rewrite(new: Reference) -> list[Splice]:
        values = {}
        if not is_same_repository(with_defaults(name), new):
            if has_placeholder(name) or global_registry not in ("", new.registry):
                raise UnsafeError("its registry is set elsewhere", "Set it beside the repository")
            values[name_key] = new.repository if registry else new.name
            if registry_key:
                values[registry_key] = new.registry
        if digest_key:
            values[tag_key or "tag"] = str(new.tag)
            values[digest_key] = str(new.digest).removeprefix("sha256:" if is_bare_hex else "")
        else:
            values[tag_key or "tag"] = f"{new.tag}@{new.digest}"
        return fields.set(values)

    is_hub_name = name_key == "repository" and "/" in path
    pinned = (f"sha256:{digest}" if is_bare_hex else digest) or digest_in_tag
    use = Use(
        fields.nodes[name_key].start_mark.index,
        _joined(name, tag, pinned),
        with_defaults(name),
        with_defaults(tag),
        pinned or None,
        rewrite,
        certain=under_image_key or "image" in name_key.lower() or bool(registry) or is_hub_name,
    )
    keys = (name_key, registry_key, tag_key, digest_key)
    return SplitImage(use, tuple(key for key in keys if key))


def _joined(name: str, tag: str, digest: str) -> str:
    return name + (f":{tag}" if tag else "") + (f"@{digest}" if digest else "")
