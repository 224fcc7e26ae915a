"""Apply the edit work tree's changes to the image as it is patched now."""

from dataclasses import replace

from topstitch.authoring.draft import Draft
from topstitch.authoring.merge import Merge, merge
from topstitch.authoring.snapshot import LiveFiles, Snapshot, only, put_file
from topstitch.authoring.work_tree import IMAGE_ROOT, tree_path
from topstitch.edits.outcome import Outcome, State, Target
from topstitch.errors import CheckError, InputError, Place
from topstitch.files.changes import Overlay
from topstitch.layers.writer import file_time, write_layer
from topstitch.oci.derive import with_layer
from topstitch.oci.image import Image
from topstitch.plan.patching import PatchedImage
from topstitch.python_env.bookkeeping import keep_install_consistent


def changed_files(draft: Draft, live: LiveFiles, patch: str | None = None) -> Snapshot:
    """Merge the work tree's changes into `live`, and return the changed files.

    `live` need not be what the work tree started from. A conflict raises an error.
    """
    names = draft.changed
    for name in names:
        if live.path_of(name) is None:
            raise InputError(
                "this file is in no package that the image's Python imports",
                f"Delete it, or move it below {IMAGE_ROOT}/ to name its place from /.",
                Place(draft.tree.folder / tree_path(name)),
            )
    merged = merge(Merge(only(draft.start, names), only(draft.saved, names), live.snapshot(names)))
    if not merged.unresolved:
        return merged.files
    name = merged.unresolved[0]
    place = Place(draft.tree.folder / tree_path(name))
    if name not in draft.start:
        remedy = "Move yours away, and fetch that file with `topstitch edit`."
        raise CheckError("the image has another file of this name", remedy, place)
    culprit = f"a patch after {patch}" if patch else "a later patch"
    raise CheckError(
        f"the change overlaps lines that {culprit} or a new base changed",
        "Capture it as a new patch, or start again with `topstitch edit --patch`.",
        place,
    )


def with_uncaptured(
    image: Image, patched: PatchedImage, draft: Draft
) -> tuple[Image, PatchedImage]:
    """Add the work tree's changes to a built image as a layer, and to `patched` as a patch."""
    draft.refuse_markers()
    live = LiveFiles(patched.files, patched.prepared.python.locate)
    paths = {name: live.path_of(name) or name for name in draft.changed}
    wanted = changed_files(draft, live)
    files = Overlay(patched.files)
    for name, path in paths.items():
        if name in wanted:
            put_file(files, path, wanted[name])
        elif files.entry(path):
            files.remove(path)
    keep_install_consistent(files)
    layer = write_layer(files, file_time(image))
    outcome = Outcome(State.APPLIED, (), tuple(Target(name, path) for name, path in paths.items()))
    return (
        with_layer(image, layer, "topstitch: uncaptured changes"),
        replace(patched, files=files, outcomes=(*patched.outcomes, outcome)),
    )
