"""A throwaway Git repository that the working folder and the user's settings cannot reach."""

import os
import tempfile
from collections.abc import Iterator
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


@dataclass(frozen=True)
class GitResult:
    status: int
    stdout: bytes
    stderr: str


@dataclass(frozen=True)
class ScratchGit:
    folder: Path  # The work tree.

    def run(self, *arguments: str, stdin: bytes = b"", check: bool = True) -> GitResult:
        try:
            import git  # Slow to import, and most commands never need it.
        except ImportError:
            raise OutsideError("Git is needed to apply diffs", "Install git.") from None
        environment = {
            "PATH": os.environ.get("PATH", os.defpath),
            "LC_ALL": "C",
            "GIT_DIR": self.folder / ".git",
            "GIT_WORK_TREE": self.folder,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
        }
        # GitPython can add variables but not drop them. Without HOME, Git finds no user settings.
        command = ["/usr/bin/env", "-i", *(f"{name}={text}" for name, text in environment.items())]
        with tempfile.TemporaryFile() as source:
            source.write(stdin)
            source.seek(0)
            result = GitResult(
                *git.Git(self.folder).execute(
                    [*command, git.Git.GIT_PYTHON_GIT_EXECUTABLE, *arguments],
                    istream=source,
                    with_extended_output=True,
                    with_exceptions=False,
                    stdout_as_string=False,
                    strip_newline_in_stdout=False,
                )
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
    with tempfile.TemporaryDirectory(prefix="topstitch-") as folder:
        yield init_git(Path(folder))
