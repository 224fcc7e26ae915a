"""Look up the issues, pull requests and commits that a patch links to.

A link that cannot be reached gets the state `unknown`, and raises no error.
"""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from topstitch.errors import NotFoundError, OutsideError, TopstitchError
from topstitch.progress import Progress
from topstitch.recipe.patch import Patch
from topstitch.store.cache import Cache
from topstitch.tracking.clone import Clone
from topstitch.tracking.follow_ups import FollowUp, follow_ups
from topstitch.tracking.github import GitHub, api_for
from topstitch.tracking.history import CommitStatus, trace
from topstitch.tracking.links import Link, LinkKind, parse_link

_SHORT_HASH = 10


class UpstreamState(StrEnum):
    OPEN = "open"
    MERGED = "merged"
    CLOSED = "closed"  # An issue, as completed. That is GitHub's default, and no proof of a fix.
    CLOSED_UNMERGED = "closed unmerged"
    UNMERGED = "unmerged"  # A commit that neither the default branch nor a tag holds.
    NOT_PLANNED = "not planned"
    DUPLICATE = "duplicate"
    MOVED = "moved"
    GONE = "gone"
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class UpstreamStatus:
    """The state of one upstream link.

    Its fields change between runs only if upstream changes, or our access to it does.
    """

    url: str
    label: str  # owner/name#12
    state: UpstreamState = UpstreamState.UNKNOWN
    title: str | None = None
    commit: str | None = None  # The fix.
    release: str | None = None  # The first release tag that holds the fix.
    reverted_by: str | None = None
    moved_to: str | None = None
    note: str | None = None
    follow_ups: tuple[FollowUp, ...] = ()  # Later commits that correct or revert the fix.


_TRACED = (UpstreamState.MERGED, UpstreamState.UNMERGED)
_CLOSED_AS = {"not_planned": UpstreamState.NOT_PLANNED, "duplicate": UpstreamState.DUPLICATE}


