"""Which patch of a stack a finding belongs to."""

import posixpath
import re
from collections import Counter
from dataclasses import dataclass
from functools import cache

from topstitch.files.changes import Overlay
from topstitch.files.view import FileView
from topstitch.plan.findings.python.modules import read_source
from topstitch.plan.findings.python.outline import has_word
from topstitch.plan.patching import PatchedImage
from topstitch.results.findings import Finding


@dataclass(frozen=True)
class Revision:
    """One patch's change to one file."""

    patch: int
    path: str
    # The texts are read when needed, since a patch may change hundreds of files.
    files_before: FileView | None  # None if an earlier patch has removed the file's folder.
    files_after: FileView | None

    @property
    def before(self) -> str:
        return read_source(self.files_before, self.path) if self.files_before else ""

    @property
    def after(self) -> str:
        return read_source(self.files_after, self.path) if self.files_after else ""


class Blame:
    """Traces files and findings to the patches that caused them, by their index in the stack."""

    def __init__(self, patched: PatchedImage):
        self._patched = patched
        self._writers: dict[str, list[int]] = {}
        for number, outcome in enumerate(patched.outcomes):
            for path in outcome.changes:
                self._writers.setdefault(path, []).append(number)
        self.revisions = cache(self._revisions)
        self._changed_text = cache(_changed_text)

    def writers(self, path: str) -> list[int]:
        """The patches that write or remove the file, or a folder around it."""
        while path not in self._writers and path != "/":
            path = posixpath.dirname(path)
        return self._writers.get(path, [])

    def of(self, finding: Finding, sources: list[str]) -> int:
        """The index of the patch that a finding belongs to.

        That is the patch that wrote the line, or else the one whose changes mention most of the
        names in the message. `sources` are the changed Python files.
        """
        path = finding.file or ""
        if path not in sources and path in self._writers:
            return self._writers[path][-1]
        own = self.revisions(path) if path in sources else []
        if own and finding.line:
            line = "".join(own[-1].after.split("\n")[finding.line - 1 : finding.line])
            for each in reversed(own):
                if each.after.split("\n").count(line) > each.before.split("\n").count(line):
                    return each.patch
        others = [each for other in sources if other != path for each in self.revisions(other)]
        candidates = [*reversed(own), *sorted(others, key=lambda each: -each.patch)]
        names = [name.rpartition(".")[2] for name in re.findall("`(.+?)`", finding.message)]

        def mentions(revision: Revision) -> int:
            """Count the names that occur in the text which one patch changed."""
            text = self._changed_text(revision)
            return sum(has_word(text, name) for name in names)

        is_open = len({each.patch for each in candidates}) > 1
        return (max(candidates, key=mentions) if is_open else candidates[0]).patch

    def _revisions(self, path: str) -> list[Revision]:
        """A file before and after each patch that changes it."""
        revisions = []
        files: FileView = self._patched.prepared.files
        before: FileView | None = files
        for number in self.writers(path):
            after = Overlay(files)
            if change := self._patched.outcomes[number].changes.get(path):
                after.put(path, change)
            revisions.append(Revision(number, path, before, after if change else None))
            before = revisions[-1].files_after
        return revisions


def _changed_text(revision: Revision) -> str:
    """The lines that a revision adds or removes, and the path if it removes the file."""
    old, new = Counter(revision.before.split("\n")), Counter(revision.after.split("\n"))
    removed_module = [] if revision.after else [revision.path]
    return "\n".join([*(old - new), *(new - old), *removed_module])
