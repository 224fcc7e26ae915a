"""The commit that a recipe is at, and whether the tree differs from it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from topstitch.errors import OutsideError
from topstitch.git import GitMissingError, run_git
from topstitch.publishing.attest.release import GitSource
from topstitch.secrets import public_remote

# How many fields come before the path, in each kind of line of `git status --porcelain=v2`.
_FIELDS_BEFORE_PATH = {"1": 8, "u": 10, "?": 1}


@dataclass(frozen=True)
class GitState:
    """A Git repository's commit and remote, with its changed and its ignored paths."""

    root: Path
    commit: str | None
    remote: str | None
    changed: tuple[Path, ...]  # Untracked files too.
    ignored: tuple[Path, ...]

    def source(self, recipe: Path, inputs: Sequence[Path], outputs: Sequence[Path]) -> GitSource:
        """Describe where a recipe is in Git, and whether the tree is dirty.

        Changes to `outputs` do not make it dirty. A recipe or input that Git ignores does.
        """
        written = [path.resolve() for path in outputs]
        changed = any(not _lies_in(path, written) for path in self.changed)
        uncommitted = any(_lies_in(path.resolve(), self.ignored) for path in (recipe, *inputs))
        path = recipe.resolve().relative_to(self.root).as_posix()
        return GitSource(self.commit, changed or uncommitted or not self.commit, path, self.remote)


def read_git_state(root: Path) -> GitState:
    # Each option overrides a setting of the user's that would hide a change.
    status = _git(
        root,
        *("status", "--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames"),
        *("--untracked-files=all", "--ignored=matching", "--ignore-submodules=none"),
    )
    headers, changed, ignored = {}, [], []
    for line in status:
        if line[0] == "#":
            _, name, value = line.split(" ", 2)
            headers[name] = value
        elif line[0] == "!":
            ignored.append(root / line[2:])
        else:
            changed.append(root / line.split(" ", _FIELDS_BEFORE_PATH[line[0]])[-1])
    commit = None if headers["branch.oid"] == "(initial)" else headers["branch.oid"]
    remote = _remote(root, headers.get("branch.upstream", "origin").partition("/")[0])
    return GitState(root, commit, remote, tuple(changed), tuple(ignored))


def _remote(root: Path, preferred: str) -> str | None:
    """The public URL of the preferred remote, else of `origin`, else of the first one."""
    settings = (line.partition("\n") for line in _git(root, "config", "-z", "--local", "--list"))
    urls = {
        name.removeprefix("remote.").removesuffix(".url"): url
        for name, _, url in settings
        if name.startswith("remote.") and name.endswith(".url")
    }
    return public_remote(urls.get(preferred) or urls.get("origin") or next(iter(urls.values()), ""))


def _lies_in(path: Path, places: Iterable[Path]) -> bool:
    """Whether a path is at or below any of these places."""
    return any(map(path.is_relative_to, places))


def _git(root: Path, *arguments: str) -> list[str]:
    """Run Git in a repository, and return its NUL-separated records. Raise if it fails."""
    try:
        result = run_git(root, "--no-optional-locks", *arguments)
    except GitMissingError:
        raise OutsideError("git is not on the PATH") from None
    if result.status:
        raise OutsideError(result.stderr.partition("\n")[0])
    return result.records
