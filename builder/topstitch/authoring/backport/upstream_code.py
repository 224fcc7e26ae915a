"""Upstream's own Python at one commit, under the names that it has in an image."""

from collections.abc import Iterator
from pathlib import Path

from topstitch.authoring.diffs import NewDiff, diffs_between
from topstitch.authoring.snapshot import File, LiveFiles
from topstitch.edits.diff.edit import ResolvedDiff
from topstitch.edits.diff_model import has_id
from topstitch.recipe.patch import Patch
from topstitch.tracking.vendoring import UpstreamChange


def patch_to_parent(fix: UpstreamChange, diff: NewDiff, live: LiveFiles) -> Patch | None:
    """A patch that gives the fix's packages the Python that upstream had just before it.

    None if the image has that already. Files that upstream removed stay.
    """
    wanted = dict(_differing_files(fix, diff, live))
    diffs = diffs_between(live, wanted, sorted(wanted)) if wanted else ()
    name = f"upstream-{fix.start[:10]}"
    return Patch(name, Path(name), tuple(each.edit for each in diffs)) if diffs else None


def _differing_files(
    fix: UpstreamChange, diff: NewDiff, live: LiveFiles
) -> Iterator[tuple[str, File]]:
    """The name and content of each Python file before the fix that is not the image's."""
    resolved = diff.edit.resolve(live.files, live.locate)
    for root in resolved.roots if isinstance(resolved, ResolvedDiff) else ():
        folder = root.prefix or "."
        fix.clone.prefetch(["--no-walk", fix.start], [folder])
        for entry in fix.clone.git("ls-tree", "-rz", fix.start, "--", folder).split("\0"):
            facts, _, path = entry.partition("\t")
            name = root.name_for(path) if entry.startswith("100") else None
            if name and name.endswith(".py") and live.path_of(name):
                own = live.snapshot([name]).get(name)
                if not (own and has_id(own.data, facts.split()[2])):
                    yield name, File(fix.read(fix.start, path), bool(own and own.executable))
