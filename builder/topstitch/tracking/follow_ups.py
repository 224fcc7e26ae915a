"""Find later upstream commits that correct or revert a fix, by their commit messages."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from topstitch.recipe.patch import Patch
from topstitch.tracking.clone import Clone
from topstitch.tracking.links import LinkKind, parse_link

_CORRECTS = re.compile(
    r"fix|regress|correct|follow.?up|brok|break|introduc|caus|bug|miss|revert", re.IGNORECASE
)


@dataclass(frozen=True)
class FollowUp:
    """A later upstream commit that corrects or reverts a fix."""

    commit: str
    title: str
    reverts: bool  # As opposed to correcting it.
    source: str  # The argument with which `topstitch add` fetches it.

    def __str__(self) -> str:
        return f"{self.commit[:10]} {self.title}"

    def is_among(self, carried: Collection[str]) -> bool:
        """Whether `carried`, which has hashes and pull requests such as `#12`, has this commit."""
        numbers = (f"#{number}" for number in pull_numbers(self.title))
        return self.commit.startswith(tuple(carried)) or any(each in carried for each in numbers)


@dataclass(frozen=True)
class _Commit:
    id: str
    message: str
    paths: frozenset[str]

    @property
    def title(self) -> str:
        return self.message.partition("\n")[0]


def carried_by(patches: Sequence[Patch]) -> set[str]:
    """The commits and pull requests that these patches come from or link to."""
    origins = [patch.origin for patch in patches if patch.origin]
    pulls = (it for each in origins for it in re.findall(r"refs/pull/(\d+)", each.ref or ""))
    links = filter(None, (parse_link(text) for patch in patches for text in patch.upstream))
    linked = {link.id if link.kind is LinkKind.COMMIT else f"#{link.id}" for link in links}
    return {*(each.commit for each in origins), *(f"#{number}" for number in pulls), *linked}


def pull_numbers(title: str) -> list[str]:
    """The pull request numbers in a commit's title, as GitHub writes a squash or a merge."""
    return [
        one or other for one, other in re.findall(r"\(#(\d+)\)$|^Merge pull request #(\d+)", title)
    ]


def landed_as(clone: Clone, pull: str) -> list[str]:
    """The commits on the default branch that merged or squashed a pull request."""
    citing = _citing(clone, [clone.fetch("HEAD")], [f"#{pull}"])
    return [each.id for each in citing if pull in pull_numbers(each.title)]


def follow_ups(clone: Clone, commit: str, pull: str | None = None) -> tuple[FollowUp, ...]:
    """The default branch's commits that revert the fix, or cite it and change one of its files."""
    (fix,) = _read(clone, "--max-count=1", commit)
    head, numbers = clone.fetch("HEAD"), {*pull_numbers(fix.title), *filter(None, [pull])}
    words = [fix.id[:7], *(f"{mark}{it}" for it in numbers for mark in ("#", "pull/"))]
    citing = _citing(clone, [head, f"^{commit}"], words)
    copies = [it for it in citing if _is_copy(it, fix, numbers)]
    if copies:
        hashes = [each.id[:7] for each in copies]
        citing = _citing(clone, [head, f"^{commit}"], [*words, *hashes])
    own = {each.id for each in (fix, *copies)}
    paths = {path for each in (fix, *copies) for path in each.paths if _is_code(path)}
    found = []
    for each in citing:
        is_cited = _cites(each.message, own, numbers) and _CORRECTS.search(each.message)
        reverts = _is_revert(each, own, numbers)
        if each.id in own or not (reverts or (is_cited and paths & each.paths)):
            continue
        if not _citing(clone, [head], [f"This reverts commit {each.id}"]):
            found.append(FollowUp(each.id, each.title, reverts, f"{clone.url}@{each.id[:12]}"))
    return tuple(found)


def _is_copy(commit: _Commit, fix: _Commit, numbers: Collection[str]) -> bool:
    """Whether a commit is the fix itself again: squashed, merged, cherry-picked or reapplied."""
    return (
        any(number in numbers for number in pull_numbers(commit.title))
        or f"cherry picked from commit {fix.id}" in commit.message
        or commit.title.startswith(("Reapply ", 'Revert "Revert '))
    )


def _cites(text: str, commits: Collection[str], numbers: Collection[str]) -> bool:
    """Whether a text mentions one of these commits or pull request numbers."""
    hashes = re.findall(r"\b[0-9a-f]{7,64}\b", text)
    cited = re.findall(r"(?:#|pull/)(\d+)\b", text)
    return any(it.startswith(tuple(hashes)) for it in commits) or any(it in numbers for it in cited)


def _is_revert(commit: _Commit, commits: Collection[str], numbers: Collection[str]) -> bool:
    """Whether a commit's message says that it reverts one of these commits or pull requests."""
    said = re.findall(r"(?im)^(?:\W*(?:\[[^]]*\] *)*|This )reverts? .*", commit.message)
    return _cites("\n".join(said), commits, numbers)


def _is_code(path: str) -> bool:
    """Whether a path is outside tests, docs and CI files.

    Every fix changes the changelog, so sharing such a file does not relate two commits.
    """
    return not re.search(r"(?:^|/)(?:tests?|docs?|\.github)/|\.(?:md|rst)$", path)


def _citing(clone: Clone, revisions: Sequence[str], words: Sequence[str]) -> list[_Commit]:
    """The commits whose messages contain any of these words, oldest first."""
    greps = [f"--grep={word}" for word in words]
    return list(_read(clone, "--reverse", "--fixed-strings", *greps, *revisions))


def _read(clone: Clone, *arguments: str) -> Iterator[_Commit]:
    """Run `git log` with these arguments, and yield each commit with its message and paths."""
    form = (
        "--format=%x00%H%x00%B%x00",
        "--name-only",
        "--no-renames",
        "--diff-merges=first-parent",
    )
    fields = clone.git("log", *form, *arguments, "--").split("\0")[1:]
    for commit, message, paths in zip(fields[::3], fields[1::3], fields[2::3], strict=True):
        yield _Commit(commit, message, frozenset(filter(None, paths.split("\n"))))
