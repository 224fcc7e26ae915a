"""Bind the hunks of diffs to the functions in which the lock says that they applied."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from topstitch.edits.diff.edit import Diff
from topstitch.edits.diff_model import Home, Homes
from topstitch.edits.outcome import Edit
from topstitch.recipe.lock import LockedHunk
from topstitch.recipe.patch import Patch


def with_homes(
    patches: Sequence[Patch], own: Iterable[LockedHunk], others: Iterable[LockedHunk]
) -> tuple[Patch, ...]:
    """Patches whose hunks stay where they applied: on this base, or else on the others."""
    homes = {**_by_hunk(others), **_by_hunk(own)}
    if not homes:
        return tuple(patches)

    def bound(edit: Edit) -> Edit:
        return replace(edit, homes=homes) if isinstance(edit, Diff) else edit

    return tuple(replace(patch, edits=tuple(map(bound, patch.edits))) for patch in patches)


def _by_hunk(hunks: Iterable[LockedHunk]) -> Homes:
    grouped = defaultdict(list)
    for each in hunks:
        grouped[each.hunk].append(Home(each.file, each.hunk, each.function, each.twins))
    return grouped
