"""Find the earlier commits that a stack needs although it fits and has no finding.

Each check compares the patched files with upstream's at the fix, which is the code that upstream
tested.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

from topstitch.authoring.backport.attempt import UpstreamFiles
from topstitch.authoring.backport.classes import (
    class_named,
    defining_file,
    newly_named,
    standard_bases,
)
from topstitch.authoring.backport.stack_files import StackFile, StackFiles, source_in
from topstitch.authoring.backport.uncited import UncitedCorrections
from topstitch.authoring.snapshot import LiveFiles
from topstitch.results.findings import Finding, FindingKind, Severity
from topstitch.tracking.vendoring import UpstreamChange

_MOST_DESIRABLE = 4  # Each costs an attempt at the whole stack.


@dataclass(frozen=True)
class Gaps:
    """The commits that a stack lacks, with a finding for each class that needs one of them."""

    commits: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()


class GapFinder:
    """Finds what the stacks for one fix lack. `earlier` is a stack's commits, oldest first."""

    def __init__(self, upstream: UpstreamFiles, allow: Sequence[str]):
        self._files, self._fix, self._allow = StackFiles(upstream), upstream.change, allow

    def gaps(self, earlier: Sequence[UpstreamChange], patched: LiveFiles) -> Gaps:
        """What a stack must not go without."""
        commits, findings = list[str](), list[Finding]()
        corrections = UncitedCorrections(self._files, earlier)
        for file in self._files.changed(earlier, patched):
            commits += corrections.required(file) if earlier else ()
            for finding, commit in self._rebased_classes(file, patched):
                if finding.under(self._allow).is_error:
                    findings.append(finding)
                    commits.append(commit)
        taken = {each.end for each in earlier}
        lacking = tuple(each for each in dict.fromkeys(commits) if each not in taken)
        return Gaps(lacking, tuple(findings) if lacking else ())

    def desirable(self, earlier: Sequence[UpstreamChange], patched: LiveFiles) -> Iterator[str]:
        """The commits that a stack should take if it has room, the most needed first."""
        files = self._files.changed(earlier, patched) if earlier else []
        corrections = UncitedCorrections(self._files, earlier)
        found = chain(self._callers(earlier, files), *map(corrections.of, files))
        yield from islice(found, _MOST_DESIRABLE)

    def _callers(
        self, earlier: Sequence[UpstreamChange], files: Sequence[StackFile]
    ) -> Iterator[str]:
        """The commits that went on to call a function which the stack brings and the fix changes.

        The fix may be meant for those callers, and do nothing without them.
        """
        words = (
            name.rpartition(".")[2]
            for file in files
            for name in self._files.fixed_functions(file)
            if not (file.base and name in file.base.definitions) and not name.endswith("__")
        )
        for word in dict.fromkeys(words):
            call = re.compile(rf"\b{word}\(".encode())
            for file in files:
                if len(call.findall(file.upstream.data)) > len(call.findall(file.patched.data)):
                    search = ("--pickaxe-regex", f"-S[^[:alnum:]_]{word}[(]", "--", file.path)
                    yield from self._files.log(file.path, f"^{earlier[0].end}", *search)

    def _rebased_classes(
        self, file: StackFile, patched: LiveFiles
    ) -> Iterator[tuple[Finding, str]]:
        """Each class that new lines name, and that upstream has since based on a standard one.

        Operators such as `<` come with that base, and have no name that a finding could miss. Each
        finding comes with the commit that gave the class its base.
        """
        classes = []
        for word, number in newly_named(file.base, file.patched).items():
            name = defining_file(word, file.name, file.patched)
            path = self._files.path_of(name)
            if path and class_named(word, ours := source_in(patched, name)):
                classes.append((word, number, path, standard_bases(word, ours)))
        self._files.fetch([path for _, _, path, _ in classes])
        for word, number, path, bases in classes:
            gained = standard_bases(word, self._files.source(self._fix.end, path)) - bases
            if gained and (commit := self._giving_base(word, base := min(gained), path)):
                message = f"the new code was written for a `{word}` that is based on `{base}`"
                place = (FindingKind.MISSING_ATTRIBUTE, patched.path_of(file.name), number)
                yield Finding(Severity.ERROR, *place, message), commit

    def _giving_base(self, word: str, base: str, path: str) -> str | None:
        """The last commit before the fix that gave a class this base."""
        node = class_named(word, self._files.source(self._fix.start, path))
        if node and node.bases:
            header = f"-L{node.lineno},{node.bases[-1].end_lineno}:{path}"
            for commit in reversed(self._files.log(path, header)):
                if base not in standard_bases(word, self._files.source(f"{commit}^", path)):
                    return commit
        return None
