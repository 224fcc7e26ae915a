"""Bind the hunks of diffs to the functions in which the lock says that they applied."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from topstitch.edits.diff.edit import Diff
from topstitch.edits.diff_model import HunkLocation, HunkLocations
from topstitch.edits.outcome import Edit
from topstitch.recipe.lock import LockedHunk
from topstitch.recipe.patch import Patch


def with_locked_hunks(
    patches: Sequence[Patch], own: Iterable[LockedHunk], others: Iterable[LockedHunk]
) -> tuple[Patch, ...]:
    """Bind each hunk of the patches' diffs to the function in which the lock says it applied.

    `own` are the locked hunks of this base. They take precedence over `others`, which are those of
    the other bases.
    """
    locations = {**_by_hunk(others), **_by_hunk(own)}
    if not locations:
        return tuple(patches)

    def bound(edit: Edit) -> Edit:
        """Give a diff the locked locations of its hunks. Any other edit stays as it is."""
        return replace(edit, locations=locations) if isinstance(edit, Diff) else edit

    return tuple(replace(patch, edits=tuple(map(bound, patch.edits))) for patch in patches)


def _by_hunk(hunks: Iterable[LockedHunk]) -> HunkLocations:
    """Group the locked places of hunks by the hunk that they belong to."""
    grouped = defaultdict(list)
    for each in hunks:
        grouped[each.hunk].append(HunkLocation(each.file, each.hunk, each.function, each.twins))
    return grouped
