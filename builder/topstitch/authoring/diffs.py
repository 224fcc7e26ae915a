"""Write diffs that are proven to give the files that were asked for."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path

from topstitch.authoring.diff_form import in_old_form
from topstitch.authoring.snapshot import LiveFiles, Snapshot, changed_names, only
from topstitch.authoring.work_tree import scratch_tree
from topstitch.edits.diff.edit import Diff, ResolvedDiff
from topstitch.edits.diff.file_change import FileChange
from topstitch.edits.diff.parser import parse_diff
from topstitch.edits.diff.roots import Root
from topstitch.edits.diff_model import FileDiff, ParsedDiff
from topstitch.edits.outcome import Edit, State, Target
from topstitch.errors import CheckError, InputError

# The amounts of context to try. Among repeated lines, Git's usual three do not tell where a hunk
# belongs.
_CONTEXT_LINES = (3, 10, 50, 1 << 30)

_Options = tuple[str | None, tuple[str, ...]]


class UnwritableError(CheckError):
    """No diff can make this change, for instance because it breaks a file's syntax."""


@dataclass(frozen=True)
class NewDiff:
    """The text of a generated diff, with the options of the edit that will list it."""

    text: bytes
    root: str | None = None
    exclude: tuple[str, ...] = ()
    note: str | None = None  # A note on what was lost of the diff that it replaces.
    # The prose above the diff that it replaces. Set only if `text` keeps that diff's order and
    # prose.
    header: bytes | None = None

    @cached_property
    def edit(self) -> Diff:
        """This diff, parsed as an edit that can be applied."""
        return Diff(parse_diff(self.text, Path("the new diff")), self.root, self.exclude)


@dataclass(frozen=True)
class _Layout:
    """How to write one diff: its paths, the options to try, and the old parts to keep."""

    paths: Mapping[str, str]  # From each file's name to its path in the diff.
    options: Sequence[_Options]
    has_prefixes: bool = True  # `a/` and `b/`.
    olds: Sequence[ParsedDiff] = ()  # The diffs whose form it takes.
    skipped: Sequence[FileDiff] = ()  # Their parts that do not reach the image.
    still_right: Sequence[FileDiff] = ()  # Their parts that give the wanted files as they are.


def diffs_between(
    live: LiveFiles,
    wanted: Snapshot,
    names: Sequence[str],
    replaced: Sequence[Edit] = (),
    written_for: LiveFiles | None = None,
) -> tuple[NewDiff, ...]:
    """Write the diffs that turn the named files of `live` into `wanted`.

    There is one diff for each package, and one for the other files. But files below the root of the
    `replaced` diffs go into one diff that differs from those as little as it can: it keeps their
    order, paths and options, and their parts that do not reach the image. `written_for` has the
    files that the replaced diffs fit, if `live` does not.
    """
    changed = changed_names(live.snapshot(names), only(wanted, names))
    olds = [edit for edit in replaced if isinstance(edit, Diff)]
    origin = written_for or live
    found = [each.resolve(origin.files, origin.locate) for each in olds]
    resolved = [each for each in found if isinstance(each, ResolvedDiff)]
    skipped = [part for each in resolved for part in _skipped(each)]
    diffs = []
    if resolved and (own := _own_layout(olds, resolved[0].roots, skipped, changed, live)).paths:
        try:
            own = replace(own, still_right=_still_right(olds, live, only(wanted, own.paths)))
            diffs.append(_proven_diff(live, wanted, own))
            changed, skipped = [name for name in changed if name not in own.paths], []
        except UnwritableError:
            pass  # With the usual paths it may still work; otherwise the error comes again.
    for top, group in groupby(sorted(changed, key=_top), _top):
        usual: list[_Options] = [(None, ()), (top, ())] if top else [("/", ())]
        paths = {name: name.lstrip("/") for name in group}
        diffs.append(_proven_diff(live, wanted, _Layout(paths, usual)))
    if diffs and skipped:
        lost = ", ".join(dict.fromkeys(part.path for part in skipped))
        diffs[0] = replace(diffs[0], note=f"the new diff has other paths, and is without {lost}")
    return tuple(diffs)


