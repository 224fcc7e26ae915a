"""Find the commits that corrected a stack's prerequisites without saying so.

Such a commit takes out a statement that the stack brings. What marks it as a correction is that it
puts the base's statement back, or that its title speaks of a fix.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from topstitch.authoring.backport.stack_files import StackFile, StackFiles, statements
from topstitch.tracking.vendoring import UpstreamChange

_SAYS_FIX = re.compile(r"\b(bug|hot)?fix(?!ture)|\bbug|regress", re.IGNORECASE)


@dataclass(frozen=True)
class _Drift:
    """How one definition of a stack differs from upstream's at the fix."""

    lines: range  # Upstream's, just before the fix.
    withdrawn: Counter[str]  # Statements that the stack brings, and upstream no longer has.
    restored: Counter[str]  # Those of the base that the stack removes, and upstream has again.


@dataclass(frozen=True)
class UncitedCorrections:
    """The corrections to the commits `earlier`, which are oldest first."""

    files: StackFiles
    earlier: Sequence[UpstreamChange]

    def required(self, file: StackFile) -> Iterator[str]:
        """Those that undo a regression, or that repair the very function which the fix changes."""
        fixed = self.files.fixed_functions(file)
        drifts = {name: it for name, it in self._drifts(file) if it.restored or name in fixed}
        for commit, name, undoes in self._corrections(file, drifts):
            if undoes or name in fixed:
                yield commit

    def of(self, file: StackFile) -> Iterator[str]:
        """All of them in one file."""
        found = self._corrections(file, dict(self._drifts(file)))
        yield from dict.fromkeys(commit for commit, _, _ in found)

    def _drifts(self, file: StackFile) -> Iterator[tuple[str, _Drift]]:
        """Each definition from which upstream has withdrawn a statement of the stack."""
        is_same = file.patched.data == file.upstream.data
        before_fix = None if is_same else self.files.source(self.files.fix.start, file.path)
        for name, lines in before_fix.definitions.items() if before_fix else ():
            sides = (file.base, file.patched, file.upstream)
            texts = [it.text(it.definitions.get(name, range(0))) if it else b"" for it in sides]
            if texts[1] and texts.count(texts[1]) == 1:
                base, ours, theirs = (statements(each, name) for each in sides)
                if withdrawn := ours - (base | theirs):
                    yield name, _Drift(lines, withdrawn, (base & theirs) - ours)

    def _corrections(
        self, file: StackFile, drifts: dict[str, _Drift]
    ) -> Iterator[tuple[str, str, bool]]:
        """Each correction with a definition that it changed, and whether it undid that."""
        places = [f"-L{it.lines.start + 1},{it.lines.stop}:{file.path}" for it in drifts.values()]
        commits = self.files.log(file.path, f"^{self.earlier[0].end}", *places) if places else {}
        for commit, title in commits.items():
            sides = [self.files.source(it, file.path) for it in (f"{commit}^", commit)]
            for name, drift in drifts.items():
                old, new = (statements(each, name) for each in sides)
                removed = (old - new) & drift.withdrawn
                undoes = bool(removed and (new - old) & drift.restored)
                # A fault in a statement that the stack only moves is one that the base has too.
                if undoes or (removed and _SAYS_FIX.search(title) and set(removed) - self._old):
                    yield commit, name, undoes

    @cached_property
    def _old(self) -> set[str]:
        return self.files.base_statements(self.earlier)
