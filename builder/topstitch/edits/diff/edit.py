"""Apply a diff to the files that the image ships: to all of them, or to none."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from topstitch.edits.diff.file_change import FileChange
from topstitch.edits.diff.roots import Root, find_roots
from topstitch.edits.diff.shipping import (
    is_leftover,
    is_native_source,
    is_prose_or_test,
    is_repository_only,
)
from topstitch.edits.diff_model import SYMLINK_MODE, FileDiff, HunkLocations, ParsedDiff
from topstitch.edits.outcome import Locate, Outcome, State, Target, combined
from topstitch.edits.targets import find_target
from topstitch.errors import abridged
from topstitch.files.changes import Overlay
from topstitch.files.view import FileView, ancestors

_MOST_PATHS_LISTED = 20


@dataclass(frozen=True)
class ResolvedDiff:
    """A diff's files, sorted into those to change in the image and those to skip."""

    changes: tuple[FileChange, ...]  # In order; with several commits, a file can recur.
    roots: tuple[Root, ...]
    excluded: tuple[FileDiff, ...]
    unshipped: tuple[FileDiff, ...]
    native: tuple[FileDiff, ...]  # Compiled ahead of time; these make the diff a conflict.
    leftovers: tuple[FileDiff, ...] = ()


@dataclass(frozen=True)
class Diff:
    """The edit that applies a unified diff."""

    parsed: ParsedDiff
    root: str | None = None
    exclude: tuple[str, ...] = ()
    locations: HunkLocations = field(default_factory=dict, compare=False)  # From the lock.
    is_rebuilt: bool = False  # A later `run` step compiles the sources.

    def resolve(self, files: FileView, locate: Locate) -> ResolvedDiff | Outcome:
        """Map the diff's files to paths in the image, or return the outcome that says why not."""
        excluded = tuple(filter(self._is_excluded, self.parsed.files))
        kept = [change for change in self.parsed.files if not self._is_excluded(change)]
        if not kept:
            return Outcome(State.CONFLICT, ("`exclude` leaves nothing of the diff",))
        leftovers = tuple(filter(_is_leftover, kept))
        kept = [change for change in kept if not _is_leftover(change)]
        if not kept:
            note = f"the diff holds only leftovers of `patch`: {_listed(leftovers)}"
            return Outcome(State.MISSING, (note,))
        # Looking for native sources that are not there would read every layer.
        telling = [change for change in kept if not is_native_source(change.path)] or kept
        roots = find_roots(kept if self.is_rebuilt else telling, self.root, files, locate)
        if isinstance(roots, Outcome):
            if roots.state is not State.MISSING or not all(is_native_source(c.path) for c in kept):
                return roots
            roots = []
        changes, unshipped, native = [], [], []
        created: set[str | None] = set()
        for diff in kept:
            change = _resolved(diff, roots, files, locate)
            if change and (
                diff.old_path in created
                or _is_shipped(change, roots, files)
                or (self.is_rebuilt and _is_source_in_image(change, files))
            ):
                changes.append(replace(change, locations=self.locations))
                created.add(diff.path)
            elif is_native_source(diff.path):
                native.append(diff)
            else:
                unshipped.append(diff)
        return ResolvedDiff(
            tuple(changes), tuple(roots), excluded, tuple(unshipped), tuple(native), leftovers
        )

    def apply(self, files: FileView, locate: Locate) -> Outcome:
        """Apply each file's part of the diff, and combine the outcomes."""
        resolved = self.resolve(files, locate)
        if isinstance(resolved, Outcome):
            return resolved
        changed = Overlay(files)
        outcomes = []
        for change in resolved.changes:
            outcomes.append(change.apply(changed))
            changed.merge(outcomes[-1].changes)
        if len({outcome.state for outcome in outcomes}) > 1:
            outcomes = [_named(*pair) for pair in zip(resolved.changes, outcomes, strict=True)]
        if resolved.native:
            note = (
                f"{_listed(resolved.native)}: compiled ahead of time, so a patch would not change "
                "the image; rebuild in a `run` step with `after: patches`, "
                "or list under `exclude` in a patch.yaml"
            )
            outcomes.append(Outcome(State.CONFLICT, (note,)))
        elif not outcomes:
            outcomes.append(Outcome(State.MISSING, ("the image ships none of the diff's files",)))
        outcome = combined(outcomes, changed.changes)
        return replace(outcome, notes=outcome.notes + self._remarks(resolved))

    def undo(self, files: FileView, locate: Locate) -> Outcome | None:
        """If the whole diff is present, return the outcome that reverses it, or else None."""
        resolved = self.resolve(files, locate)
        if isinstance(resolved, Outcome) or resolved.native or not resolved.changes:
            return None
        changed = Overlay(files)
        # Wheels often leave out a new README or test, so its absence says nothing.
        telling = [change for change in resolved.changes if not _is_left_out(change, files)]
        for change in reversed(telling or resolved.changes):
            undone = change.undo(changed)
            if undone is None:
                return None
            changed.merge(undone.changes)
        targets = dict.fromkeys(target for change in telling for target in change.targets)
        return Outcome(State.PRESENT, self._remarks(resolved), tuple(targets), changed.changes)

    def _is_excluded(self, change: FileDiff) -> bool:
        """Whether an `exclude` glob matches the file or one of its parent folders."""
        globs = {
            form
            for glob in self.exclude
            for plain in [glob.removeprefix("./").strip("/")]
            for form in (plain, plain.replace("**/", ""))
        }
        paths = [part[1:] for path in change.paths for part in (*ancestors(f"/{path}"), f"/{path}")]
        return any(fnmatchcase(path, glob) for path in paths for glob in globs)

    def _remarks(self, resolved: ResolvedDiff) -> tuple[str, ...]:
        """Notes that list the files that were skipped, by reason."""
        left_out = [path for path in self.parsed.left_out if "__pycache__" not in path]
        lists = {
            "skipped, as the image does not ship them": _listed(resolved.unshipped),
            "skipped, as leftovers of `patch`": _listed(resolved.leftovers),
            "excluded": _listed(resolved.excluded),
            "named without content (make the diff with -N)": ", ".join(left_out),
        }
        return tuple(f"{title}: {paths}" for title, paths in lists.items() if paths)


