"""Where the attestations of an image in an OCI layout are kept."""

from collections.abc import Sequence
from pathlib import Path

from topstitch.oci.digest import hex_of, short
from topstitch.oci.manifest import Json, Manifest
from topstitch.store.layout import Layout


class LayoutReferrers(Layout):
    """The referrers of one image in a layout, listed by tags in its `attachments`."""

    def __init__(self, folder: Path, subject: Manifest):
        super().__init__(Layout(folder).attachments.folder)
        self._subject = subject

    def referrers(self, digest: str) -> list[Json]:
        """List the descriptors of a digest's referrers, from the tags that start with it."""
        tags = [tag for tag in self.tags() if tag.startswith(f"{hex_of(digest)}.")]
        return [self.manifest(tag).descriptor.to_json() for tag in tags]

    def put_referrers(self, manifests: Sequence[Manifest]) -> None:
        """Store the subject's manifest, and each referrer under a tag made from both digests."""
        subject = hex_of(self._subject.digest)
        # `oras discover` starts from the subject, so its manifest is here too, without layers.
        self.put_manifest(self._subject, subject)
        for manifest in manifests:
            self.put_manifest(manifest, f"{subject}.{short(manifest.digest)}")
