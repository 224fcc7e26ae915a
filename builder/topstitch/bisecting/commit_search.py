"""The stage that finds the culprit commit of the server's package, each commit as a thin layer."""

from dataclasses import replace
from functools import cache, partial

from topstitch.authoring.merge import Merge, merge
from topstitch.authoring.snapshot import LiveFiles, only, put_file
from topstitch.bisecting.file_search import short_diff
from topstitch.bisecting.history import Commit, History
from topstitch.bisecting.imports import files_objection
from topstitch.bisecting.mixed_images import MixedImage, mixed
from topstitch.bisecting.packages import PackageDifferences
from topstitch.bisecting.results import Culprit, CulpritKind
from topstitch.bisecting.suspects import FoundCulprit, Revert
from topstitch.bisecting.tester import Tester
from topstitch.files.changes import Overlay
from topstitch.files.view import ancestors
from topstitch.python_env.removal import remove_bytecode, remove_empty_folders
from topstitch.tracking.bisection import narrow

# Among commits that do not run, this many are tried before the range is given.
_MOST_SKIPPED = 12


def find_culprit_commit(
    differences: PackageDifferences, history: History, tester: Tester
) -> FoundCulprit | None:
    """Bisect the commits of the server's package, and confirm the first bad one.

    Return None if the package's sources from before all the commits do not pass on the bad base.
    """
    commits = [it for it in history.commits if any(map(history.is_in_package, it.paths))]
    hashes, bad = [history.start, *(each.hash for each in commits)], differences.bad

    @cache
    def state(position: int) -> tuple[Overlay, MixedImage]:
        """Return the bad image's files as of one commit, and the image to try with them."""
        changed, conflicts = _at_commit(differences, history, hashes[position])

        def objection(files: Overlay) -> str | None:
            """Say why the image at this commit cannot work, if that is known without starting
            it.
            """
            if conflicts:
                return f"the image's own changes to {conflicts[0]} do not merge into this commit"
            return files_objection(differences, files)

        return changed, mixed(
            f"{bad.name} at commit {hashes[position][:12]}", bad, changed, objection
        )

    def is_bad(position: int, left: int) -> bool | None:
        return tester.is_bad(state(position)[1], left)

    if not commits or is_bad(0, len(commits).bit_length()) is not False:
        return None
    low, high = narrow(0, len(commits), is_bad, _MOST_SKIPPED)
    (before, without), (after, with_it), blamed = state(low), state(high), commits[low:high]
    name = blamed[0].hash if len(blamed) == 1 else f"{hashes[low]}..{hashes[high]}"
    runs = tester.confirm(f"commit {blamed[-1].hash[:12]}", without, with_it)
    touched = {path for each in blamed for path in each.paths if history.is_in_package(path)}
    in_image = map(partial(_image_path, differences, history), sorted(touched))
    paths = [path for path in in_image if before.entry(path) or after.entry(path)]
    notes = [f"one of these {len(blamed)} commits; the images between them do not run"] * (
        len(blamed) > 1
    )
    if any(each.changes_compiled_code for each in blamed):
        notes.append("compiled code changed too; every step ran with the bad base's")
    culprit = Culprit(
        CulpritKind.COMMIT,
        name,
        hashes[low],
        hashes[high],
        tuple(paths),
        (differences.change(differences.server),),
        tuple(map(str, blamed)),
        tuple(notes),
        short_diff(before, after, paths),
        runs,
    )
    # If reverting the commit alone conflicts with later ones, its files are reverted whole.
    return FoundCulprit(culprit, [Revert(after, before, paths), Revert(bad.files, before, paths)])


def compiled_range(found: FoundCulprit, history: History) -> FoundCulprit:
    """Turn culprit compiled files into the range of commits that can have changed them."""
    commits: list[Commit] = [it for it in history.commits if it.changes_compiled_code]
    commits = commits or history.commits
    if not commits:
        return found
    position = history.commits.index(commits[0])
    good, bad = history.commits[position - 1].hash if position else history.start, commits[-1].hash
    note = "a thin layer cannot rebuild compiled code, so the commits of this range were not tried"
    culprit = replace(
        found.culprit,
        kind=CulpritKind.COMMIT,
        name=f"{good}..{bad}",
        good=good,
        bad=bad,
        commits=tuple(map(str, commits)),
        notes=(*found.culprit.notes, note),
    )
    return replace(found, culprit=culprit)


def _image_path(differences: PackageDifferences, history: History, path: str) -> str:
    """Convert a path in the repository to its path in the bad image."""
    return differences.server_folders[1] + path.removeprefix(history.folder)


def _at_commit(
    differences: PackageDifferences, history: History, commit: str
) -> tuple[Overlay, tuple[str, ...]]:
    """Undo the later commits in the bad image's files. Return those, and the paths that conflict.

    It is a merge, so that the vendor's edits and the patches that the test needs stay.
    """
    bad, paths = differences.bad, history.changed_since(commit)
    newest, older = (
        {_image_path(differences, history, path): file for path, file in files.items()}
        for files in (history.files(history.bad, paths), history.files(commit, paths))
    )
    shipped = LiveFiles(bad.files, bad.python.locate).snapshot({*newest, *older})
    merged, conflicts = {}, list[str]()
    for path in {*newest, *older}:
        if path in newest and path not in shipped:
            continue  # Wheels leave out some of a repository's files.
        result = merge(Merge(only(newest, [path]), only(older, [path]), only(shipped, [path])))
        merged[path] = result.files.get(path)
        conflicts += result.unresolved
    changed = Overlay(bad.files)
    for path, file in sorted(merged.items()):
        remove_bytecode(changed, path)
        if file:
            put_file(changed, path, file)
        elif changed.entry(path):
            changed.remove(path)
            remove_empty_folders(changed, ancestors(path))
    return changed, tuple(sorted(conflicts))
