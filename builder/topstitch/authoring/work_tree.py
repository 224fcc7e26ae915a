"""A Git repository that holds snapshots of an image's files, for people and for merges."""

import io
import os
import shutil
import stat
import tarfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from topstitch.authoring.snapshot import File, Snapshot
from topstitch.errors import InputError, Place
from topstitch.files.view import LARGEST_READ
from topstitch.git import ScratchGit, init_git

# Files named from `/` lie below this folder. No Python package can have its name.
IMAGE_ROOT = "image-root"
_LITTER = (
    *("__pycache__/", "*.pyc", ".*_cache/", ".idea/", ".vscode/", ".venv/"),
    *("*~", ".*.sw?", ".#*", "\\#*#", "*.orig", "*.rej", "*.bak", ".DS_Store", "Thumbs.db"),
)
# A .gitattributes among the image's files must not steer archives, diffs or merges.
_PLAIN = "* -export-ignore -export-subst !merge !diff\n"


def work_folder(recipe: Path) -> Path:
    """Return the folder for a recipe's work trees: `.topstitch/NAME` beside the recipe."""
    return recipe.parent / ".topstitch" / recipe.stem


def make_work_folder(recipe: Path) -> Path:
    """Create the recipe's work folder, with a .gitignore that hides it from the project."""
    hide_work_folder(folder := work_folder(recipe))
    return folder


def hide_work_folder(folder: Path) -> None:
    """Create a work folder, with a .gitignore that keeps it out of the project's Git."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder.parent / ".gitignore").write_text("*\n")


def tree_path(name: str) -> str:
    """The path in a work tree for the name of an image's file."""
    return IMAGE_ROOT + name if name.startswith("/") else name


def image_name(path: str) -> str:
    """The name of the image's file for a path in a work tree."""
    return path.removeprefix(IMAGE_ROOT) if path.startswith(f"{IMAGE_ROOT}/") else path


class WorkTree:
    """A folder with a Git repository of our own, which holds some of an image's files."""

    def __init__(self, folder: Path):
        self.folder = folder

    @property
    def exists(self) -> bool:
        return (self.folder / ".git").is_dir()

    def create(self) -> None:
        """Create the work tree's Git repository, unless it exists."""
        if self.exists:
            return
        init_git(self.folder)
        with (self.folder / ".git/info/attributes").open("a") as attributes:
            attributes.write(_PLAIN)
        (self.folder / ".git/info/exclude").write_text("\n".join(_LITTER) + "\n")

    def delete(self) -> None:
        shutil.rmtree(self.folder)

    def git(self, *arguments: str, given: bytes = b"", check: bool = True) -> bytes:
        """Run Git in the work tree, with `given` as its input, and return its output."""
        return ScratchGit(self.folder.resolve()).run(*arguments, stdin=given, check=check).stdout

    def commit(self, ref: str, files: Snapshot, message: str, parent: str | None = None) -> None:
        """Point `ref` at a commit of exactly these files. The checked-out files stay."""
        stream = [
            f"commit {ref}\ncommitter Topstitch <> 0 +0000\n".encode(),
            _data(message.encode()),
        ]
        stream.append(f"from {parent}^0\ndeleteall\n".encode() if parent else b"")
        for name, file in files.items():
            path = "".join(f"\\{byte:03o}" for byte in os.fsencode(tree_path(name)))
            stream.append(f'M {100755 if file.executable else 100644} inline "{path}"\n'.encode())
            stream.append(_data(file.data))
        self.git("fast-import", "--quiet", "--force", given=b"".join(stream))

    def committed(self, ref: str) -> dict[str, File]:
        """The files of the commit that `ref` names."""
        if not self.git("ls-tree", ref):
            return {}
        with tarfile.open(fileobj=io.BytesIO(self.git("archive", ref))) as archive:
            return {
                image_name(member.name): File(content.read(), bool(member.mode & 0o100))
                for member in archive
                if (content := archive.extractfile(member))
            }

    def checked_out(self, known: Iterable[str] = ()) -> dict[str, File]:
        """Read the files on disk, staged or not, without editors' and Python's temporary ones.

        Files named in `known` are read even if they look like such files.
        """
        listed = self.paths("ls-files", "-z", "-co", "--exclude-from=.git/info/exclude")
        paths = (self.folder / path for path in {*listed, *map(tree_path, known)})
        return {
            image_name(path.relative_to(self.folder).as_posix()): _read(path)
            for path in sorted(paths)
            if os.path.lexists(path)
        }

    def write(self, name: str, file: File | None) -> None:
        """Write a file into the work tree, or delete it if `file` is None."""
        path = self.folder / tree_path(name)
        path.unlink(missing_ok=True)
        if file:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.data)
            path.chmod(0o755 if file.executable else 0o644)

    def paths(self, *arguments: str) -> list[str]:
        """Run a Git command whose arguments include `-z`, and return the paths that it prints."""
        return ScratchGit(self.folder.resolve()).run(*arguments).records


@contextmanager
def scratch_tree() -> Iterator[WorkTree]:
    """Provide an empty work tree in a temporary folder, and remove it afterwards."""
    with TemporaryDirectory(prefix="topstitch-") as folder:
        tree = WorkTree(Path(folder))
        tree.create()
        yield tree


def _data(content: bytes) -> bytes:
    """Encode content as a `data` command of `git fast-import`."""
    return b"data %d\n%b\n" % (len(content), content)


def _read(path: Path) -> File:
    """Read a file of the work tree. Raise unless it is a regular file within the size limit."""
    status = path.lstat()
    if not stat.S_ISREG(status.st_mode):
        raise InputError(
            "a patch can hold only regular files",
            "Remove this from the work tree. A `run` step can make links.",
            Place(path),
        )
    if status.st_size > LARGEST_READ:
        raise InputError(
            f"the file is past the limit of {LARGEST_READ >> 20} MiB for a diff",
            "Remove it from the work tree, and name it in an `add` edit.",
            Place(path),
        )
    return File(path.read_bytes(), bool(status.st_mode & 0o100))
