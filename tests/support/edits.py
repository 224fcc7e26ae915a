"""An image's files in memory, and diffs made by the real programs."""

import difflib
import os
import subprocess
from pathlib import Path

from tests.support.images import SITE
from topstitch.edits.diff.edit import Diff
from topstitch.edits.diff.parser import parse_diff
from topstitch.edits.stack import apply_stack
from topstitch.files.changes import Overlay
from topstitch.layers.view import LayeredView

GIT_ENV = {
    "PATH": os.environ["PATH"],
    "GIT_CONFIG_NOSYSTEM": "1",
    **{f"GIT_{who}_NAME": "Test" for who in ("AUTHOR", "COMMITTER")},
    **{f"GIT_{who}_EMAIL": "test@localhost" for who in ("AUTHOR", "COMMITTER")},
}


def as_bytes(content):
    return content.encode(errors="surrogateescape") if isinstance(content, str) else content


class Files:
    """Relative names lie in the site folder."""

    def __init__(self, files):
        self.view = Overlay(LayeredView([]))
        for name, content in files.items():
            self.view.write(os.path.join(SITE, name), as_bytes(content))

    def locate(self, name):
        return f"{SITE}/{name}" if self.view.entry(f"{SITE}/{name.partition('/')[0]}") else None

    def stack(self, *patches):
        """Apply patches, each an edit or a list of them, and keep the result."""
        lists = [patch if isinstance(patch, list) else [patch] for patch in patches]
        outcomes, self.view = apply_stack(lists, self.view, self.locate)
        return outcomes

    def apply(self, *edits):
        (outcome,) = self.stack(list(edits))
        return outcome

    def entry(self, name):
        return self.view.entry(os.path.join(SITE, name))

    def __getitem__(self, name):
        return self.view.read(os.path.join(SITE, name)) if self.entry(name) else None


def edited(edit, source):
    """The outcome of an edit of one file, and that file's text afterwards."""
    files = Files({edit.file: source})
    outcome = files.apply(edit)
    return outcome, files[edit.file].decode(errors="surrogateescape")


def diff_edit(text, root=None, exclude=()):
    return Diff(parse_diff(as_bytes(text), Path("fix.patch")), root, tuple(exclude))


def write_tree(folder, files):
    """None deletes a file."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink() if content is None else path.write_bytes(as_bytes(content))


class Upstream:
    """A Git repository whose first commit is tagged `base`."""

    def __init__(self, folder, files):
        self.folder = folder
        folder.mkdir(parents=True)
        self.git("init", "-q")
        self.commit(files)
        self.git("tag", "base")

    def git(self, *arguments):
        command = ["git", *arguments]
        return subprocess.check_output(command, cwd=self.folder, env=GIT_ENV)

    def commit(self, files, message="Change it"):
        """Returns the commit's diff."""
        write_tree(self.folder, files)
        self.git("add", "-Af")
        self.git("commit", "-qm", message)
        return self.git("show", "--format=", "--binary", "-M")


def unified(old, new, context=3):
    """A diff between two dicts of text, without the content ids that Git adds."""
    lines = (
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
        for name in {**old, **new}
        for line in difflib.unified_diff(
            old.get(name, "").splitlines(keepends=True),
            new.get(name, "").splitlines(keepends=True),
            f"a/{name}" if name in old else "/dev/null",
            f"b/{name}" if name in new else "/dev/null",
            n=context,
        )
    )
    return "".join(lines)
