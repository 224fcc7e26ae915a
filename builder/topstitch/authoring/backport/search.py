"""Find the shortest stack of upstream commits that makes a fix work on an image."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import islice
from pathlib import Path

from topstitch.authoring.backport.attempt import Attempt, UpstreamFiles, attempt
from topstitch.authoring.backport.earlier_commits import EarlierCommits
from topstitch.authoring.diffs import NewDiff
from topstitch.authoring.resolutions import Resolutions
from topstitch.authoring.snapshot import LiveFiles
from topstitch.authoring.steps import conflicts_folder, live_files
from topstitch.edits.diff.edit import ResolvedDiff
from topstitch.plan.plan import Plan
from topstitch.progress import Progress
from topstitch.recipe.patch import Patch
from topstitch.results.findings import Finding, FindingKind
from topstitch.tracking.vendoring import UpstreamChange, commit_change

MOST_PREREQUISITES = 3
_CHOICES = 3  # Commits that are tried for each place in the stack.
_MOST_FILES = 60  # An earlier commit that changes more files is too large to backport.
# Limits on one search. They count work and not time, so that every machine finds the same stack.
_MOST_FILES_FITTED = 120  # In all the earlier commits that are tried. A repeat counts again.
_MOST_SUSPECTS = 12  # Commits that are considered for each place in the stack.
_MOST_FAULTS = 5  # Findings that are traced for each place in the stack.


@dataclass(frozen=True)
class Stack:
    """A fix and the earlier commits below it, with the attempts to fit each to the image."""

    commits: tuple[UpstreamChange, ...]  # The earlier ones, oldest first.
    attempts: tuple[Attempt, ...]  # It ends with the first that did not fit.
    plan: Plan | None = None  # With all of them as patches, if they fit.
    faults: tuple[Finding, ...] = ()  # The new findings that stop it.

    @property
    def works(self) -> bool:
        """Whether the stack could be planned on the image, and has no faults."""
        return self.plan is not None and not self.faults

    @property
    def distance(self) -> tuple[bool, int, int]:
        """A sort key for how far the stack is from working.

        It holds whether the stack is a dead end, how many of its commits do not fit, and how many
        conflicts and findings remain.
        """
        last = self.attempts[-1]
        conflicts = sum(len(lines) or 1 for lines in last.disputed.values())
        unmerged = len(self.commits) + 1 - sum(each.step is not None for each in self.attempts)
        return not (last.step or conflicts), unmerged, conflicts + len(self.faults)


class Backport:
    """Fits one fix to the image that `plan` makes with only the patches `below`."""

    def __init__(
        self,
        name: str,
        fix: UpstreamChange,
        diff: NewDiff,
        plan: Plan,
        below: Sequence[Patch],
        allow: Sequence[str],
    ):
        self._name, self._fix, self._diff, self._allow = name, fix, diff, tuple(allow)
        self._plan, self._below, self._live = plan, below, live_files(plan, below)
        self._resolutions = Resolutions(conflicts_folder(plan.recipe))
        self._files_fitted = 0
        self.gave_up = False  # The search reached its limit before it had tried all that it could.
        self._stack, self._attempt = cache(self._new_stack), cache(self._new_attempt)
        self._files = cache(self._new_files)
        self._change = cache(partial(commit_change, fix.clone))
        # Counting ancestors orders commits: each has more than any of its own ancestors.
        self._age = cache(lambda commit: int(fix.clone.git("rev-list", "--count", commit)))

    def alone(self) -> Stack:
        """Try the fix without any earlier commit."""
        return self._stack(())

    def with_prerequisites(self, progress: Progress) -> Stack:
        """Add earlier commits until the fix works, then remove those that it does not need.

        If no stack works, return the one at which the search stopped.
        """
        stack = self.alone()
        while not stack.works and len(stack.commits) < MOST_PREREQUISITES:
            tried = []
            for longer in islice(self._longer_stacks(stack, progress), _CHOICES):
                tried.append(longer)
                if longer.works:
                    break
            if not tried:
                return stack
            stack = min(tried, key=lambda each: each.distance)
        for change in stack.commits if stack.works else ():
            shorter = self._stack(tuple(each for each in stack.commits if each is not change))
            stack = shorter if shorter.works else stack
        return stack

    def _longer_stacks(self, stack: Stack, progress: Progress) -> Iterator[Stack]:
        """The stack with one more commit, for each commit that may remove its obstacle."""
        seen = {each.end for each in stack.commits}
        for commit in islice(self._suspects(stack), _MOST_SUSPECTS):
            if commit not in seen and (change := self._change(commit)):
                if self._files_fitted >= _MOST_FILES_FITTED:
                    self.gave_up = True
                    return
                seen.add(commit)
                progress.step(f"Trying it after {commit[:10]} {change.title}")
                commits = sorted([*stack.commits, change], key=lambda each: self._age(each.end))
                longer = self._stack(tuple(commits))
                if not longer.attempts[-1].is_held:
                    yield longer

    def _new_stack(self, commits: tuple[UpstreamChange, ...]) -> Stack:
        """Fit these commits and then the fix, in order, and stop at the first that does not fit."""
        attempts: list[Attempt] = []
        for count in range(len(commits) + 1):
            attempts.append(self._attempt((*commits, self._fix)[: count + 1]))
            if attempts[-1].step is None:
                return Stack(commits, tuple(attempts))
        new = [
            Patch(each.name, Path(each.name), each.edits, allow=self._allow) for each in attempts
        ]
        plan = self._plan.with_patches([*self._below, *new])
        return Stack(commits, tuple(attempts), plan, tuple(self._faults(plan)))

    def _new_attempt(self, changes: tuple[UpstreamChange, ...]) -> Attempt:
        """Fit the last of these changes to the image, on top of the others."""
        change, live = changes[-1], self._files(changes[:-1])
        if change is self._fix:
            return attempt(self._name, change, self._diff, live, self._resolutions)
        if change.size.files > _MOST_FILES:
            return Attempt(change.name, change)
        self._files_fitted += change.size.files
        diff = replace(self._diff, text=change.diff())
        return attempt(change.name, change, diff, live, self._resolutions)

    def _new_files(self, changes: tuple[UpstreamChange, ...]) -> LiveFiles:
        """The image's files with these changes, each of which fits."""
        if not changes:
            return self._live
        return self._files(changes[:-1]).after([self._attempt(changes).edits])

    def _faults(self, plan: Plan) -> Iterator[Finding]:
        """The findings that stop a stack: new errors, and warnings that the history confirms."""
        own = [each for it in plan.judged.patches[len(self._below) :] for each in it.findings]
        for finding in plan.judged.all_findings:
            if finding in own:
                if finding.is_error or self._misses_a_later_name(finding):
                    yield finding
            elif finding.is_error and replace(finding, line=None) not in self._old_findings:
                yield finding

    def _misses_a_later_name(self, finding: Finding) -> bool:
        """Whether upstream's history confirms a warning: it added the name after the image."""
        names = re.findall(r"`([\w.]+)`", finding.message)
        if finding.kind is not FindingKind.MISSING_ATTRIBUTE or finding.allowed or not names:
            return False
        return bool(self._history and self._history.introducing(names[-1]))

    def _suspects(self, stack: Stack) -> Iterator[str]:
        """The upstream commits that may remove a stack's conflicts or findings."""
        if self._history:
            yield from self._history.behind_conflicts(stack.attempts[-1])
            for finding in stack.faults[:_MOST_FAULTS]:
                yield from self._history.behind_finding(finding)

    @cached_property
    def _old_findings(self) -> set[Finding]:
        """The findings that the image has without the fix, less their line numbers."""
        findings = self._plan.with_patches(self._below).judged.all_findings
        return {replace(each, line=None) for each in findings}

    @cached_property
    def _history(self) -> EarlierCommits | None:
        """The search for earlier commits, or None if the fix's paths fit no place in the image."""
        resolved = self._diff.edit.resolve(self._live.files, self._live.locate)
        if not isinstance(resolved, ResolvedDiff) or not resolved.roots:
            return None
        upstream = UpstreamFiles(self._fix, resolved, self._live)
        return EarlierCommits(upstream, self._plan.platforms[0].prepared)