class Tracker:
    """Looks up patches' links. Each link is asked about, and each repository fetched, once."""

    def __init__(self, cache: Cache, progress: Progress):
        self._cache = cache
        self._progress = progress
        self._github = GitHub(cache, progress)
        self._known: dict[str, UpstreamStatus] = {}
        self._clones: dict[str, Clone] = {}
        self._unreadable: set[str] = set()

    def follow(self, patch: Patch) -> tuple[UpstreamStatus, ...]:
        """Look up each of a patch's links, and its `origin` commit if no link names the fix."""
        statuses = [self._link(text) for text in patch.upstream]
        kinds = {link.kind for link in map(parse_link, patch.upstream) if link}
        if patch.origin and kinds <= {LinkKind.ISSUE}:
            repository, commit = patch.origin.repository, patch.origin.commit
            if (patch.path / repository).is_dir():
                repository = str(patch.path / repository)
            origin = UpstreamStatus(repository, f"origin {commit[:_SHORT_HASH]}")
            statuses.append(self._commit(origin, repository, commit))
        return tuple(dict.fromkeys(statuses))

    def _link(self, text: str) -> UpstreamStatus:
        """Return the upstream state of one link, looking it up only once."""
        link = parse_link(text)
        if link is None:
            shown = text.strip()
            return UpstreamStatus(shown, shown, note="not an issue, pull request or commit")
        if link.url not in self._known:
            self._known[link.url] = self._look_up(link)
        return self._known[link.url]

    def _look_up(self, link: Link) -> UpstreamStatus:
        """Find a link's state: in Git for a commit, and from GitHub for an issue or pull
        request.
        """
        if link.kind is LinkKind.COMMIT:
            status = UpstreamStatus(link.url, f"{link.project}@{link.id[:_SHORT_HASH]}")
            return self._commit(status, link.clone_url, link.id)
        status = UpstreamStatus(link.url, f"{link.project}#{link.id}")
        if link.kind is LinkKind.PULL and api_for(link) is None:
            # Git can show that it was merged, but cannot tell open from closed or squashed.
            traced = self._commit(status, link.clone_url, link.head_ref)
            if traced.state is UpstreamState.MERGED:
                return traced
        self._progress.step(f"Reading {link.url}")
        try:
            return self._ask_github(status, link)
        except NotFoundError:
            return replace(status, state=UpstreamState.GONE)
        except OutsideError as error:
            return replace(status, note=error.problems[0].message)

    def _ask_github(self, status: UpstreamStatus, link: Link) -> UpstreamStatus:
        """Fill in the state of an issue or pull request from GitHub's API."""
        is_pull = link.kind is LinkKind.PULL
        answer = self._github.get(link, f"{'pulls' if is_pull else 'issues'}/{link.id}")
        found = answer.body
        if "pull_request" in found and not is_pull:  # /issues/N and #N can name either kind.
            return self._ask_github(status, replace(link, kind=LinkKind.PULL))
        if found.get("state") not in ("open", "closed"):
            raise OutsideError("the answer is not GitHub's; check GITHUB_API_URL")
        moved_to = _text(found, "html_url") if answer.moved else None
        status = replace(status, title=_text(found, "title"), moved_to=moved_to)
        if found["state"] == "open":
            state = UpstreamState.OPEN
        elif is_pull:
            return self._closed_pull(status, link, found)
        else:
            state = _CLOSED_AS.get(_text(found, "state_reason") or "", UpstreamState.CLOSED)
        if answer.moved and not is_pull:
            return replace(status, state=UpstreamState.MOVED, note=f"{state} there")
        return replace(status, state=state)

    def _closed_pull(
        self, status: UpstreamStatus, link: Link, pull: dict[str, Any]
    ) -> UpstreamStatus:
        """The status of a closed pull request: unmerged, or merged, with its release if known."""
        # Until it is merged, merge_commit_sha names a trial merge.
        if not (pull.get("merged") or pull.get("merged_at")):
            return replace(status, state=UpstreamState.CLOSED_UNMERGED)
        commit = _text(pull, "merge_commit_sha")
        status = replace(status, commit=commit, note="its release is unknown")
        if commit:
            repository = _text(pull, "base", "repo", "clone_url") or link.clone_url
            traced = self._commit(status, repository, commit)
            status = traced if traced.state in _TRACED else status
        return replace(status, state=UpstreamState.MERGED)

    def _commit(self, status: UpstreamStatus, repository: str, name: str) -> UpstreamStatus:
        """Fill in a status from Git history: the commit's merge, release, revert and follow-ups."""
        try:
            landing = self._trace(repository, name)
        except NotFoundError:
            return replace(status, state=UpstreamState.GONE)
        if landing is None:
            return replace(status, note="its repository could not be read")
        return replace(
            status,
            state=UpstreamState.MERGED if landing.is_merged else UpstreamState.UNMERGED,
            commit=landing.commit,
            release=landing.release,
            reverted_by=landing.reverted_by,
            note="in no release yet" if landing.is_merged and not landing.release else None,
            follow_ups=self._follow_ups(repository, landing.commit, status.label),
        )

    def _follow_ups(self, repository: str, commit: str, label: str) -> tuple[FollowUp, ...]:
        """Find later commits that correct or revert a commit. On an error, warn and give none."""
        try:
            return follow_ups(self._clones[repository], commit, label.partition("#")[2] or None)
        except OutsideError as error:
            self._progress.warn(f"cannot look for later corrections: {error.problems[0].message}")
            return ()

    def _trace(self, repository: str, name: str) -> CommitStatus | None:
        """Trace a commit in a repository's clone. Warns and returns None if that cannot be read."""
        if repository in self._unreadable:
            return None
        try:
            if repository not in self._clones:
                self._clones[repository] = Clone(repository, self._progress, self._cache)
            return trace(self._clones[repository], name)
        except NotFoundError:
            raise
        except (TopstitchError, OSError) as error:
            self._progress.warn(str(error))
            if isinstance(error, OutsideError):
                self._unreadable.add(repository)
            return None


def _text(document: Any, *keys: str) -> str | None:
    """The string at a path of keys in a JSON document, or None."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, str) else None