def _resolved(
    diff: FileDiff, roots: Sequence[Root], files: FileView, locate: Locate
) -> FileChange | None:
    """Map one file's diff to its paths in the image. None if it lies under no root."""
    is_in_place = diff.old_path == diff.new_path and diff.new_mode != SYMLINK_MODE

    def target(path: str | None) -> Target | None:
        """Map one of the diff's paths to its file in the image, or None."""
        name = path and next(filter(None, (root.name_for(path) for root in roots)), None)
        found = find_target(name, files, locate, follow=is_in_place) if name else None
        return found if isinstance(found, Target) else None

    old, new = target(diff.old_path), target(diff.new_path)
    if (old is None and new is None) or (diff.is_copy and new is None):
        return None
    if diff.old_path and old is None:
        # The old path is in a part of the repository that the image lacks: report it missing.
        return FileChange(diff, Target(diff.old_path, f"/{diff.old_path}"), new)
    if diff.new_path and new is None:
        return FileChange(replace(diff, new_path=None, hunks=(), binary=(), old_id=""), old, None)
    return FileChange(diff, old, new)


def _is_shipped(change: FileChange, roots: Sequence[Root], files: FileView) -> bool:
    """Whether the file is one that the image ships, so that its change must apply.

    Tests, docs and native sources count only if the image has the file or a place for it.
    """
    diff, path = change.diff, change.targets[0].path
    if "__pycache__/" in diff.path:
        return False
    is_whole_tree = not roots[0].prefix
    is_aside = is_whole_tree and "/" in diff.path and is_repository_only(diff.path)
    is_native = is_native_source(diff.path)
    if not (is_native or is_aside or is_prose_or_test(diff.path)):
        return True
    if is_native and change.targets[0].name[0] != "/" and path.endswith((".pyx", ".pxd")):
        return False
    # A checkout in the image has csrc too, but only sources inside a package compile at run time.
    is_nested = "/csrc/" in diff.path and "-packages/" not in path
    in_checkout = is_whole_tree and (diff.path.startswith("csrc/") or is_nested)
    if in_checkout and not any(files.entry(f"{each}/__init__.py") for each in ancestors(path)):
        return False
    if change.source and (change.target or not is_native):
        return any(files.entry(target.path) for target in (change.source, *change.targets))
    needs_folder = in_checkout or is_aside or is_prose_or_test(posixpath.dirname(diff.path) + "/")
    return not needs_folder or files.entry(posixpath.dirname(path)) is not None


def _is_source_in_image(change: FileChange, files: FileView) -> bool:
    """Whether the change is to a native source that the image has, or has the folder for."""
    path = change.source.path if change.source else posixpath.dirname(change.targets[0].path)
    is_there = any(map(files.entry, (path, change.targets[0].path)))
    return is_native_source(change.diff.path) and is_there


def _is_left_out(change: FileChange, files: FileView) -> bool:
    """Whether the change adds a doc or test file that the image does not have."""
    is_prose = change.target and is_prose_or_test(change.diff.path)
    return bool(is_prose) and not change.source and not files.entry(change.targets[0].path)


def _named(change: FileChange, outcome: Outcome) -> Outcome:
    """Name the file in a PRESENT outcome. Used when the files of a diff differ in state."""
    if outcome.state is not State.PRESENT:
        return outcome
    return replace(outcome, notes=(f"{change.diff.path}: its change is already there",))


def _listed(changes: Sequence[FileDiff]) -> str:
    """Join the first few paths of these changes for a message, and count the rest."""
    paths = list(dict.fromkeys(change.path for change in changes))
    return abridged(paths, _MOST_PATHS_LISTED)


def _is_leftover(change: FileDiff) -> bool:
    """Whether a change concerns only `.orig` or `.rej` files."""
    return all(map(is_leftover, change.paths))
