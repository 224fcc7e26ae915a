"""The changes in a container, as edits on top of the recipe's files."""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from tempfile import TemporaryDirectory

from topstitch.authoring.merge import Merge, merge
from topstitch.authoring.snapshot import File, put_file
from topstitch.authoring.steps import live_files
from topstitch.container import ContainerSpec
from topstitch.engine.changed_files import ContainerFiles, Difference
from topstitch.engine.client import Engine
from topstitch.engine.containers import created
from topstitch.errors import CheckError, InputError, Problem
from topstitch.files.changes import Change, Overlay, Removal, Write
from topstitch.files.view import FileView, Kind, ancestors, kind_at, real_path
from topstitch.importing.capturing.package_changes import package_changes
from topstitch.importing.capturing.result import Captured
from topstitch.importing.changes.comparison import (
    LARGEST_FILE,
    MOST_FILES,
    Excuse,
    FileChanges,
    compare_files,
)
from topstitch.importing.changes.conversion import Conversion
from topstitch.importing.changes.naming import is_in_site_folder
from topstitch.importing.changes.noise import BYTECODE, Omission, container_noise
from topstitch.importing.changes.secret_values import warn_of_secrets
from topstitch.plan.plan import Plan
from topstitch.progress import Progress

_BY_HAND = "Fetch the file with `topstitch edit` and make the change there, or --exclude it."
_MOUNTED_CODE = "mounted over code; `topstitch import --compose` takes such files"


class ContainerCapture:
    """Use it in a `with` block, which holds the contents that the edits copy."""

    def __init__(self, plan: Plan, exclude: Sequence[str], progress: Progress):
        self.engine = Engine()
        self.plan = plan
        platforms = [each.prepared.image.platform for each in plan.platforms]
        self.platform = next((i for i, p in enumerate(platforms) if self.engine.runs(p)), 0)
        self.python = plan.platforms[self.platform].prepared.python
        self._live = live_files(plan, plan.patches, self.platform)
        self._exclude = exclude
        self._progress = progress

    def __enter__(self) -> "ContainerCapture":
        self._spool = TemporaryDirectory(prefix="topstitch-")
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.cleanup()
        self.engine.api.close()

    def capture(self, container: str, source: str, *, is_recipes_image: bool = False) -> Captured:
        """`source` is its name in messages. The changes to any other image are merged."""
        files, before = self._files_of(container), self._live.files
        mounts = {real_path(before, mount) for mount in files.mounts}
        differences = files.differences()
        self._progress.step(f"Reading what changed in {source}")
        noisy = {path: found for path in differences if (found := self._noise(path, mounts))}
        found_changes = _read_changes(files, differences, noisy)
        after = _overlay(before, found_changes)
        packages = package_changes(before, after, found_changes, self.python)

        def excuse(path: str) -> Omission | None:
            return self._noise(path, mounts) or packages.advice_for(path)

        changed = _compared(before, found_changes, excuse)
        if not is_recipes_image:
            _require_folders(before, changed.written, differences)
            with self._fresh(files.image_id) as fresh:
                known = (p for p in changed.paths if differences.get(p) is not Difference.ADDED)
                originals = fresh.read(known)
            changed = _compared(before, _merged(found_changes, changed, originals), excuse)

        advice = set(filter(None, map(packages.advice_for, found_changes)))
        code = {each for each in mounts if each.endswith(".py") or is_in_site_folder(f"{each}/x")}
        unheld = (
            *sorted(advice),
            *changed.attributes,
            *(Omission(mount, _MOUNTED_CODE) for mount in sorted(code)),
        )
        left_out = {*noisy.values(), *changed.left_out} - advice
        warn_of_secrets(changed, self._progress)
        conversion = Conversion(self._live, changed)
        if conversion.refused:
            remedy = "Correct it, or leave it out with --exclude. Nothing was written."
            raise CheckError.of(
                [Problem(f"{r.name}: {r.reason}", remedy) for r in conversion.refused]
            )
        if not changed.paths:
            lines = [f"{source} changed nothing that the recipe lacks and a patch can hold"]
            lines += (f"  {each.name}: {each.reason}" for each in unheld[:20])
            raise CheckError("\n".join(lines), "Nothing was written.")
        edits = conversion.edits(changed.paths)
        return Captured(edits, f"Captured from {source}", tuple(sorted(left_out)), unheld)

    def _files_of(self, container: str) -> ContainerFiles:
        return ContainerFiles(self.engine, container, Path(self._spool.name), LARGEST_FILE)

    @contextmanager
    def _fresh(self, image_id: str) -> Iterator[ContainerFiles]:
        """The image's own files, from a container that is never started."""
        with created(self.engine, ContainerSpec(image_id, ["none"])) as container:
            yield self._files_of(container.name)

    def _noise(self, path: str, mounts: set[str]) -> Omission | None:
        for each in (*ancestors(path), path):
            if each in mounts:
                return Omission(each, "a mount")
            if any(_matches(each, pattern.rstrip("/")) for pattern in self._exclude):
                return Omission(each, "excluded")
        return container_noise(path)


