"""Which releases of a repository hold a commit."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from topstitch.oci.tag_versions import Stage, parse_tag
from topstitch.tracking.clone import Clone
from topstitch.tracking.follow_ups import landed_as


@dataclass(frozen=True)
class CommitStatus:
    """What became of a commit upstream: whether it was merged, released and reverted."""

    commit: str
    is_merged: bool  # The default branch or a tag holds it, or a cherry-pick of it.
    release: str | None
    reverted_by: str | None


def trace(clone: Clone, name: str) -> CommitStatus:
    """Find whether a commit was merged, released or reverted.

    Cherry-picks and reverts are recognised by what Git and GitHub write in their messages.
    """
    clone.update()
    commit = clone.fetch(name)
    subject = clone.git("log", "-1", "--format=%s", commit)
    copies = _commits_mentioning(clone, [f"cherry picked from commit {commit}"])
    reverts = {}
    # A squashed pull request's subject ends in its number, so only copies of it share that.
    if re.search(r"\(#\d+\)$", subject):
        for other, its_subject in _commits_mentioning(clone, [subject]).items():
            if its_subject.startswith(subject):
                copies[other] = its_subject
            elif its_subject.startswith(f'Revert "{subject}'):
                reverts[other] = its_subject
    carriers = list(dict.fromkeys([commit, *copies]))
    reverts |= _commits_mentioning(clone, [f"This reverts commit {each}" for each in carriers])
    tagged, reverted = _tags_holding(clone, carriers), _tags_holding(clone, list(reverts))
    is_merged = bool(tagged) or _is_on_default_branch(clone, carriers)
    release = _first_release([tag for tag in tagged if tag not in reverted])
    # A revert that someone only proposed on a branch changes nothing.
    is_reverted = bool(reverts) and (bool(reverted) or _is_on_default_branch(clone, list(reverts)))
    return CommitStatus(commit, is_merged, release, next(iter(reverts)) if is_reverted else None)


def first_release(clone: Clone, commit: str, pull: str | None) -> str | None:
    """The first release that holds a pull request's merge commit, or else `commit` itself."""
    return trace(clone, next(iter(landed_as(clone, pull) if pull else ()), commit)).release


def _commits_mentioning(clone: Clone, phrases: Sequence[str]) -> dict[str, str]:
    """The commits whose messages contain any of these phrases, as a map from hash to subject."""
    greps = [f"--grep={phrase}" for phrase in phrases]
    found = clone.git("log", "--branches", "--tags", "--fixed-strings", *greps, "--format=%H %s")
    return {line.partition(" ")[0]: line.partition(" ")[2] for line in found.split("\n") if line}


def _tags_holding(clone: Clone, commits: Sequence[str]) -> list[str]:
    """The tags that contain any of these commits, oldest first."""
    if not commits:
        return []
    options = [f"--contains={commit}" for commit in commits]
    listed = clone.git(
        "for-each-ref", "--sort=creatordate", "--format=%(refname:strip=2)", *options, "refs/tags"
    )
    return listed.split()


def _is_on_default_branch(clone: Clone, commits: Sequence[str]) -> bool:
    """Whether any of these commits is in the history of the repository's HEAD."""
    head = clone.fetch("HEAD")
    return any(not clone.git("rev-list", "-1", f"{head}..{commit}") for commit in commits)


def _first_release(tags: Sequence[str]) -> str | None:
    """The tag of the lowest final release among `tags`, which run oldest first.

    Only tags with the oldest release's prefix count, as a repository may release several products.
    """
    releases = {
        tag: parsed
        for tag in tags
        if (parsed := parse_tag(tag))
        and parsed.stage >= Stage.FINAL
        and not re.search(r"nightly|snapshot|dev|test", tag, re.IGNORECASE)
        and (len(parsed.version) > 1 or (len(parsed.prefix) <= 1 and not parsed.variant))
    }
    if not releases:
        return None
    prefix = next(iter(releases.values())).prefix
    named_alike = [tag for tag, parsed in releases.items() if parsed.prefix == prefix]
    return min(named_alike, key=lambda tag: (releases[tag].order, len(tag)))
