"""Turn the changes in a container into edits on top of the recipe's files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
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
from topstitch.files.changes import Change, Overlay, Write
from topstitch.files.view import FileView, Kind, ancestors, kind_at, real_path
from topstitch.importing.capturing.package_changes import package_changes
from topstitch.importing.capturing.result import CapturedEdits
from topstitch.importing.changes.comparison import (
    LARGEST_FILE,
    MOST_FILES,
    FileChanges,
    compare_files,
)
from topstitch.importing.changes.container_changes import (
    LIBRARY_CACHE,
    ContainerChanges,
    read_container_changes,
    with_changes,
)
from topstitch.importing.changes.conversion import Conversion
from topstitch.importing.changes.naming import is_in_site_folder
from topstitch.importing.changes.noise import NoiseFilter, is_matched
from topstitch.importing.changes.omissions import Omission
from topstitch.importing.changes.secret_filter import SecretFilter
from topstitch.plan.plan import Plan
from topstitch.progress import Progress

_BY_HAND = "Fetch the file with `topstitch edit` and make the change there, or --exclude it."
_MOUNTED_CODE = "mounted over code; `topstitch import --compose` takes such files"
_RUN_LDCONFIG = "it lists the host's GPU driver too; add a `run` step `ldconfig`, `after: patches`"


class ContainerCapture:
    """Turns containers' changes into edits.

    Use it in a `with` block, and write the edits before that ends: the files' contents are kept in
    a temporary folder.
    """

    def __init__(
        self, plan: Plan, exclude: Sequence[str], secrets: SecretFilter, progress: Progress
    ):
        self.engine = Engine()
        self.plan = plan
        platforms = [each.prepared.image.platform for each in plan.platforms]
        self.platform = next((i for i, p in enumerate(platforms) if self.engine.runs(p)), 0)
        self.python = plan.platforms[self.platform].prepared.python
        self.secrets = secrets
        self._live = live_files(plan, plan.patches, self.platform)
        self._exclude = exclude
        self._progress = progress

    def __enter__(self) -> "ContainerCapture":
        self._spool = TemporaryDirectory(prefix="topstitch-")
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.cleanup()
        self.engine.api.close()

    def capture(
        self, container: str, source: str, *, is_recipes_image: bool = False
    ) -> CapturedEdits:
        """Turn a container's changes into edits. `source` is the container's name in messages.

        If the container runs another image than the recipe's, the changes are merged onto the
        recipe's files.
        """
        files, before = self._files_of(container), self._live.files
        mounts = {real_path(before, mount) for mount in files.mounts}
        noise = NoiseFilter(self.secrets.include)
        self._progress.step(f"Reading what changed in {source}")
        read = read_container_changes(files, noise, lambda path: self._skipped(path, mounts))
        after = with_changes(before, read.changes)
        packages = package_changes(before, after, read.changes, self.python)

        def compared(changes: Mapping[str, Change]) -> FileChanges:
            """Compare the image's files with these changes of the container, leaving out the
            noise.
            """
            return compare_files(
                before,
                with_changes(before, changes),
                [*changes, *read.left_out],
                lambda path: (
                    read.left_out.get(path)
                    or noise.of_change(before, after, path)
                    or packages.advice_for(path)
                ),
            )

        changed = _within_limit(compared(read.changes))
        if not is_recipes_image:
            changed = self._own_changes(files.image_id, read, changed, compared)
        advice = set(filter(None, map(packages.advice_for, read.changes)))
        left_out = {*read.left_out.values(), *changed.left_out} - advice
        not_expressed = (*sorted(advice), *changed.not_expressed, *_not_taken(mounts, read))
        conversion = Conversion(self._live, changed, self.secrets.with_variables(files.env))
        _require_edits(conversion, source, not_expressed)
        return CapturedEdits(
            conversion.edits(conversion.paths),
            f"Captured from {source}",
            tuple(sorted(left_out)),
            not_expressed,
            held_back=tuple(conversion.held_back),
        )

    def _own_changes(
        self,
        image_id: str,
        read: ContainerChanges,
        changed: FileChanges,
        compared: Callable[[Mapping[str, Change]], FileChanges],
    ) -> FileChanges:
        """Keep only what changed in the container, not how its image differs from the recipe's."""
        _require_folders(changed.before, changed.paths, read.differences)
        with self._fresh(image_id) as fresh:
            known = (p for p in changed.paths if read.differences.get(p) is not Difference.ADDED)
            originals = fresh.read(known)
        merged = _merged(read.changes, changed, originals)
        for path in changed.new_attributes:
            if path in originals and originals[path].entry == changed.after.entry(path):
                merged.pop(path, None)
        return compared(merged)

    def _files_of(self, container: str) -> ContainerFiles:
        """Return a reader that copies a container's files into the spool folder."""
        return ContainerFiles(self.engine, container, Path(self._spool.name), LARGEST_FILE)

    @contextmanager
    def _fresh(self, image_id: str) -> Iterator[ContainerFiles]:
        """Read an image's unchanged files, through a container that is never started."""
        with created(self.engine, ContainerSpec(image_id, ["none"])) as container:
            yield self._files_of(container.name)

    def _skipped(self, path: str, mounts: set[str]) -> Omission | None:
        """The omission for a path that is in a mount or excluded. None for any other."""
        for each in (*ancestors(path), path):
            if each in mounts:
                return Omission(each, "a mount")
            if is_matched(each, self._exclude):
                return Omission(each, "excluded")
        return None


