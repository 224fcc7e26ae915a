"""What the lock changes about how edits match: the homes of hunks, and earlier releases' rules."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from topstitch.edits.diff.edit import Diff
from topstitch.edits.diff.header import read_header
from topstitch.edits.diff.shipping import is_leftover
from topstitch.edits.diff_model import Home, Homes
from topstitch.edits.outcome import Edit
from topstitch.edits.regex_replace import RegexReplace
from topstitch.edits.remove_call import RemoveCall
from topstitch.edits.replace import Replace
from topstitch.edits.substring_replace import SubstringReplace
from topstitch.recipe.lock import LockedHunk
from topstitch.recipe.patch import Patch
from topstitch.recipe.yaml_document import read_document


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


def by_first_rules(patch: Patch) -> Patch:
    """The patch as release 0.1.0 read it. It equals `patch` if only homes could tell them apart."""
    return replace(patch, edits=tuple(map(_lenient, patch.edits)), upstream=_first_links(patch))


def _by_hunk(hunks: Iterable[LockedHunk]) -> Homes:
    grouped = defaultdict(list)
    for each in hunks:
        grouped[each.hunk].append(Home(each.file, each.hunk, each.function, each.twins))
    return grouped


def _lenient(edit: Edit) -> Edit:
    if isinstance(edit, Replace):
        return SubstringReplace(edit.file, edit.old, edit.new, edit.count)
    if isinstance(edit, RegexReplace | RemoveCall):
        return replace(edit, is_strict=False)
    if isinstance(edit, Diff):
        has_leftovers = any(is_leftover(change.path) for change in edit.parsed.files)
        return replace(edit, homes={}, ships_leftovers=has_leftovers)
    return edit


def _first_links(patch: Patch) -> tuple[str, ...]:
    """The links go into a label, and `Source:` was not read."""
    headers = [edit.parsed.prose for edit in patch.edits if isinstance(edit, Diff)]
    links = [link for each in headers for link in read_header(each, reads_source=False).upstream]
    if not headers or tuple(links) == patch.upstream:
        return patch.upstream
    keys = read_document(patch.sources[0]).data if patch.path.is_dir() else None
    is_stated = isinstance(keys, dict) and keys.get("upstream")
    return patch.upstream if is_stated else tuple(dict.fromkeys(links))
