"""Since when a project has carried a file, by its own Git history."""

from datetime import UTC, date, datetime
from pathlib import Path


def day_added(file: Path) -> date | None:
    """None for a file that is not committed, or whose first commit a shallow clone lacks."""
    try:
        from git import Git, GitError
    except ImportError:
        return None
    git = Git(file.parent)
    git.update_environment(GIT_LITERAL_PATHSPECS="1")
    try:
        # --follow passes through renames, and through copies, where a new patch begins.
        added = git.log(
            "--follow",
            "--diff-filter=AC",
            "--no-show-signature",
            "--format=%at %P",
            "--",
            file.name,
        )
        if not added:
            return None
        seconds, *parents = added.splitlines()[0].split()
        if not parents and git.rev_parse("--is-shallow-repository") == "true":
            return None
    except GitError:
        return None
    return datetime.fromtimestamp(int(seconds), UTC).date()