def _not_taken(mounts: set[str], read: ContainerChanges) -> Iterator[Omission]:
    """Report the changes that cannot be captured: code in mounts, and the linker's cache."""
    for mount in sorted(mounts):
        if mount.endswith(".py") or is_in_site_folder(f"{mount}/x"):
            yield Omission(mount, _MOUNTED_CODE)
    if LIBRARY_CACHE in read.left_out and any(
        p.startswith("/etc/ld.so.conf") for p in read.changes
    ):
        yield Omission(LIBRARY_CACHE, _RUN_LDCONFIG)


def _require_edits(conversion: Conversion, source: str, not_expressed: Sequence[Omission]) -> None:
    """Raise an error if a changed file cannot go into a patch, or if no change is left."""
    if conversion.refused:
        remedy = "Correct it, or leave it out with --exclude. Nothing was written."
        raise CheckError.of([Problem(f"{r.name}: {r.reason}", remedy) for r in conversion.refused])
    if not conversion.paths:
        lines = [f"{source} changed nothing that the recipe lacks and a patch can hold"]
        lines += (f"  {e.name}: {e.reason}" for e in (*conversion.held_back, *not_expressed[:20]))
        raise CheckError("\n".join(lines), "Nothing was written.")


def _within_limit(changed: FileChanges) -> FileChanges:
    """Return the changes, or raise if they write more files than a patch may hold."""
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
    """Refuse files in folders that the recipe's image lacks: its Python never looks there."""
    for folder in sorted({folder for path in paths for folder in ancestors(path)}):
        if differences.get(folder) is Difference.MODIFIED and kind_at(before, folder) is None:
            raise CheckError(
                f"the container's image has the folder {folder}, and the recipe's has not",
                "Capture into a recipe whose base is the container's, or --exclude the folder.",
            )


def _merged(
    changes: Mapping[str, Change], changed: FileChanges, originals: Mapping[str, Write]
) -> dict[str, Change]:
    """Merge the container's changes to its own image onto the recipe's files."""
    merged = dict(changes)
    original = with_changes(changed.before, originals)
    sides: tuple[dict[str, File], dict[str, File], dict[str, File]] = ({}, {}, {})
    for path in changed.content_paths:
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
    """Read a regular file within the size limit, or return None."""
    entry = files.entry(path)
    if entry is None or entry.kind is not Kind.FILE or entry.size > LARGEST_FILE:
        return None
    return File(files.read(path), bool(entry.mode & 0o100))
