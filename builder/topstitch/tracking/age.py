"""The date on which a file was added, from the project's Git history."""

from datetime import UTC, date, datetime
from pathlib import Path

from topstitch.errors import OutsideError
from topstitch.git import run_git


def day_added(file: Path) -> date | None:
    """The day of a file's first commit. None if it has none, or a shallow clone lacks it."""
    try:
        # --follow passes through renames, and through copies, where a new patch begins.
        added = run_git(
            file.parent,
            *("log", "--follow", "--diff-filter=AC", "--no-show-signature", "--format=%at %P"),
            *("--", file.name),
            env={"GIT_LITERAL_PATHSPECS": "1"},
        )
    except OutsideError:
        return None
    if added.status or not added.text:
        return None
    seconds, *parents = added.text.splitlines()[0].split()
    if not parents:
        shallow = run_git(file.parent, "rev-parse", "--is-shallow-repository")
        if shallow.status or shallow.text == "true":
            return None
    return datetime.fromtimestamp(int(seconds), UTC).date()
