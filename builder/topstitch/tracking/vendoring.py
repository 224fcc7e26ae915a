"""Fetch a pull request, a commit or a range of commits as one diff."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache

from topstitch.errors import InputError, NotFoundError, OutsideError
from topstitch.progress import Progress
from topstitch.recipe.patch import Patch
from topstitch.store.cache import Cache
from topstitch.tracking.clone import Clone
from topstitch.tracking.follow_ups import FollowUp, carried_by, follow_ups
from topstitch.tracking.github import GitHub, api_for
from topstitch.tracking.links import Link, LinkKind, github_server, parse_link

_FORMS = (
    "Give the link to a pull request, a commit or a comparison; or REPOSITORY#NUMBER, "
    "REPOSITORY@COMMIT or REPOSITORY@FIRST..LAST."
)
_COMPARISON = re.compile(
    r"(https?://.+?)(?:/-)?/compare/([^?#]+?\.\.[^?#]+?)(?:\.diff|\.patch)?(?:[?#].*)?"
)


@dataclass(frozen=True)
class ChangeSource:
    """A pull request, commit or range of commits, as the user named it."""

    repository: str
    last: str  # A commit, a branch, a tag or a pull request's ref.
    first: str | None = None  # Where a range starts.
    pull: str | None = None  # A pull request's number.
    link: Link | None = None

    @property
    def ref(self) -> str:
        """The change as Git names it: one ref, or FIRST..LAST for a range."""
        return f"{self.first}..{self.last}" if self.first else self.last


@dataclass(frozen=True)
class Size:
    """The size of a change: its number of files, and of added and removed lines."""

    files: int
    added: int
    removed: int

    def __str__(self) -> str:
        return f"{self.files} file{'s' * (self.files != 1)}, +{self.added} -{self.removed}"


@dataclass(frozen=True)
class UpstreamChange:
    """A fetched upstream change: the difference between two commits of a clone."""

    source: ChangeSource
    clone: Clone
    start: str  # The commit that the diff applies to.
    end: str
    title: str
    commits: int

    @property
    def name(self) -> str:
        """The default name for its patch: `pr-NUMBER` or `commit-HASH`."""
        return f"pr-{self.source.pull}" if self.source.pull else f"commit-{self.end[:10]}"

    @property
    def url(self) -> str | None:
        """The page that `status` follows, if the host has one."""
        link = self.source.link or _page(self.clone.url, f"commit/{self.end}")
        return link.url if link else None

    @cached_property
    def paths(self) -> list[str]:
        """The paths in the repository that the change touches."""
        listed = self.clone.git("diff-tree", "-r", "-z", "--name-only", self.start, self.end)
        return list(filter(None, listed.split("\0")))

    @cached_property
    def size(self) -> Size:
        """The number of files, and of added and removed lines."""
        listed = self.clone.git("diff-tree", "-r", "-M", "--numstat", self.start, self.end)
        rows = [line.replace("-", "0").split("\t") for line in listed.splitlines()]
        return Size(len(rows), sum(int(row[0]) for row in rows), sum(int(row[1]) for row in rows))

    def files(self, commit: str, paths: Sequence[str]) -> list[str]:
        """The regular files at or below these paths."""
        listed = self.clone.git("ls-tree", "-rz", commit, "--", *paths).split("\0")
        return [entry.partition("\t")[2] for entry in listed if entry.startswith("100")]

    def diff(self) -> bytes:
        """The change as a Git diff, with renames and binary files."""
        options = ("-p", "-M", "--binary", "--full-index", "--no-ext-diff", "--no-textconv")
        return self.clone.git_bytes("diff-tree", *options, self.start, self.end)

    def read(self, commit: str, path: str) -> bytes:
        """Return a file's content at a commit of the clone."""
        return _read(self.clone, commit, path)


@lru_cache(maxsize=512)
def _read(clone: Clone, commit: str, path: str) -> bytes:
    """Return a file's content at a commit of a clone."""
    return clone.git_bytes("cat-file", "blob", f"{commit}:{path}")


def parse_source(text: str) -> ChangeSource:
    """Parse a link, or REPOSITORY#NUMBER, REPOSITORY@COMMIT or REPOSITORY@FIRST..LAST."""
    text = text.strip()
    if re.match(r"https?://[^/]*@|\w+://[^/]*:[^/]*@", text, re.IGNORECASE):
        Clone(text)  # Raises the error for a password in a URL, without printing the password.
    numbered = re.fullmatch(r"(.+)#(\d{1,10})", text, re.ASCII)
    repository, _, revision = text.rpartition("@")
    is_local = os.path.isdir(numbered[1] if numbered else repository)
    if compared := _COMPARISON.fullmatch(text):
        repository, revision = f"{compared[1]}.git", compared[2]
    elif not is_local and (link := parse_link(text)):
        return _linked(link, is_short=bool(numbered))
    elif numbered:
        repository, number = numbered.groups()
        link = _page(repository, f"pull/{number}")
        return ChangeSource(repository, f"refs/pull/{number}/head", pull=number, link=link)
    elif not is_local and re.fullmatch(r"\w[\w.-]*/[\w.-]+", repository):
        repository = f"{github_server()}/{repository}.git"
    ends = re.split(r"\.{2,3}", revision)
    if not repository or ":" in revision or len(ends) > 2 or not all(ends):
        raise InputError(f"{text!r} names no change", _FORMS)
    return ChangeSource(repository, ends[-1], ends[0] if len(ends) == 2 else None)