def _matches(path: str, pattern: str) -> bool:
    return fnmatchcase(path, pattern if pattern.startswith("/") else f"*/{pattern}")


def _read_changes(
    files: ContainerFiles, differences: Mapping[str, Difference], noisy: Mapping[str, Omission]
) -> dict[str, Change]:
    parents = {posixpath.dirname(path) for path in differences}
    leaves = [path for path in differences if path not in parents and path not in noisy]
    above = {folder for path in leaves for folder in ancestors(path)}
    new_folders = {path for path in above if differences.get(path) is Difference.ADDED}
    # A cache or a mount in a new folder may hold a whole model.
    costly = {f for path, why in noisy.items() if why.reason != BYTECODE for f in ancestors(path)}
    deleted = {path for path in leaves if differences[path] is Difference.DELETED}
    read = files.read({*leaves, *new_folders} - deleted, new_folders - costly)
    return {**read, **dict.fromkeys(deleted, Removal())}


def _overlay(before: FileView, changes: Mapping[str, Change]) -> Overlay:
    after = Overlay(before)
    after.merge(changes)
    return after


def _compared(before: FileView, changes: Mapping[str, Change], excuse: Excuse) -> FileChanges:
    changed = compare_files(before, _overlay(before, changes), changes, excuse)
    if len(changed.written) > MOST_FILES:
        raise InputError(
            f"{len(changed.written):,} files were written, such as {changed.written[0]}; "
            f"the limit is {MOST_FILES:,}",
            "Leave their folder out with --exclude.",
        )
    return changed


def _require_folders(
    before: FileView, paths: Sequence[str], differences: Mapping[str, Difference]
) -> None:
    """Otherwise a new file would go where the recipe's Python never looks."""
    for folder in sorted({folder for path in paths for folder in ancestors(path)}):
        if differences.get(folder) is Difference.MODIFIED and kind_at(before, folder) is None:
            raise CheckError(
                f"the container's image has the folder {folder}, and the recipe's has not",
                "Capture into a recipe whose base is the container's, or --exclude the folder.",
            )


def _merged(
    changes: Mapping[str, Change], changed: FileChanges, originals: Mapping[str, Write]
) -> dict[str, Change]:
    """Only what differs from the container's own image was changed by hand."""
    merged = dict(changes)
    original = _overlay(changed.before, originals)
    sides: tuple[dict[str, File], dict[str, File], dict[str, File]] = ({}, {}, {})
    for path in changed.paths:
        was = _file(original, path) if path in originals else None
        now, ours = _file(changed.after, path), _file(changed.before, path)
        if was and was == now:
            del merged[path]
        elif was != ours:
            for side, file in zip(sides, (was, now, ours), strict=True):
                side.update({path: file} if file else {})
    result = merge(Merge(*sides))
    if result.unresolved:
        message = "was changed in the container where the recipe's image differs from its own"
        raise CheckError.of([Problem(f"{path} {message}", _BY_HAND) for path in result.unresolved])
    settled = Overlay(changed.before)
    for path, file in result.files.items():
        put_file(settled, path, file)
    return {**merged, **settled.changes}


def _file(files: FileView, path: str) -> File | None:
    entry = files.entry(path)
    if entry is None or entry.kind is not Kind.FILE or entry.size > LARGEST_FILE:
        return None
    return File(files.read(path), bool(entry.mode & 0o100))
