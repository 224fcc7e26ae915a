"""Images that are named by several fields, such as the entries of Kustomize's `images`."""

from dataclasses import dataclass

from topstitch.deploy.pinning.uses import (
    ImageUse,
    UnsafeError,
    is_same_repository,
    split_reference,
)
from topstitch.deploy.pinning.words import with_defaults
from topstitch.deploy.pinning.yaml_fields import Fields
from topstitch.oci.reference import Reference
from topstitch.yaml_source import Splice

_KUSTOMIZE_KEYS = {"name", "newName", "newTag", "digest", "tagSuffix"}


@dataclass(frozen=True)
class SplitImage:
    """An image reference that is spread over several fields of a mapping."""

    use: ImageUse
    keys: tuple[str, ...]  # The fields that are part of it.


def kustomize_image(fields: Fields) -> SplitImage | None:
    """Read an entry of a kustomization's `images`. None if the mapping is not such an entry."""
    if not fields.get("name") or not set(fields.nodes) <= _KUSTOMIZE_KEYS:
        return None
    # `name` selects images in the resources, so it is never rewritten.
    selected = split_reference(fields.get("name"))[0]
    name_key = "newName" if fields.get("newName") else "name"
    name = fields.get("newName") or selected

    def rewrite(new: Reference) -> list[Splice]:
        """Return the text changes that set the entry's `newName`, `newTag` and `digest`."""
        if fields.get("tagSuffix"):
            raise UnsafeError("`tagSuffix` would change the tag", "Remove it")
        values = {} if is_same_repository(with_defaults(name), new) else {"newName": new.name}
        return fields.set({**values, "newTag": str(new.tag), "digest": str(new.digest)})

    tag, _, digest = fields.get("newTag").partition("@")
    digest = fields.get("digest") or digest
    use = ImageUse(
        fields.nodes[name_key].start_mark.index,
        joined_reference(name, tag, digest),
        with_defaults(name),
        with_defaults(tag),
        digest or None,
        rewrite,
        overrides=selected,
    )
    return SplitImage(use, tuple(fields.nodes))


def joined_reference(name: str, tag: str, digest: str) -> str:
    """Join a name with its optional tag and digest, as NAME:TAG@DIGEST."""
    return name + (f":{tag}" if tag else "") + (f"@{digest}" if digest else "")
