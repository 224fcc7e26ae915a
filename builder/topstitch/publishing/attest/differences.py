"""Why a rebuilt image is not the published one, told from manifests and configs alone."""

from collections.abc import Iterator, Mapping

from topstitch.oci import labels
from topstitch.oci.image import Image, ImageSet


def differences(published: ImageSet, rebuilt: ImageSet) -> list[str]:
    """Describe how a rebuilt image differs from the published one.

    The notes give names but never values, which may be secrets.
    """
    before = {str(image.platform): image for image in published.images}
    after = {str(image.platform): image for image in rebuilt.images}
    notes = list(_changes("platform", dict.fromkeys(before), dict.fromkeys(after)))
    for platform in sorted(before.keys() & after.keys()):
        notes += _image_differences(before[platform], after[platform])
    return list(dict.fromkeys(notes)) or ["the images differ in their manifests or history alone"]


def _image_differences(published: Image, rebuilt: Image) -> Iterator[str]:
    """Yield a phrase for each way in which two images differ: patches, layers and config."""
    before, after = published.config, rebuilt.config
    yield from _changes("patch", _patches(published), _patches(rebuilt))
    if before.diff_ids != after.diff_ids:
        yield "the files differ; `topstitch diff` shows what the recipe changes now"
    elif _stored_layers(published) != _stored_layers(rebuilt):
        yield "the files are the same, but compressed differently"
    yield from _changes("variable", before.env, after.env)
    yield from _changes("label", before.labels, after.labels, labels.PATCHES)
    yield from _changes("setting", before.runtime, after.runtime, "Env", "Labels")


def _patches(image: Image) -> dict[str, labels.PatchLabel]:
    """Return the patches in an image's labels, by name."""
    return {patch.name: patch for patch in labels.labelled_patches(image.config.labels)}


def _stored_layers(image: Image) -> list[str]:
    """Return the digests of an image's compressed layers."""
    return [layer.blob.descriptor.digest for layer in image.layers]


def _changes(
    what: str, published: Mapping[str, object], rebuilt: Mapping[str, object], *told_apart: str
) -> Iterator[str]:
    """Yield a note for each key that differs between two mappings, except `told_apart`."""
    for name in sorted({*published, *rebuilt}.difference(told_apart)):
        if name not in rebuilt:
            yield f"the {what} {name} is only in the published image"
        elif name not in published:
            yield f"the {what} {name} is only in the rebuild"
        elif published[name] != rebuilt[name]:
            yield f"the {what} {name} differs"
