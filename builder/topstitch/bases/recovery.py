"""Recover a base from a published image that has no base record, as those of 0.1 and 0.2.

The files are exactly the base's. The config is not: it keeps the recipe's settings, since the
values that they replaced are lost. So a recovered base can rebuild that image, and no new one.
"""

import copy
from collections.abc import Collection
from dataclasses import dataclass, replace

from topstitch.oci import labels
from topstitch.oci.config import Config
from topstitch.oci.image import Image, ImageSet
from topstitch.oci.manifest import Manifest, to_json

_OWN = "topstitch: "
_RUN_STEPS = ("run", "files of run steps")


@dataclass(frozen=True)
class RecoveredRoot(Manifest):
    """A root manifest that stands in for a lost one, and reports the lost one's digest."""

    lost_digest: str

    @property
    def digest(self) -> str:
        return self.lost_digest


def recover_base(published: ImageSet, digest: str, own_labels: Collection[str]) -> ImageSet:
    """Recover the base with this digest by taking Topstitch's layers off `published`.

    `own_labels` names the labels that the recipe set, which are removed too.
    """
    images = tuple(_without_own_layers(image, own_labels) for image in published.images)
    root = published.root if published.root.is_index else images[0].manifest
    return ImageSet(RecoveredRoot(root.raw, digest), images)


def own_layers(image: Image) -> list[str]:
    """What made each layer that Topstitch put on the base, as the history says. Lowest first."""
    patches = labels.labelled_patches(image.config.labels)
    if not (history := image.config.fields.get("history")):
        applied = [patch.name for patch in patches if patch.state == "applied"]
        return [", ".join(applied)] if applied else []
    listed, found = ", ".join(patch.name for patch in patches), list[str]()
    for step in reversed(history):
        made_by = str(step.get("created_by"))
        name = made_by.removeprefix(_OWN)
        if name == made_by:
            break
        # A base that Topstitch built has such layers too. One build adds at most one layer for
        # packages and, above it, one for patches.
        above = [each for each in found if each not in _RUN_STEPS]
        if is_package_layer(name):
            if any(map(is_package_layer, above)):
                break
        elif name not in _RUN_STEPS and (above or not listed.endswith(name)):
            break
        found.insert(0, name)
    return found


def is_package_layer(made_by: str) -> bool:
    """Whether a layer's history lists changed packages, as in `name 1.0 -> 2.0`."""
    return " -> " in made_by


def _without_own_layers(image: Image, own_labels: Collection[str]) -> Image:
    """Rebuild a base's image from a patched one, by taking off Topstitch's layers and labels."""
    own = own_layers(image)
    kept = len(image.layers) - len(own)
    patch_names = {name for made_by in own for name in made_by.split(", ")}
    earlier = labels.labelled_patches(image.config.labels)
    fields = copy.deepcopy(image.config.fields)
    fields["rootfs"]["diff_ids"] = image.config.diff_ids[:kept]
    if history := fields.get("history"):
        fields["history"] = history[: len(history) - len(own)]
    fields["config"]["Labels"] = {
        **{name: value for name, value in image.config.labels.items() if name not in own_labels},
        **labels.patch_labels([patch for patch in earlier if patch.name not in patch_names]),
    }
    config, listed = Config(to_json(fields)), image.manifest.fields
    manifest = {
        **listed,
        "config": {**listed["config"], "digest": config.digest, "size": len(config.raw)},
        "layers": listed["layers"][:kept],
    }
    return replace(image, manifest=Manifest.of(manifest), config=config, layers=image.layers[:kept])