def _top(name: str) -> str:
    """Return the first component of a path."""
    return name.partition("/")[0]


def _skipped(resolved: ResolvedDiff) -> list[FileDiff]:
    """The parts of a diff that are not applied to the image, in the order of its text."""
    parts = (*resolved.excluded, *resolved.unshipped, *resolved.leftovers)
    return sorted(parts, key=lambda part: part.line)


def _own_layout(
    olds: Sequence[Diff],
    roots: Sequence[Root],
    skipped: Sequence[FileDiff],
    names: Sequence[str],
    live: LiveFiles,
) -> _Layout:
    """The layout that keeps the old diffs' paths and options, for the files below their roots."""
    paths: dict[str, str] = {}
    for name in names:
        for root in roots:
            folder, path = live.path_of(root.onto), live.path_of(name)
            if folder and path and f"{path}/".startswith(f"{folder.rstrip('/')}/"):
                below = posixpath.join(root.prefix, posixpath.relpath(path, folder))
                paths.setdefault(name, posixpath.normpath(below))
    exclude = tuple(dict.fromkeys(glob for each in olds for glob in each.exclude))
    first = olds[0].parsed.files[0]
    is_bare = re.search(rb'(?m)^\+\+\+ "?%b' % re.escape(first.path.encode()), first.text)
    parsed = [each.parsed for each in olds]
    return _Layout(paths, [(olds[0].root, exclude)], not is_bare, parsed, skipped)


def _still_right(olds: Sequence[Diff], live: LiveFiles, wanted: Snapshot) -> list[FileDiff]:
    """The parts of the old diffs that already turn their files into the wanted ones."""
    by_file: defaultdict[Target | None, list[FileChange]] = defaultdict(list)
    for each in olds:
        resolved = each.resolve(live.files, live.locate)
        for change in resolved.changes if isinstance(resolved, ResolvedDiff) else ():
            by_file[change.target or change.source].append(change)
    parts = []
    for changes in by_file.values():
        after, names = live, set[str]()
        for change in changes:
            outcome = change.apply(after.files)
            if outcome.state is not State.APPLIED:
                break
            after = after.with_changes(outcome)
            names.update(live.names_in(outcome))
        else:
            if after.snapshot(names) == only(wanted, names):
                parts += [change.diff for change in changes]
    return parts


def _proven_diff(live: LiveFiles, wanted: Snapshot, layout: _Layout) -> NewDiff:
    """Write a diff, adding context until applying it gives exactly the wanted files."""
    names = list(layout.paths)
    form = ["--binary", "--patience", *([] if layout.has_prefixes else ["--no-prefix"])]
    with scratch_tree() as tree:
        for side, files in (("before", live.snapshot(names)), ("after", only(wanted, names))):
            paths = {layout.paths[name]: file for name, file in files.items()}
            tree.commit(f"refs/heads/{side}", paths, side)
        for lines in _CONTEXT_LINES:
            text = tree.git("diff", *form, f"-U{lines}", "before", "after", "--")
            for diff in _candidates(text, layout):
                outcome, after = live.apply([diff.edit])
                if outcome.state is State.APPLIED and after.snapshot(names) == only(wanted, names):
                    return diff
    reasons = "; ".join(outcome.notes) or f"a diff cannot make the change to {', '.join(names)}"
    raise UnwritableError(reasons, "Correct the work tree, and run the command again.")


def _candidates(text: bytes, layout: _Layout) -> Iterator[NewDiff]:
    """Ways to write Git's diff `text`, starting with the one most like the old diff."""
    for root, exclude in layout.options:
        plain = NewDiff(text + b"".join(part.text for part in layout.skipped), root, exclude)
        if layout.olds:
            kept = {*layout.skipped, *layout.still_right}
            header, rest = in_old_form(NewDiff(text).edit.parsed, layout.olds, kept)
            close = NewDiff(rest, root, exclude, header=header)
            # A hunk that an editor trimmed can be read only at the very end of a diff.
            with suppress(InputError):
                yield from [close] if close.edit.parsed.files else []
        yield plain
