"""The stages of a search in their order: patches, releases, packages, and files or commits."""

from dataclasses import dataclass, replace

from topstitch.bisecting.bases import (
    PlannedBase,
    adjacent_releases,
    find_culprit_patch,
    lost_patch,
    needed_patches,
)
from topstitch.bisecting.commit_search import compiled_range, find_culprit_commit
from topstitch.bisecting.file_search import ServerFiles, find_culprit_files
from topstitch.bisecting.history import History
from topstitch.bisecting.mixed_images import unmixed, with_files_from
from topstitch.bisecting.package_search import (
    find_culprit_package,
    outside_packages,
    package_suspects,
)
from topstitch.bisecting.packages import PackageDifferences
from topstitch.bisecting.results import NoCulpritError, UnconfirmedError
from topstitch.bisecting.search import Names
from topstitch.bisecting.suspects import FoundCulprit, Revert, isolate
from topstitch.bisecting.tester import Tester
from topstitch.errors import OutsideError
from topstitch.oci.derive import ConfigChanges, with_config
from topstitch.progress import Progress
from topstitch.runners.runner import Runner
from topstitch.tracking.clone import Clone


@dataclass(frozen=True)
class Stages:
    """Runs the stages of a search between two bases, each narrower than the last."""

    good: PlannedBase
    bad: PlannedBase
    tester: Tester
    runner: Runner
    progress: Progress
    clone: Clone | None = None
    commits: tuple[str, str] = ("", "")  # Of the good and the bad base, where the user names them.
    wants_workaround: bool = False

    def search(self) -> FoundCulprit:
        """Find the culprit, or raise NoCulpritError. If the test proves flaky, search once more."""
        try:
            found = self._search()
            if self.tester.is_flaky or not self.tester.saw_flakiness:
                return found
        except UnconfirmedError:
            if self.tester.is_flaky:
                raise
        self.progress.warn("runs on one image disagree, so each step is now repeated")
        self.tester.assume_flaky()
        return self._search()

    def _search(self) -> FoundCulprit:
        """Search once: in the recipe's patches, then between releases, then in the packages."""
        tester, good, bad = self.tester, self.good, self.bad
        patches = needed_patches(good, tester)
        if (is_good := tester.is_good(bad.mixture(patches))) is None:
            patches = good.patches | bad.patches
        elif is_good:
            return find_culprit_patch(bad, patches, good.name, tester)
        if lost := lost_patch(good, bad, patches, tester):
            return lost
        if not any(self.commits):  # Commits that the user names belong to the two ends.
            good, bad = adjacent_releases(good, bad, patches, self.runner, tester, self.progress)
        self.progress.step(f"Comparing the packages of {good.name} and {bad.name}")
        differences = self._differences(good, bad, patches)
        tester.trials.keep(unmixed(differences.good), unmixed(differences.bad))
        is_narrowed = (good, bad) != (self.good, self.bad)
        releases = f"the last good release is {good.name}, and the first bad one {bad.name}"
        try:
            found = self._in_packages(differences)
        except NoCulpritError as error:
            raise type(error)(f"{error}; {releases}" if is_narrowed else str(error)) from None
        if found.held_back and self.wants_workaround:
            # The workaround is for the base that the user named, which may be a later one.
            latest = (
                self._differences(good, self.bad, patches) if bad is not self.bad else differences
            )
            pairs = (pair for name in found.held_back for pair in latest.paths.get(name, ()))
            changed = with_files_from(latest.bad.files, latest.good.files, pairs)
            found = replace(found, reverts=[Revert(changed.base, changed, list(changed.changes))])
        return _with_note(found, releases) if is_narrowed else found

    def _differences(
        self, good: PlannedBase, bad: PlannedBase, patches: Names
    ) -> PackageDifferences:
        """Compare the packages of two bases, each with these patches."""
        old, new = good.with_patches(patches), bad.with_patches(patches)
        profile = self.tester.test.profile
        changes = ConfigChanges(entrypoint=profile.entrypoint if profile else None)
        return PackageDifferences(old, new, with_config(new.image, changes).config)

    def _in_packages(self, differences: PackageDifferences) -> FoundCulprit:
        """Find the culprit in the server's files, or in another distribution, or outside all."""
        files = ServerFiles(differences)
        if names := files.sufficient(self.tester):
            return self._in_server(files, names)
        change = package_suspects(differences)
        if (isolated := isolate(change, self.tester)) is None:
            return outside_packages(differences, change, self.tester)
        if isolated.blamed != {differences.server}:
            return find_culprit_package(differences, change, isolated, self.tester)
        if not self.tester.is_good(files.reverted(frozenset(files.pairs))):
            files = ServerFiles(differences, isolated.moved - isolated.blamed)
        return self._in_server(files, frozenset(files.pairs))

    def _in_server(self, files: ServerFiles, names: Names) -> FoundCulprit:
        """Find the culprit in the server's package: a commit if there is a history, or else
        files.
        """
        differences, history, note = files.differences, None, ""
        if self.clone:
            try:
                history = History(self.clone, differences, self.commits)
            except OutsideError as error:
                note = f"no commit was tried: {error.problems[0].message}"
        if history and (found := find_culprit_commit(differences, history, self.tester)):
            return found
        found = find_culprit_files(files, names, self.tester, in_hunks=self.wants_workaround)
        if history and set(files.paths(files.compiled)) & set(found.culprit.files):
            return compiled_range(found, history)
        if history and not history.commits:
            note = (
                "no commit is named, since none lies between the good commit and the bad one, "
                f"{history.bad[:12]}; check --good-commit and --bad-commit"
            )
        elif history:
            note = (
                f"no commit is named, since the sources of {history.start[:12]} do not pass on the "
                "bad base: the cause lies in the build, or in a change that is not in the history"
            )
        return _with_note(found, note) if note else found


def _with_note(found: FoundCulprit, note: str) -> FoundCulprit:
    """Return the culprit with one more note."""
    return replace(found, culprit=replace(found.culprit, notes=(*found.culprit.notes, note)))
