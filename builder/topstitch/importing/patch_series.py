"""Write the steps of an import as patches. Recipes that need the same patch share its folder."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from topstitch.authoring.patch_files import new_patch_folder, numbered
from topstitch.authoring.snapshot import LiveFiles
from topstitch.edits.outcome import State
from topstitch.errors import InputError
from topstitch.files.changes import Overlay, Removal, Write
from topstitch.files.transaction import Transaction
from topstitch.files.view import FileView, Kind
from topstitch.importing.changes.comparison import MOST_FILES, FileChanges, compare_files
from topstitch.importing.changes.conversion import Conversion
from topstitch.importing.changes.noise import LEFTOVER
from topstitch.importing.changes.omissions import Omission
from topstitch.importing.path_filter import ImportFilter
from topstitch.importing.recipe_text import plain_name
from topstitch.importing.steps import ImportStep
from topstitch.plan.patching import PreparedImage
from topstitch.recipe.patch import load_patch
from topstitch.recipe.recipe import Recipe


@dataclass
class PatchSeries:
    """The patches of one recipe, and the changed files that are in none of them."""

    folders: list[Path] = field(default_factory=list)
    refused: dict[str, Omission] = field(default_factory=dict)  # By path.
    held_back: dict[str, Omission] = field(default_factory=dict)


class PatchWriter:
    """Writes the patches of an import, and reuses a patch that another recipe already has."""

    def __init__(self, changes: Transaction):
        self._changes = changes
        self._written: defaultdict[str, list[Path]] = defaultdict(list)  # By the name wished for.

    def write_series(
        self, recipe: Recipe, prepared: PreparedImage, paths: ImportFilter, prefix: str
    ) -> PatchSeries:
        """Write a patch for each step, on top of the base with the recipe's packages.

        `prefix` starts the name of each patch that is not a script's.
        """
        target, series = paths.target, PatchSeries()
        live = LiveFiles(prepared.files, prepared.python.locate)
        installed = prepared.package_files.changes if prepared.package_files else {}
        for number, step in enumerate(target.steps):
            last = len(target.steps) - 1
            own = (path for path in installed if paths.installed_by.get(path, last) == number)
            why_left_out = paths.for_step(number, live.files)
            changed = compare_files(live.files, step.files, {*step.paths, *own}, why_left_out)
            _refuse_too_many(changed, str(target.named))
            paths.backups |= {each for each in changed.left_out if each.reason == LEFTOVER}
            conversion = Conversion(live, changed, target.secrets)
            series.refused |= {each.name: each for each in conversion.refused}
            series.held_back |= {each.name: each for each in conversion.held_back}
            for name, group in _groups(step, conversion, prefix):
                after = LiveFiles(_with_paths(live.files, changed, group), live.locate)
                folder = self._same_patch(name, live, after, group, series.folders)
                if folder is None and (edits := conversion.edits(group)):
                    folder = _free_folder(recipe, name)
                    edits.write(self._changes, folder, {"summary": step.summary})
                    self._written[name].append(folder)
                series.folders += filter(None, [folder])
                live = after
        return series

    def _same_patch(
        self,
        name: str,
        before: LiveFiles,
        after: LiveFiles,
        paths: Sequence[str],
        used: Sequence[Path],
    ) -> Path | None:
        """Find a patch, written for another recipe, that makes exactly this change."""
        for folder in self._written[name]:
            if folder not in used:
                outcome, patched = before.apply(load_patch(folder).edits)
                touched = {*paths, *outcome.changes}
                rest = compare_files(patched.files, after.files, touched, lambda _: None)
                if outcome.state is State.APPLIED and not rest.paths:
                    return folder
        return None


def _groups(
    step: ImportStep, conversion: Conversion, prefix: str
) -> Iterator[tuple[str, list[str]]]:
    """The name and the paths of each patch that a step gives."""
    if step.name is None:
        for package, group in conversion.by_package().items():
            yield f"{prefix}-{package or 'files'}", group
    elif conversion.paths:
        yield f"{prefix}-{step.name}" if step.is_layer else step.name, conversion.paths


def _with_paths(files: FileView, changed: FileChanges, paths: Sequence[str]) -> Overlay:
    """The files as a patch of these paths leaves them."""
    result, removed, source = Overlay(files), set(changed.removed), changed.after
    for path in sorted(paths):
        entry = source.entry(path)
        if entry is None or path in removed:
            result.put(path, Removal())
        if entry and entry.kind is Kind.FILE:
            result.put(path, Write(entry, lambda path=path: [source.read(path)]))  # type: ignore[misc]
        elif entry:
            result.put(path, Write(entry))
    return result


def _refuse_too_many(changed: FileChanges, base: str) -> None:
    """Raise if more files differ from the base than an import may write as patches."""
    if len(changed.written) > MOST_FILES:
        raise InputError(
            f"{len(changed.written):,} files differ from {base}; the limit is {MOST_FILES:,}",
            "Name the base that the image was built on, or use the image itself as a base.",
        )


def _free_folder(recipe: Recipe, stem: str) -> Path:
    """Return a folder for a new patch, numbering its name if that is taken."""
    names = numbered(plain_name(stem))
    while True:
        with suppress(InputError):
            return new_patch_folder(recipe, next(names))
