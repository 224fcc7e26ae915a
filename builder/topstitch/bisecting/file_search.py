"""The stage that finds the culprit files of the server's own package, and their culprit hunks."""

import posixpath
import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import cache, partial
from itertools import pairwise

from topstitch.authoring.snapshot import LARGEST_TEXT
from topstitch.bisecting.differences import file_difference
from topstitch.bisecting.imports import files_objection, import_needs
from topstitch.bisecting.mixed_images import MixedImage, listed, mixed, with_files_from
from topstitch.bisecting.packages import PackageDifferences, PathPair
from topstitch.bisecting.results import Culprit, CulpritKind, NoCulpritError
from topstitch.bisecting.search import Names, Parts, fewest_parts
from topstitch.bisecting.suspects import FoundCulprit, Revert, Suspects, confirm, isolate
from topstitch.bisecting.tester import Tester
from topstitch.files.changes import Overlay
from topstitch.files.view import FileView, Kind
from topstitch.python_env.removal import remove_bytecode

_COMPILED = re.compile(r".*\.(?:so(?:\.\d+)*|cubin|hsaco|co|spv)")
_METADATA = "its metadata"
_MOST_FILES_SHOWN, _MOST_LINES_SHOWN = 5, 80


class ServerFiles:
    """The files of the server's distribution that differ, named as in vllm/envs.py."""

    def __init__(self, differences: PackageDifferences, others: Names = frozenset()):
        """`others` are distributions to revert whenever one of the server's files is reverted."""
        self.differences, self._good, self._bad = differences, differences.good, differences.bad
        self._others = [pair for name in others for pair in differences.paths[name]]
        above = posixpath.dirname(differences.server_folders[1]).rstrip("/")
        self.pairs: dict[str, list[PathPair]] = {}
        for pair in differences.paths.get(differences.server, ()):
            is_metadata = ".dist-info/" in pair[1]
            name = _METADATA if is_metadata else pair[1].removeprefix(f"{above}/")
            self.pairs.setdefault(name, []).append(pair)
        self.compiled = frozenset(filter(self._is_compiled, self.pairs))
        self.reverted, self.applied = cache(self._reverted), cache(self._applied)

    def paths(self, names: Names) -> list[str]:
        """Return the paths in the bad image that these names stand for."""
        return sorted(path for name in names for _, path in self.pairs[name])

    def overlay(self, names: Names) -> Overlay:
        """Return the bad image's files, with the named ones taken from the good image."""
        pairs = [*self._others, *(pair for name in names for pair in self.pairs[name])]
        return with_files_from(self._bad.files, self._good.files, pairs if names else ())

    def _reverted(self, names: Names) -> MixedImage:
        """Return an image to try: the bad one with the named files of the good one."""
        label = (
            f"{self._bad.name} with {listed(names, 'files')} of {self._good.name}" if names else ""
        )
        objection = partial(files_objection, self.differences)
        return mixed(label, self._bad, self.overlay(names), objection)

    def _applied(self, names: Names) -> MixedImage:
        """Return an image to try: the good one with the named files of the bad one."""
        pairs = (pair[::-1] for name in names for pair in self.pairs[name])
        label = f"{self._good.name} with {listed(names, 'files')} of {self._bad.name}"
        return mixed(label, self._good, with_files_from(self._good.files, self._bad.files, pairs))

    def _is_compiled(self, name: str) -> bool:
        """Whether a file is compiled code, by its extension, or is too large to be text."""
        good, bad = self.pairs[name][0]
        entries = filter(None, (self._good.files.entry(good), self._bad.files.entry(bad)))
        return bool(_COMPILED.fullmatch(name)) or any(it.size > LARGEST_TEXT for it in entries)

    def sufficient(self, tester: Tester) -> Names | None:
        """Find server files whose exchange makes the bad image good and the good one bad, or None.

        The small files are tried first, since compiled code makes a layer of hundreds of megabytes.
        """
        everything = frozenset(self.pairs)
        for names in filter(None, dict.fromkeys([everything - self.compiled, everything])):
            if tester.is_good(self.reverted(names)):
                return names if tester.is_bad(self.applied(names)) else None
        return None


