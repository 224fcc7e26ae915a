"""Run Git, either with the user's settings or isolated from them."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from topstitch.errors import OutsideError

_SKELETON = {
    "HEAD": "ref: refs/heads/main\n",
    "config": "[user]\nname = Topstitch\nemail = topstitch@localhost\n[gc]\nauto = 0\n"
    "[maintenance]\nauto = false\n",
    # This outranks any .gitattributes among the files, so bytes are never converted.
    "info/attributes": "* -text -filter -ident -working-tree-encoding\n",
}


class GitMissingError(OutsideError):
    """There is no `git` on PATH."""


@dataclass(frozen=True)
class GitResult:
    """The exit status and output of one Git command."""

    status: int
    stdout: bytes
    stderr: str

    @property
    def text(self) -> str:
        """Git's standard output as text, without trailing line breaks."""
        return self.stdout.decode(errors="replace").rstrip("\n")

    @property
    def records(self) -> list[str]:
        """The output of a command that was given `-z`."""
        return [os.fsdecode(record) for record in self.stdout.split(b"\0") if record]


def run_git(folder: Path, *arguments: str, env: Mapping[str, str] | None = None) -> GitResult:
    """Run Git with the user's settings and credentials. The caller checks the exit status."""
    if not shutil.which("git"):
        raise GitMissingError("Git is not installed", "Install it and put it on PATH.")
    try:
        # The import takes about 0.1 s and runs `git version`.
        from git import Git
    except ImportError as error:
        reason = " ".join(str(error.__cause__ or error).split())
        raise OutsideError(f"cannot run Git: {reason}", "Check that `git version` works.") from None
    status, stdout, stderr = Git(folder).execute(
        ["git", *arguments],
        env=env,
        with_extended_output=True,
        with_exceptions=False,
        stdout_as_string=False,
        strip_newline_in_stdout=False,
    )
    return GitResult(status, stdout, stderr.strip())


@dataclass(frozen=True)
class ScratchGit:
    """A repository of our own, which the user's settings and environment do not affect."""

    folder: Path  # The work tree.

    def run(self, *arguments: str, stdin: bytes = b"", check: bool = True) -> GitResult:
        """Run Git in this repository, with none of the user's settings or variables."""
        # Not through GitPython: it passes on every inherited variable, such as GIT_INDEX_FILE,
        # and its import fails on a broken ~/.gitconfig. Without HOME, Git reads no such file.
        environment = {
            "PATH": os.environ.get("PATH", os.defpath),
            "LC_ALL": "C",
            "GIT_DIR": str(self.folder / ".git"),
            "GIT_WORK_TREE": str(self.folder),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
        }
        try:
            done = subprocess.run(
                ["git", *arguments],
                input=stdin,
                capture_output=True,
                cwd=self.folder,
                env=environment,
            )
        except OSError as error:
            raise OutsideError(f"cannot run Git: {error}", "Diffs need git on PATH.") from None
        result = GitResult(
            done.returncode, done.stdout, done.stderr.decode(errors="replace").strip()
        )
        if check and result.status:
            raise OutsideError(f"git {arguments[0]} failed: {result.stderr}")
        return result


def init_git(folder: Path) -> ScratchGit:
    """Make `folder` a repository on the branch main, without starting a process."""
    for name in ("objects", "refs", "info"):
        (folder / ".git" / name).mkdir(parents=True)
    for name, text in _SKELETON.items():
        (folder / ".git" / name).write_text(text)
    return ScratchGit(folder.resolve())


@contextmanager
def scratch_git() -> Iterator[ScratchGit]:
    """Provide an empty Git repository in a temporary folder, and remove it afterwards."""
    with tempfile.TemporaryDirectory(prefix="topstitch-") as folder:
        yield init_git(Path(folder))


def repository_root(folder: Path) -> Path | None:
    """The top of the Git work tree that holds a folder, found without running Git."""
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def blob_id(data: bytes) -> str:
    """Git's name for a file's content."""
    return hashlib.sha1(b"blob %d\0%b" % (len(data), data), usedforsecurity=False).hexdigest()