def _page(repository: str, page: str) -> Link | None:
    """The link to a page, such as `pull/12`, on a repository's website. None if it has no site."""
    site = re.sub(r"^(?:ssh://)?git@([^:/]+)[:/](?!\d+/)", r"https://\1/", repository)
    site = site.rstrip("/").removesuffix(".git")
    return parse_link(f"{site}/{page}") if re.match("https?://", site) else None


def _linked(link: Link, is_short: bool) -> ChangeSource:
    """The source that a link names. `is_short` marks `owner/name#12`, taken as a pull request."""
    if link.kind is LinkKind.COMMIT:
        return ChangeSource(link.clone_url, link.id, link=link)
    if link.kind is LinkKind.ISSUE and not is_short:
        raise InputError(f"{link.url} is an issue, which holds no change", _FORMS)
    pull = parse_link(link.url.replace("/issues/", "/pull/")) or link
    return ChangeSource(pull.clone_url, pull.head_ref, pull=pull.id, link=pull)


def fetch_change(source: ChangeSource, cache: Cache, progress: Progress) -> UpstreamChange:
    """Fetch a pull request, commit or range, and find the commits that it lies between."""
    clone = Clone(source.repository, progress, cache)
    end, title = clone.fetch(source.last), None
    if source.pull:
        title, targets = _ask_github(source, GitHub(cache, progress))
        start = _start_of_pull(clone, source, end, targets)
    elif source.first:
        start = _fork_point(clone, clone.fetch(source.first), end)
    else:
        start = next(iter(_parents(clone, end)), end)
    subjects = clone.git("log", "--reverse", "--no-merges", "--format=%s", f"{start}..{end}", "--")
    if not clone.git("diff-tree", "--name-only", start, end):
        raise InputError(f"{source.ref} changes no file", "In a range, the older commit is first.")
    lines = subjects.splitlines() or [""]
    return UpstreamChange(source, clone, start, end, title or lines[0], len(lines))


def commit_change(clone: Clone, commit: str) -> UpstreamChange | None:
    """The change made by one commit that the clone holds. None if the commit has no parent."""
    parents, _, title = clone.git("log", "-1", "--format=%P%n%s", commit, "--").partition("\n")
    source = ChangeSource(clone.url, commit)
    return UpstreamChange(source, clone, parents.split()[0], commit, title, 1) if parents else None


def later_fixes(
    changes: Sequence[UpstreamChange], patches: Sequence[Patch], progress: Progress
) -> tuple[FollowUp, ...]:
    """Find the commits that correct or revert these changes.

    Commits that are among the changes or the recipe's `patches` are left out.
    """
    carried = carried_by(patches) | {each.end for each in changes}
    carried |= {f"#{each.source.pull}" for each in changes}
    try:
        found = [
            it for each in changes for it in follow_ups(each.clone, each.end, each.source.pull)
        ]
    except OutsideError as error:
        progress.warn(f"cannot look for later corrections: {error.problems[0].message}")
        return ()
    return tuple(dict.fromkeys(each for each in found if not each.is_among(carried)))


def _ask_github(source: ChangeSource, github: GitHub) -> tuple[str | None, list[str]]:
    """Ask GitHub for a pull request's title, and for its target branch and commit.

    Returns `(None, [])` if GitHub cannot be asked, since the caller can manage with Git alone.
    """
    if source.link is None or api_for(source.link) is None:
        return None, []
    try:
        body = github.get(source.link, f"pulls/{source.pull}").body
    except OutsideError:
        return None, []
    base = body.get("base") or {}
    branch = base.get("ref") and f"refs/heads/{base['ref']}"
    return body.get("title"), [target for target in (branch, base.get("sha")) if target]


def _start_of_pull(clone: Clone, source: ChangeSource, head: str, targets: list[str]) -> str:
    """Find the commit at which a pull request forks from its target branch."""
    if not targets:
        with suppress(NotFoundError):
            # The host's trial merge tells the branch of a pull request that is open.
            parents = _parents(clone, clone.fetch(source.last.removesuffix("head") + "merge"))
            if parents[1:] == [head]:
                return _fork_point(clone, parents[0], head)
    for target in targets or ["HEAD"]:
        try:
            branch = clone.fetch(target)
        except NotFoundError:
            continue
        start = _fork_point(clone, _before_merging(clone, branch, head), head)
        if start != head:
            return start
    raise InputError(
        f"{source.last} is part of its branch, and nothing tells which commits were its own",
        f"Name them as a range: {source.repository}@FIRST..{head[:12]}, where FIRST precedes them.",
    )


def _before_merging(clone: Clone, branch: str, head: str) -> str:
    """The branch as it was before `head` was merged into it."""
    holding = set(clone.git("rev-list", "--ancestry-path", f"{head}..{branch}").split())
    line = clone.git("rev-list", "--first-parent", f"{head}..{branch}").split()
    merges = [commit for commit in line if commit in holding]
    return _parents(clone, merges[-1])[0] if merges else branch


def _fork_point(clone: Clone, one: str, other: str) -> str:
    """Return the merge base of two commits, or raise if they have none."""
    try:
        return clone.git("merge-base", one, other)
    except OutsideError:
        raise InputError(f"{one[:12]} and {other[:12]} have no history in common", _FORMS) from None


def _parents(clone: Clone, commit: str) -> list[str]:
    return clone.git("rev-parse", f"{commit}^@").split()
