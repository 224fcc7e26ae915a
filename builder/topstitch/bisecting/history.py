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
from topstitch.git import blob_id
from topstitch.tracking.clone import Clone

# Sources of compiled code, and the files that say how it is built.
_BUILT_FROM = re.compile(
    r".*\.(?:c|cc|cpp|cxx|h|hpp|cu|cuh|hip|sycl|rs|pyx|cmake)|(?:.*/)?(?:CMakeLists\.txt|Cargo\.\w+)"
)
_PATHS_AT_ONCE = 500


@dataclass(frozen=True)
class Commit:
    """A commit's hash and subject, with the paths that it changes."""

    hash: str
    subject: str
    paths: tuple[str, ...]  # Those that it changes.

    @property
    def changes_compiled_code(self) -> bool:
        return any(map(_BUILT_FROM.fullmatch, self.paths))

    def __str__(self) -> str:
        return f"{self.hash[:12]} {self.subject}"


class History:
    """The first-parent commits from where the good build branched off, up to the bad build."""

    def __init__(self, clone: Clone, differences: PackageDifferences, ends: tuple[str, str]):
        """`ends` are commits that the user names; an empty one is worked out from its image."""
        self._clone = clone
        images = zip((differences.good, differences.bad), differences.server_folders, strict=True)
        good, bad = (
            given or _stated_commit(clone, image, differences.server, folder)
            for given, (image, folder) in zip(ends, images, strict=True)
        )
        newest = bad or clone.fetch("HEAD")
        self.folder = _package_folder(clone, newest, differences.server_package)
        good = good or self._closest_commit(newest, differences, 0)
        self.bad = bad or self._closest_commit(newest, differences, 1)
        self.start = clone.git("merge-base", good, self.bad)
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

    def _closest_commit(self, newest: str, differences: PackageDifferences, side: int) -> str:
        """Find the commit that an image was built from, as the first that has most of its files.

        `side` is 0 for the good image and 1 for the bad one.
        """
        image, folder = (differences.good, differences.bad)[side], differences.server_folders[side]
        wanted = {}
        for path in (pair[side] for pair in differences.paths[differences.server]):
            if path.endswith(".py") and path.startswith(f"{folder}/"):
                wanted[self.folder + path.removeprefix(folder)] = _blob(
                    read_file(image.files, path)
                )
        log = self._clone.git(
            *("log", "--first-parent", "-m", "--reverse", "--no-renames", "--raw", "--no-abbrev"),
            *("-z", "--format=%x01%H", newest, "--", self.folder),
        )
        matching, scores = {path for path, blob in wanted.items() if blob == _blob(None)}, {}
        for entry in log.split("\x01")[1:]:
            for blob, path in re.findall(r" (\w+) [A-Z]\0([^\0]+)", entry):
                (matching.add if wanted.get(path) == blob else matching.discard)(path)
            scores[entry.partition("\0")[0]] = len(matching)
        if 2 * max(scores.values(), default=0) <= len(wanted) - 1:
            raise NotFoundError(
                f"no commit of {self._clone.url} has the files of {image.name}; "
                "name one with --good-commit or --bad-commit"
            )
        return max(scores, key=scores.__getitem__)

    def _commits(self) -> list[Commit]:
        """List the commits after the start up to the bad one, oldest first, with their paths."""
        log = self._clone.git(
            *("log", "--first-parent", "-m", "--reverse", "--no-renames", "--name-only", "-z"),
            *("--format=%x01%H%x02%s%x02", f"{self.start}..{self.bad}"),
        )
        entries = (entry.split("\x02") for entry in log.split("\x01")[1:])
        return [
            Commit(name, subject, tuple(filter(None, names.lstrip("\0\n").split("\0"))))
            for name, subject, names in entries
        ]


def _package_folder(clone: Clone, commit: str, package: str) -> str:
    """Find the folder in which a repository keeps a package, such as python/sglang."""
    paths = set(clone.git("ls-tree", "-r", "-z", "--name-only", commit).split("\0"))
    pattern = re.compile(rf"(.*?/)??{re.escape(package)}(?=/.*\.py$)")
    if not (folders := {found[0] for found in map(pattern.match, paths) if found}):
        raise NotFoundError(f"{clone.url} has no package {package}")
    return min(folders, key=lambda it: (f"{it}/__init__.py" not in paths, len(it), it))


def _blob(data: bytes | None) -> str:
    """Return Git's blob hash for a file's content, or all zeros for an absent file."""
    return "0" * 40 if data is None else blob_id(data)


def _stated_commit(clone: Clone, image: ImageContents, name: str, folder: str) -> str:
    """Find the commit that a build names in its metadata, version or labels. "" if none."""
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
    return ""