def find_culprit_files(
    files: ServerFiles, names: Names, tester: Tester, *, in_hunks: bool
) -> FoundCulprit:
    """Find and confirm the fewest of the named files that break the test.

    With `in_hunks`, also find the fewest hunks of them to revert.
    """
    differences = files.differences
    needs = import_needs(differences, {name: files.pairs[name][0] for name in names})
    parts = Parts(sorted(names), needs, files.compiled | {_METADATA})
    change = Suspects(parts, "files", files.reverted, files.applied)
    if (isolated := isolate(change, tester)) is None:
        raise NoCulpritError(
            f"{differences.server} is guilty, but too few mixtures of its files run"
        )
    runs, bad, notes = confirm(change, isolated, tester), differences.bad.files, isolated.notes
    whole, blamed = files.overlay(isolated.moved), files.paths(isolated.blamed)
    reverts = [Revert(bad, whole, list(whole.changes))]
    if in_hunks and (least := _fewest_hunks(differences, whole, blamed, tester)):
        reverts.insert(0, Revert(bad, least, list(least.changes)))
    if compiled := isolated.blamed & files.compiled:
        notes += (f"the cause is in compiled code: {listed(compiled, 'files')}",)
    package = differences.change(differences.server)
    culprit = Culprit(
        CulpritKind.FILES,
        package.name,
        package.old,
        package.new,
        tuple(files.paths(isolated.blamed | isolated.partners)),
        (package,),
        notes=notes,
        diff=short_diff(reverts[0].after, bad, blamed),
        runs=runs,
    )
    return FoundCulprit(culprit, reverts)


def short_diff(good: FileView, bad: FileView, paths: Sequence[str]) -> str:
    """Return the unified diff of these files, or "" if it is too long for a report."""
    if len(paths) > _MOST_FILES_SHOWN:
        return ""
    text = "".join(file_difference(good, bad, path).diff for path in paths)
    return text if text.count("\n") <= _MOST_LINES_SHOWN else ""


def _fewest_hunks(
    differences: PackageDifferences, whole: Overlay, paths: Sequence[str], tester: Tester
) -> Overlay | None:
    """Narrow the revert `whole` to the fewest hunks that make the test pass, or return None."""
    bad = differences.bad
    texts = {path: _pieces(bad.files, whole, path) for path in paths}
    hunks = {
        f"hunk {number} of {posixpath.basename(path)} ({position})": (path, number)
        for position, (path, pieces) in enumerate(texts.items(), 1)
        for number in range(1, len(pieces))
    }
    if len(hunks) < 2:
        return None

    def overlay(names: Names) -> Overlay:
        """Return the bad image's files with only the named hunks reverted."""
        changed, chosen = Overlay(bad.files), {hunks[name] for name in names}
        changed.merge({path: it for path, it in whole.changes.items() if not texts.get(path)})
        for path in {path for path, _ in chosen}:
            pieces = (sides[(path, number) in chosen] for number, sides in enumerate(texts[path]))
            changed.write(path, b"".join(pieces))
            remove_bytecode(changed, path)
        return changed

    def is_good(names: Names, left: int) -> bool | None:
        if len(names) == len(hunks):
            return True
        label = f"{bad.name} with {len(names)} of {len(hunks)} hunks reverted"
        objection = partial(files_objection, differences)
        return tester.is_good(mixed(label, bad, overlay(names), objection), left)

    found = fewest_parts(Parts(hunks), is_good)
    return overlay(found) if found and len(found) < len(hunks) else None


def _pieces(bad: FileView, good: FileView, path: str) -> list[tuple[bytes, bytes]]:
    """Cut a file before each hunk, into pairs of bad and good text. Empty unless both are text."""
    entries = [files.entry(path) for files in (bad, good)]
    if not all(it and it.kind is Kind.FILE and it.size <= LARGEST_TEXT for it in entries):
        return []
    if any(b"\0" in files.read(path) for files in (bad, good)):
        return []
    new, old = (files.read(path).splitlines(keepends=True) for files in (bad, good))
    groups = SequenceMatcher(None, new, old).get_grouped_opcodes()
    cuts = [(0, 0), *((group[0][1], group[0][3]) for group in groups), (len(new), len(old))]
    return [(b"".join(new[a:c]), b"".join(old[b:d])) for (a, b), (c, d) in pairwise(cuts)]
