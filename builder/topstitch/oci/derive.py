"""Derive new images from old ones. Fields that are not changed are carried over."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from topstitch.oci.config import Config
from topstitch.oci.image import Image, ImageSet, Layer
from topstitch.oci.manifest import DOCKER_LAYER, OCI_LAYER, Json, Manifest, to_json


@dataclass(frozen=True)
class ConfigChanges:
    """Settings to change in an image's config. Those left out stay as they are."""

    env: Mapping[str, str] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    entrypoint: Sequence[str] | None = None
    cmd: Sequence[str] | None = None
    user: str | None = None
    workdir: str | None = None


def with_layer(image: Image, layer: Layer, created_by: str) -> Image:
    """Add a gzip layer on top, with the OCI or Docker media type that matches the image's."""
    media_type = OCI_LAYER if image.manifest.is_oci else DOCKER_LAYER
    descriptor = replace(layer.blob.descriptor, media_type=media_type)
    config = copy.deepcopy(image.config.fields)
    config["rootfs"] = {"type": "layers", "diff_ids": [*image.config.diff_ids, layer.diff_id]}
    # History is optional, but once there it must have one entry for each layer.
    if config.get("history"):
        created = {"created": config["created"]} if config.get("created") else {}
        config["history"].append({**created, "created_by": created_by})
    layers = [*(image.manifest.fields.get("layers") or []), descriptor.to_json()]
    added = Layer(replace(layer.blob, descriptor=descriptor), layer.diff_id)
    return replace(_rebuilt(image, config, {"layers": layers}), layers=(*image.layers, added))


def with_config(image: Image, changes: ConfigChanges) -> Image:
    """Return the image with changed variables, labels, command, user or working folder."""
    config = copy.deepcopy(image.config.fields)
    runtime = config["config"] = config.get("config") or {}
    if changes.env:
        env = {**image.config.env, **changes.env}
        runtime["Env"] = [f"{name}={value}" for name, value in env.items()]
    if changes.labels:
        runtime["Labels"] = {**image.config.labels, **changes.labels}
    if changes.entrypoint is not None:
        # As in a Dockerfile: the base's arguments were meant for the base's entrypoint.
        runtime.pop("Cmd", None)
    named = {
        "Entrypoint": changes.entrypoint,
        "Cmd": changes.cmd,
        "User": changes.user,
        "WorkingDir": changes.workdir,
    }
    runtime.update({key: value for key, value in named.items() if value is not None})
    return _rebuilt(image, config, {})


def with_annotations(image: Image, annotations: Mapping[str, str]) -> Image:
    return replace(image, manifest=Manifest.of(_annotated(image.manifest, annotations)))


def with_images(
    base: ImageSet, images: Sequence[Image], annotations: Mapping[str, str]
) -> ImageSet:
    """Replace a set's images. An index loses its attestations, which describe the old ones."""
    if not base.root.is_index:
        return ImageSet(images[0].manifest, tuple(images))
    entries = [
        {**_without_content(image.index_entry), **image.manifest.descriptor.to_json()}
        for image in images
    ]
    index = {**_annotated(base.root, annotations), "manifests": entries}
    return ImageSet(Manifest.of(index), tuple(images))


def _annotated(manifest: Manifest, annotations: Mapping[str, str]) -> Json:
    """Return a manifest's fields with more annotations, unless it is in Docker's format."""
    fields = {**manifest.fields, "mediaType": manifest.media_type}
    if manifest.is_oci:  # Docker's format has no annotations.
        fields["annotations"] = {**(fields.get("annotations") or {}), **annotations}
    return fields


def _rebuilt(image: Image, config_fields: Json, manifest_fields: Json) -> Image:
    """Return the image with a new config, and a manifest that points to it."""
    config = Config(to_json(config_fields))
    descriptor = {
        **_without_content(image.manifest.fields["config"]),
        "digest": config.digest,
        "size": len(config.raw),
    }
    manifest = Manifest.of({**image.manifest.fields, **manifest_fields, "config": descriptor})
    return replace(image, manifest=manifest, config=config)


def _without_content(descriptor: Json) -> Json:
    """Drop a descriptor's embedded `data` and its `urls`, which describe the old content."""
    return {key: value for key, value in descriptor.items() if key not in ("data", "urls")}
