"""The commits between two builds of the server's package, and their files."""

import io
import json
import os
import posixpath
import re
import tarfile
from contextlib import suppress
from dataclasses import dataclass

from topstitch.authoring.snapshot import File
from topstitch.bisecting.contents import ImageContents
from topstitch.bisecting.packages import PackageDifferences
from topstitch.errors import NotFoundError, OutsideError
from topstitch.files.view import read_file
from topstitch.tracking.clone import Clone

# Sources of compiled code, and the files that say how it is built.
_BUILT_FROM = re.compile(
    r".*\.(?:c|cc|cpp|cxx|h|hpp|cu|cuh|hip|sycl|rs|pyx|cmake)|(?:.*/)?(?:CMakeLists\.txt|Cargo\.\w+)"
)
_PATHS_AT_ONCE = 500


@dataclass(frozen=True)
class Commit:
    hash: str
    subject: str
    paths: tuple[str, ...]  # Those that it changes.

    @property
    def changes_compiled_code(self) -> bool:
        return any(map(_BUILT_FROM.fullmatch, self.paths))

    def __str__(self) -> str:
        return f"{self.hash[:12]} {self.subject}"


class History:
    """The first-parent line up to the bad build, from where the good build left it."""

    def __init__(self, clone: Clone, differences: PackageDifferences, ends: tuple[str, str]):
        """`ends` are commits that the user names; an empty one is worked out from its image."""
        self._clone, package = clone, differences.server_package
        images = zip((differences.good, differences.bad), differences.server_folders, strict=True)
        good, self.bad = (
            given or _commit_of(clone, image, differences.server, folder)
            for given, (image, folder) in zip(ends, images, strict=True)
        )
        self.start = clone.git("merge-base", good, self.bad)
        paths = clone.git("ls-tree", "-r", "-z", "--name-only", self.bad).split("\0")
        folders = {
            found[0]
            for path in paths
            if (found := re.match(rf"(.*?/)??{package}(?=/.*\.py$)", path))
        }
        if not folders:
            raise NotFoundError(f"{clone.url} has no package {package}")
        self.folder = min(folders, key=lambda it: (f"{it}/__init__.py" not in paths, len(it), it))
        self.commits = self._commits()

    def is_in_package(self, path: str) -> bool:
        return path.startswith(f"{self.folder}/")

    def changed_since(self, commit: str) -> list[str]:
        """The package's paths that differ between a commit and the bad one."""
        # Counting lines makes Git fetch the missing contents in one request.
        arguments = ("diff", "--numstat", "-z", "--no-renames", commit, self.bad, "--", self.folder)
        rows = os.fsdecode(self._clone.git_bytes(*arguments)).split("\0")
        return [row.split("\t", 2)[2] for row in rows if row]

    def files(self, commit: str, paths: list[str]) -> dict[str, File]:
        """The regular files among these paths, as a commit has them."""
        listed = self._clone.git("ls-tree", "-r", "-z", "--name-only", commit, "--", self.folder)
        present, found = sorted(set(paths) & set(listed.split("\0"))), {}
        for first in range(0, len(present), _PATHS_AT_ONCE):
            wanted = (f":(literal){path}" for path in present[first : first + _PATHS_AT_ONCE])
            data = self._clone.git_bytes(
                "archive", "--format=tar", "--worktree-attributes", commit, "--", *wanted
            )
            with tarfile.open(fileobj=io.BytesIO(data)) as archive:
                for member in archive:
                    if member.isreg() and (content := archive.extractfile(member)):
                        found[member.name] = File(content.read(), bool(member.mode & 0o100))
        return found

    def _commits(self) -> list[Commit]:
        log = self._clone.git(
            *("log", "--first-parent", "-m", "--reverse", "--no-renames", "--name-only", "-z"),
            *("--format=%x01%H%x02%s%x02", f"{self.start}..{self.bad}"),
        )
        entries = (entry.split("\x02") for entry in log.split("\x01")[1:])
        return [
            Commit(name, subject, tuple(filter(None, names.lstrip("\0\n").split("\0"))))
            for name, subject, names in entries
        ]


def _commit_of(clone: Clone, image: ImageContents, name: str, folder: str) -> str:
    """The commit that a build states, or else the tag of its version."""
    version, stated = image.version(name) or "", []
    if distribution := image.distributions.get(name):
        with suppress(ValueError, KeyError, TypeError):
            origin = json.loads(
                read_file(image.files, f"{distribution.info}/direct_url.json") or ""
            )
            stated.append(str(origin["vcs_info"]["commit_id"]))
    # setuptools-scm puts it in the local version and in _version.py.
    written = read_file(image.files, posixpath.join(folder, "_version.py")) or b""
    stated += re.findall(r"""[+.'"]g([0-9a-f]{7,40})\b""", f"{version} {written.decode('latin-1')}")
    public = version.partition("+")[0]
    tags = [f"refs/tags/{prefix}{public}" for prefix in ("v", "", f"{name}-", f"{name}-v")]
    revision = image.image.config.labels.get("org.opencontainers.image.revision", "")
    for candidate in [*stated, *(tags if public else ()), *re.findall(r"^[0-9a-f]{7,}$", revision)]:
        with suppress(OutsideError):
            return clone.git("rev-parse", "--verify", "--end-of-options", f"{candidate}^{{commit}}")
    raise NotFoundError(
        f"{clone.url} has no tag or commit for {name} {version} of {image.name}; "
        "name it with --good-commit or --bad-commit"
    )
