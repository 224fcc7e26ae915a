"""Find what a team changed in a patch since `add` copied it from upstream."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from topstitch.authoring.backport.attempt import Step, attempt
from topstitch.authoring.diffs import NewDiff
from topstitch.authoring.resolutions import Resolutions
from topstitch.authoring.snapshot import LiveFiles, changed_names
from topstitch.edits.diff.edit import Diff, ResolvedDiff
from topstitch.edits.diff_model import FileDiff
from topstitch.edits.outcome import Edit, State
from topstitch.errors import InputError, OutsideError, Place
from topstitch.recipe.patch import Origin, Patch
from topstitch.tracking.vendoring import UpstreamChange

_REMEDY = (
    "Move your own changes into a patch of their own, or give them up with --update --discard."
)


def require_no_local_changes(
    patch: Patch, newer: UpstreamChange, live: LiveFiles, resolutions: Resolutions
) -> None:
    """Raise an error if a patch's edits differ from the upstream change in its `origin`.

    What `add` itself alters to make that change fit is no difference.
    `live` has the files that the patch applies to.
    """
    assert patch.origin
    diffs = [edit for edit in patch.edits if isinstance(edit, Diff)]
    if len(diffs) < len(patch.edits):
        message = f"{patch.name} holds edits that are not upstream's, which --update would drop"
        raise InputError(message, _REMEDY, Place(patch.path))
    differences: list[list[str]] = []
    tried = []
    for earlier, text in _as_first_added(patch.origin, newer):
        upstream = NewDiff(text, diffs[0].root, diffs[0].exclude)
        differences.append(_differing_files(diffs, upstream.edit, live))
        if not differences[-1]:
            return
        tried.append((earlier, upstream))
    for earlier, upstream in tried:
        again = attempt(patch.name, earlier, upstream, live, resolutions, is_fix=True)
        is_automatic = again.step in (Step.MERGED, Step.SETTLED)
        if is_automatic and _differing_results(diffs, again.edits, live) == []:
            return
    commit, fewest = patch.origin.commit[:12], min(differences, key=len, default=list[str]())
    message = (
        f"{patch.name} differs from upstream's {commit} in {', '.join(fewest)}, "
        "and --update would drop that"
        if differences
        else f"upstream no longer has {commit}, so your own changes to {patch.name} cannot be found"
    )
    raise InputError(message, _REMEDY, Place(patch.path))


def _as_first_added(
    origin: Origin, newer: UpstreamChange
) -> Iterator[tuple[UpstreamChange, bytes]]:
    """Yield each change that `add` may have copied for this origin, with its diff.

    An origin records the commit at which the change ends but not its start, so several are tried.
    """
    clone = newer.clone
    try:
        end = clone.fetch(origin.commit)
    except OutsideError:
        return
    first, is_range, _ = (origin.ref or "").partition("..")
    for fork in (newer.start, f"{end}^", *([first] if is_range else [])):
        with suppress(OutsideError):
            start = clone.git("merge-base", clone.fetch(fork) if fork == first else fork, end)
            change = replace(newer, start=start, end=end)
            if diff := change.diff():
                yield change, diff


def _differing_results(
    ours: Sequence[Edit], theirs: Sequence[Edit], live: LiveFiles
) -> list[str] | None:
    """The names of the files that two sets of edits leave different. None unless both apply."""
    (our_outcome, our_files), (their_outcome, their_files) = map(live.apply, (ours, theirs))
    if not our_outcome.state is their_outcome.state is State.APPLIED:
        return None
    names = {*live.names_in(our_outcome), *live.names_in(their_outcome)}
    return changed_names(our_files.snapshot(names), their_files.snapshot(names))


def _differing_files(ours: list[Diff], upstream: Diff, live: LiveFiles) -> list[str]:
    """The names of the files that our diffs and upstream's change in different ways."""
    if (differing := _differing_results(ours, [upstream], live)) is not None:
        return differing
    # A backported or rebased patch has other context and paths, but changes the same lines.
    resolved = upstream.resolve(live.files, live.locate)
    known = resolved if isinstance(resolved, ResolvedDiff) else None
    left_out = (*known.excluded, *known.unshipped) if known else ()
    our_lines = _net_lines((file for diff in ours for file in diff.parsed.files), left_out)
    their_lines = _net_lines(upstream.parsed.files, left_out)
    names = {*our_lines, *(their_lines if known else ())}
    return sorted(name for name in names if our_lines[name] != their_lines[name])


def _net_lines(
    files: Iterable[FileDiff], left_out: Iterable[FileDiff]
) -> dict[str, Counter[bytes]]:
    """For each file name, how often each line is added, less how often it is removed."""
    skipped = {file.path for file in left_out}
    lines: dict[str, Counter[bytes]] = defaultdict(Counter)
    for file in files:
        if file.path in skipped:
            continue
        counts = lines[posixpath.basename(file.path)]
        if file.binary is not None:
            counts[file.new_id[:7].encode()] += 1
        for hunk in file.hunks:
            counts.update(hunk.new)
            counts.subtract(hunk.old)
    return lines
