"""Say why a fix was not added, and what would make it fit."""

import shlex
from collections.abc import Sequence
from contextlib import suppress

from topstitch.authoring.backport.attempt import Attempt
from topstitch.authoring.backport.search import MOST_PREREQUISITES, Backport, Stack
from topstitch.authoring.steps import conflict_error
from topstitch.errors import CheckError, OutsideError, Problem, abridged
from topstitch.progress import Progress
from topstitch.results.findings import Finding
from topstitch.tracking.history import first_release
from topstitch.tracking.vendoring import UpstreamChange


def working_stack(backport: Backport, with_prerequisites: bool, progress: Progress) -> Stack:
    """Return a stack of commits with which the fix works.

    If there is none, or it needs earlier commits and `with_prerequisites` is false, raise an error
    that names the obstacle and the commits behind it.
    """
    alone = backport.alone()
    if alone.works:
        return alone
    (fix,) = alone.attempts
    if fix.is_held:
        raise CheckError("the image holds this change already", "Nothing was added.")
    if not fix.merged.is_mergeable:
        raise CheckError(
            "\n".join([f"{fix.name} does not fit the image", *fix.merged.notes]),
            "Nothing was added. --exclude leaves out paths, and --root says where they start.",
        )
    try:
        longer = backport.with_prerequisites(progress)
    except OutsideError as error:
        progress.warn(f"cannot look for earlier commits: {error.problems[0].message}")
        longer = alone
    if longer.works and with_prerequisites:
        for text in _lacks(fix):
            progress.warn(f"{text}. The earlier commits bring it, so the bug may come with them")
        return longer
    problems = [_obstacle(fix, alone.faults)]
    if longer.works:
        count = "1 earlier commit" if len(longer.commits) == 1 else "these earlier commits"
        remedy = "Add --with-prerequisites to take each as a patch of its own."
        problems.append(Problem(_listed(f"it needs {count}:", longer.commits), remedy))
    else:
        heading = _why_none_work(longer, backport)
        problems.append(Problem(_listed(heading, longer.commits), _advice_to_bump(fix.change)))
    raise CheckError.of(problems)


def _why_none_work(stack: Stack, backport: Backport) -> str:
    """The heading for the commits at which a search ended."""
    if not stack.commits:
        return "no earlier commit was found that makes it work"
    if backport.gave_up:
        return "the search for earlier commits reached its limit; it builds on these and more:"
    if len(stack.commits) == MOST_PREREQUISITES or backport.needs_more:
        return f"{MOST_PREREQUISITES} earlier commits are not enough; it builds on these and more:"
    return "it builds on earlier commits that do not make it work on this base, among them:"


def _lacks(fix: Attempt) -> list[str]:
    """A line that names the files and definitions that the base lacks, if there are any."""
    absent = ", ".join((*fix.absent_files, *fix.absent_definitions))
    if absent and fix.look_alikes:
        absent += f"; but it has lines that are changed there, in {abridged(fix.look_alikes)}"
    if absent and fix.forerunners:
        absent += f"; it may have that code under another name: {abridged(fix.forerunners)}"
    return [f"the base does not have code that {fix.name} changes: {absent}"] if absent else []


def _obstacle(fix: Attempt, faults: Sequence[Finding]) -> Problem:
    """Describe why a fix does not work alone: absent files, a conflict, or findings."""
    lacks = _lacks(fix)
    if fix.absent_files:
        bug = "in those lines" if fix.look_alikes else "newer than the base"
        return Problem(
            lacks[0],
            f"Nothing was added. The bug may be {bug}. "
            "If the rest of the change is of use alone, leave these files out with --exclude.",
        )
    if fix.merged.conflict:
        notes = [*lacks, *fix.merged.notes]
        return conflict_error(fix.name, fix.merged.conflict, notes).problems[0]
    example = shlex.quote(f"{faults[0].kind} {(faults[0].file or '').rpartition('/')[2]}".strip())
    return Problem(
        "\n".join([f"{fix.name} fits, but would not work on this base:", *map(str, faults)]),
        f"Nothing was added. If a finding is wrong, accept it as in --allow {example}.",
    )


def _listed(heading: str, commits: Sequence[UpstreamChange]) -> str:
    """Format a heading, and below it each commit's hash, title and size."""
    return "\n".join([heading, *(f"  {it.end[:10]} {it.title} ({it.size})" for it in commits)])


def _advice_to_bump(fix: UpstreamChange) -> str:
    """Advise `topstitch bump`, naming the first release that holds the fix if there is one."""
    with suppress(OutsideError):
        if release := first_release(fix.clone, fix.end, fix.source.pull):
            return f"Release {release} holds the fix: move to a base with it, by `topstitch bump`."
    return "No release is known to hold the fix yet. `topstitch bump` to a newer base may help."
