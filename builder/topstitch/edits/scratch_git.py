"""A throwaway Git repository that the working folder and the user's settings cannot reach."""

import os
import subprocess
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
        # Without HOME, Git finds no user settings. GitPython could not drop inherited variables.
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
    with tempfile.TemporaryDirectory(prefix="topstitch-") as folder:
        yield init_git(Path(folder))
