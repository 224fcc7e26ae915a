"""Images in Helm values, which charts split into a registry, a name, a tag and a digest."""

import re
from dataclasses import dataclass, replace
from functools import partial

from topstitch.deploy.pinning.split_images import SplitImage, joined_reference
from topstitch.deploy.pinning.uses import ImageUse, UnsafeError, is_same_repository, split_reference
from topstitch.deploy.pinning.words import has_placeholder, with_defaults
from topstitch.deploy.pinning.yaml_fields import Fields
from topstitch.oci.reference import Reference
from topstitch.yaml_source import Splice

_STARTS_WITH_HOST = re.compile(r"[^/]*[.:].*/|localhost/")
_REGISTRY_KEYS = ("registry", "imageRegistry", "defaultRegistry", "hub")
# Where charts read a digest: a field, or None for the tag; and whether it lacks `sha256:`.
_DIGEST_PLACES = ((None, False), ("digest", False), ("digest", True), ("sha", True), ("sha", False))


@dataclass(frozen=True)
class ChartRegistries:
    """The registries that a chart's `global` values set for all of its images."""

    forced: str = ""  # `global.imageRegistry`, which charts prefer to an image's own.
    default: str = ""  # For an image that names none.


@dataclass(frozen=True)
class _Keys:
    """The field that holds each part of an image."""

    name: str
    registry: str | None
    tag: str | None
    digest: str | None


def helm_image(
    fields: Fields, under_image_key: bool, chart: ChartRegistries, last_part: str = "image"
) -> SplitImage | None:
    """The image that a mapping's fields name together, if they name one.

    Where the field `last_part` stands beside `repository`, that is only the name's start.
    """
    keys = _find_keys(fields, under_image_key, last_part)
    if keys is None:
        return None
    if split_reference(with_defaults(fields.get(keys.name)))[1:] != (None, None):
        return _beside_registry(fields, keys.registry, keys.name) if keys.registry else None
    if keys.tag is None and (not under_image_key or keys.name in ("image", "name")):
        return None
    return _HelmImage(fields, keys, chart).split_image(under_image_key)


def _find_keys(fields: Fields, under_image_key: bool, last_part: str) -> _Keys | None:
    """Work out which fields hold an image's name, registry, tag and digest. None if no name."""
    registry = next((key for key in _REGISTRY_KEYS if fields.get(key)), None)
    name = fields.first_of("repository", "repo", "imageRepository", "image")
    if name is None and (under_image_key or registry):
        name = fields.first_of("name")
    tag = fields.first_of("tag", "imageTag")
    if tag is None and (under_image_key or {"repository", "image"} <= set(fields.nodes)):
        tag = fields.first_of("version")
    if name == "repository" and tag and re.fullmatch(r"[\w./-]+", fields.get(last_part)):
        # NVIDIA's charts write `repository: nvcr.io/nvidia` and `image: driver`.
        registry, name = "repository", last_part
    # Charts disagree on whether `sha` holds the prefix, so use it only if it has a value.
    digest = fields.first_of("digest", "imageDigest") or ("sha" if fields.get("sha") else None)
    return _Keys(name, registry, tag, digest) if name and fields.get(name) else None


class _HelmImage:
    """Reads and rewrites an image whose name and tag are separate fields of Helm values."""

    def __init__(self, fields: Fields, keys: _Keys, chart: ChartRegistries):
        self._fields, self._keys, self._path = fields, keys, fields.get(keys.name)
        has_own_registry = keys.registry or _STARTS_WITH_HOST.match(self._path)
        self._global_registry = chart.forced or ("" if has_own_registry else chart.default)
        self._registry = self._global_registry or fields.get(keys.registry)
        self._name = f"{self._registry.rstrip('/')}/{self._path}" if self._registry else self._path

    def split_image(self, under_image_key: bool) -> SplitImage | None:
        """Describe the image and how to rewrite it. None if the file inherits every field."""
        fields, keys = self._fields, self._keys
        parts = tuple(filter(None, (keys.name, keys.registry, keys.tag, keys.digest)))
        own_keys = tuple(key for key in parts if key in fields.nodes)
        if not own_keys:
            return None
        tag, _, digest_in_tag = fields.get(keys.tag).partition("@")
        digest = fields.get(keys.digest)
        is_bare_hex = bool(digest) and ":" not in digest
        pinned = (f"sha256:{digest}" if is_bare_hex else digest) or digest_in_tag
        # A digest that is in the tag stays there: the chart may not read its own field.
        into = None if digest_in_tag and not digest else keys.digest
        use = ImageUse(
            fields.nodes[own_keys[0]].start_mark.index,
            joined_reference(self._name, tag, pinned),
            with_defaults(self._name),
            with_defaults(tag),
            pinned or None,
            partial(self._rewrite, into, is_bare_hex),
            alternatives=tuple(partial(self._rewrite, *place) for place in _DIGEST_PLACES),
            certain=under_image_key or self._looks_like_an_image,
        )
        return SplitImage(replace(use, fields=parts if keys.tag else (*parts, "tag")), own_keys)

    @property
    def _looks_like_an_image(self) -> bool:
        is_hub_name = self._keys.name == "repository" and "/" in self._path
        return "image" in self._keys.name.lower() or bool(self._registry) or is_hub_name

    def _rewrite(self, digest_key: str | None, as_hex: bool, new: Reference) -> list[Splice]:
        """The splices that write `new`, with the digest in `digest_key` or, if None, the tag."""
        keys, values = self._keys, self._name_fields(new)
        if keys.digest and self._fields.get(keys.digest):
            values[keys.digest] = ""
        if digest_key:
            values[keys.tag or "tag"] = str(new.tag)
            values[digest_key] = str(new.digest).removeprefix("sha256:" if as_hex else "")
        else:
            values[keys.tag or "tag"] = f"{new.tag}@{new.digest}"
        return self._fields.set(values)

    def _name_fields(self, new: Reference) -> dict[str, str]:
        """The name and registry values that select `new`'s repository. Empty if it is the same."""
        if is_same_repository(with_defaults(self._name), new):
            return {}
        if has_placeholder(self._name) or self._global_registry not in ("", new.registry):
            raise UnsafeError("its registry is set elsewhere", "Set it beside the repository")
        values = {self._keys.name: new.repository if self._registry else new.name}
        return values | ({self._keys.registry: new.registry} if self._keys.registry else {})


def _beside_registry(fields: Fields, registry_key: str, name_key: str) -> SplitImage | None:
    """An image whose tag is part of its name, as in `{registry: docker.io, name: "a/b:1"}`."""
    registry, path = fields.get(registry_key).rstrip("/"), fields.get(name_key)
    is_host = _STARTS_WITH_HOST.match(f"{registry}/") or has_placeholder(registry)
    if name_key not in fields.nodes or not is_host or _STARTS_WITH_HOST.match(with_defaults(path)):
        return None
    name, tag, digest = split_reference(with_defaults(f"{registry}/{path}"))

    def rewrite(new: Reference) -> list[Splice]:
        """Return the text changes that write a new reference into the name and registry fields."""
        version = f":{new.tag}@{new.digest}"
        if is_same_repository(name, new):
            return fields.set({name_key: split_reference(path)[0] + version})
        return fields.set({registry_key: new.registry, name_key: new.repository + version})

    use = ImageUse(
        fields.nodes[name_key].start_mark.index, f"{registry}/{path}", name, tag, digest, rewrite
    )
    return SplitImage(use, tuple(key for key in (name_key, registry_key) if key in fields.nodes))
