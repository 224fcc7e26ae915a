"""Find which of a file's images reach a container, by rendering each with a unique digest."""

from collections.abc import Sequence

from topstitch.deploy.pinning.pins import FileEdit, UseEdit
from topstitch.deploy.pinning.renderer import Renderer
from topstitch.deploy.pinning.uses import ImageUse, UnsafeError
from topstitch.deploy.rendering.deployment import Deployment


def unrendered(
    edit: FileEdit, deployments: Sequence[Deployment], renderer: Renderer
) -> list[ImageUse]:
    """The edited references in a file that no container of the deployments gets."""
    missing = edit.edits
    for is_in_tag in (True, False):
        try:
            traced = tuple(_traced(each, is_in_tag) for each in missing)
        except UnsafeError:
            continue
        changes = [FileEdit(edit.document, traced)]
        images = {w.image for each in deployments for w in renderer.after(each, changes).workloads}
        digests = {image.rpartition(":")[2] for image in images}
        missing = tuple(each for each in traced if _hex(each) not in digests)
        if not missing:
            break
    return [each.use for each in missing]


def _traced(edit: UseEdit, is_in_tag: bool) -> UseEdit:
    """A copy of the edit that writes a made-up digest, unique to its place in the file."""
    use = edit.use
    rewrite = use.alternatives[0] if is_in_tag and use.alternatives else use.rewrite
    # Derive the digest from the offset where it is written, which YAML aliases share.
    place = next((each.start for each in rewrite(edit.new) if _hex(edit) in each.text), use.offset)
    new = edit.new.at(f"sha256:{place:f>64}")
    return UseEdit(use, new, tuple(rewrite(new)))


def _hex(edit: UseEdit) -> str:
    """The edit's new digest without `sha256:`."""
    return str(edit.new.digest).partition(":")[2]
