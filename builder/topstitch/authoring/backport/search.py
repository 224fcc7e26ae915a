"""Find the shortest stack of upstream commits that makes a fix work on an image."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import chain, islice, zip_longest
from pathlib import Path

from topstitch.authoring.backport.attempt import Attempt, UpstreamFiles, attempt
from topstitch.authoring.backport.earlier_commits import EarlierCommits
from topstitch.authoring.backport.gaps import GapFinder
from topstitch.authoring.diffs import NewDiff
from topstitch.authoring.resolutions import Resolutions
from topstitch.authoring.snapshot import LiveFiles
from topstitch.authoring.steps import conflicts_folder, live_files
from topstitch.edits.diff.edit import ResolvedDiff
from topstitch.edits.diff.shipping import is_prose_or_test, is_repository_only
from topstitch.plan.plan import Plan
from topstitch.progress import Progress
from topstitch.recipe.patch import Patch
from topstitch.results.findings import Finding, FindingKind
from topstitch.tracking.vendoring import UpstreamChange, commit_change

MOST_PREREQUISITES = 3
_CHOICES = 3  # Commits that are tried for each place in the stack.
_MOST_FILES = 60  # An earlier commit that changes more is too large. Tests and docs aside.
# Limits on one search. They count work and not time, so that every machine finds the same stack.
_MOST_FILES_FITTED = 90  # In all the earlier commits that are tried. A repeat counts again.
_MOST_SUSPECTS = 12  # Commits that are considered for each place in the stack.
_MOST_CONFLICTS = 12  # Conflicts that are traced for each place in the stack.
_MOST_OBSTACLES = 20  # A stack with more conflicts and findings is not made longer.
_MOST_FAULTS = 5  # Findings that are traced for each place in the stack.


@dataclass(frozen=True)
class Stack:
    """A fix and the earlier commits below it, with the attempts to fit each to the image."""

    commits: tuple[UpstreamChange, ...]  # The earlier ones, oldest first.
    attempts: tuple[Attempt, ...]  # It ends with the first that did not fit.
    plan: Plan | None = None  # With all of them as patches, if they fit.
    faults: tuple[Finding, ...] = ()  # The new findings that stop it.
    lacking: tuple[str, ...] = ()  # Further commits that a comparison with upstream calls for.

    @property
    def works(self) -> bool:
        """Whether the stack could be planned on the image, and has no faults."""
        return self.plan is not None and not self.faults and not self.lacking

    @property
    def is_dead_end(self) -> bool:
        """Whether a commit of the stack cannot be taken, whatever goes below it."""
        return not (self.attempts[-1].step or self.attempts[-1].disputed)

    @property
    def distance(self) -> tuple[int, int, int]:
        """A sort key for how far the stack is from working.

        It counts the commits that do not fit, the absent files, and the conflicts and findings.
        """
        last = self.attempts[-1]
        conflicts = sum(len(lines) or 1 for lines in last.disputed.values())
        unmerged = len(self.commits) + 1 - sum(each.step is not None for each in self.attempts)
        return unmerged, len(last.absent_files), conflicts + len(self.faults or self.lacking)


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
        self.needs_more = False  # A stack had more obstacles than the room left could remove.
        self._tried: set[frozenset[str]] = set()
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

        If no stack works, return the one that seemed most promising.
        """
        stack = self._completed(self.alone(), progress)
        for change in stack.commits if stack.works else ():
            shorter = self._stack(tuple(each for each in stack.commits if each is not change))
            stack = shorter if shorter.works else stack
        return self._corrected(stack) if stack.works else stack

    def _corrected(self, stack: Stack) -> Stack:
        """Add the corrections that upstream made to a stack's commits before the fix.

        Callers that the fix may be meant for come too. A cited correction that does not fit, or for
        which there is no room, is left for `add` to name.
        """
        history, first = self._history, stack.commits
        cited = (it for each in first if history for it in history.corrections(each.end))
        more = self._gaps.desirable(first, self._files((*first, self._fix))) if self._gaps else ()
        for commit in chain(cited, more) if len(first) < MOST_PREREQUISITES else ():
            taken = [each.end for each in stack.commits]
            if commit not in taken and (change := self._change(commit)):
                longer = self._stack(self._in_order([*stack.commits, change]))
                stack = longer if longer.works else stack
            if len(stack.commits) == MOST_PREREQUISITES:
                break
        return stack

    def _in_order(self, changes: Sequence[UpstreamChange]) -> tuple[UpstreamChange, ...]:
        """These commits, oldest first."""
        return tuple(sorted(changes, key=lambda each: self._age(each.end)))

    def _completed(self, stack: Stack, progress: Progress) -> Stack:
        """Search depth first for commits that make a stack work. Failing that, the first end."""
        room = MOST_PREREQUISITES - len(stack.commits)
        if stack.works or stack.is_dead_end or not room:
            return stack
        suspects, is_enough = self._suspects(stack, room)
        if not is_enough or (stack.commits and stack.distance[-1] > _MOST_OBSTACLES):
            self.gave_up |= is_enough
            self.needs_more |= not is_enough
            more = filter(None, map(self._change, suspects[:room]))  # Named, and not tried.
            return replace(stack, commits=self._in_order([*stack.commits, *more]))
        ends = []
        for longer in self._best_first(stack, self._longer_stacks(stack, suspects, progress)):
            ends.append(self._completed(longer, progress))
            if ends[-1].works:
                return ends[-1]
        return next(iter(ends), stack)

    def _best_first(self, stack: Stack, longer_stacks: Iterator[Stack]) -> Iterator[Stack]:
        """The longer stacks: at once each that is nearer to working, and then the others.

        A commit that brings nothing nearer may need others below it. The newest on the lines in
        conflict comes first, since the older ones cannot settle them alone.
        """
        others = []
        for longer in islice(longer_stacks, _CHOICES):
            if longer.distance < stack.distance and not longer.is_dead_end:
                yield longer
            else:
                others.append(longer)
        yield from others

    def _longer_stacks(
        self, stack: Stack, suspects: Sequence[str], progress: Progress
    ) -> Iterator[Stack]:
        """The stack with one more commit, for each commit that may remove its obstacle."""
        for commit in suspects[:_MOST_SUSPECTS]:
            hashes = frozenset([commit, *(each.end for each in stack.commits)])
            if hashes in self._tried or not (change := self._change(commit)):
                continue
            self._tried.add(hashes)
            if self._files_fitted >= _MOST_FILES_FITTED:
                self.gave_up = True
                return
            progress.step(f"Trying it after {commit[:10]} {change.title}")
            longer = self._stack(self._in_order([*stack.commits, change]))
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
        stack = Stack(commits, tuple(attempts), plan, tuple(self._faults(plan)))
        if stack.works and self._gaps:
            gaps = self._gaps.gaps(commits, self._files((*commits, self._fix)))
            return replace(stack, faults=gaps.findings, lacking=gaps.commits)
        return stack

    def _new_attempt(self, changes: tuple[UpstreamChange, ...]) -> Attempt:
        """Fit the last of these changes to the image, on top of the others."""
        change, live = changes[-1], self._files(changes[:-1])
        if change is self._fix:
            return attempt(self._name, change, self._diff, live, self._resolutions, is_fix=True)
        files = sum(not (is_repository_only(it) or is_prose_or_test(it)) for it in change.paths)
        if files > _MOST_FILES:
            return Attempt(change.name, change)
        self._files_fitted += files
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
        if not (history := self._history):
            return False
        # A plugin's history says nothing of the classes of the server that it extends.
        is_own = len(names) == 1 or any(map(history.has, names[:-1]))
        return is_own and bool(history.introducing(names[-1]))

    def _suspects(self, stack: Stack, room: int) -> tuple[list[str], bool]:
        """The commits that may remove a stack's obstacles, and whether `room` of them can.

        Each conflict needs one of the commits that changed its lines. Asking Git for those is much
        cheaper than trying them.
        """
        if not (history := self._history):
            return [], True
        taken = {each.end for each in stack.commits}
        if stack.lacking:
            lacking = [
                it for it in dict.fromkeys(map(history.finished, stack.lacking)) if it not in taken
            ]
            return lacking, len(lacking) <= room
        if stack.faults:
            found = (
                it for each in stack.faults[:_MOST_FAULTS] for it in history.behind_finding(each)
            )
            return [it for it in map(history.finished, found) if it not in taken], True
        causes: list[list[str]] = []
        for commits in islice(history.behind_conflicts(stack.attempts[-1]), _MOST_CONFLICTS):
            if others := [it for it in map(history.finished, commits) if it not in taken]:
                causes.append(others)
            if not _can_cover(causes, room):
                return list(dict.fromkeys(each[0] for each in causes)), False
        ranked = dict.fromkeys(filter(None, chain.from_iterable(zip_longest(*causes))))
        return [it for it in ranked if _can_cover(_without(causes, it), room - 1)], True

    @cached_property
    def _old_findings(self) -> set[Finding]:
        """The findings that the image has without the fix, less their line numbers."""
        findings = self._plan.with_patches(self._below).judged.all_findings
        return {replace(each, line=None) for each in findings}

    @cached_property
    def _upstream(self) -> UpstreamFiles | None:
        """Upstream's files for the fix, or None if its paths fit no place in the image."""
        resolved = self._diff.edit.resolve(self._live.files, self._live.locate)
        if not isinstance(resolved, ResolvedDiff) or not resolved.roots:
            return None
        return UpstreamFiles(self._fix, resolved, self._live)

    @cached_property
    def _history(self) -> EarlierCommits | None:
        image = self._plan.platforms[0].prepared
        return EarlierCommits(self._upstream, image) if self._upstream else None

    @cached_property
    def _gaps(self) -> GapFinder | None:
        return GapFinder(self._upstream, self._allow) if self._upstream else None


def _can_cover(causes: Sequence[Sequence[str]], room: int) -> bool:
    """Whether `room` commits can include one from each list."""
    if not causes or not room:
        return not causes
    return any(_can_cover(_without(causes, commit), room - 1) for commit in causes[0])


def _without(causes: Sequence[Sequence[str]], commit: str) -> list[Sequence[str]]:
    """The lists that do not have a commit."""
    return [each for each in causes if commit not in each]
