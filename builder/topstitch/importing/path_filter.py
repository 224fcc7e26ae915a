"""Decide which changed paths of an import go into no patch."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from topstitch.files.view import FileView
from topstitch.importing.changes.comparison import PathFilter
from topstitch.importing.changes.container_changes import LIBRARY_CACHE
from topstitch.importing.changes.noise import is_prepared_folder
from topstitch.importing.changes.omissions import Omission
from topstitch.importing.changes.system_packages import SystemPackages
from topstitch.importing.packages import PackageEntries
from topstitch.importing.target import ImportTarget

BY_RUN_STEP = "made by the `run` step, and not compared"
# This reason marks no omission from the recipe: a later step decides what the path holds.
LATER = "left to a later step"
_APTS_OWN = re.compile(r"/var/(?:cache|lib/apt|log)/")


@dataclass
class ImportFilter:
    """Leaves out of an import's patches the noise, and what `run` and `install` will make."""

    target: ImportTarget
    system: SystemPackages
    packages: PackageEntries
    backups: set[Omission] = field(default_factory=set)  # Found so far, by their content.

    def between(self, before: FileView, after: FileView, *, is_built: bool) -> PathFilter:
        """The filter for comparing two views. `is_built` says that `after` came from a build."""
        backups = {each.name: each for each in self.backups}

        def why_left_out(path: str) -> Omission | None:
            """Return why a changed path belongs in no patch, or None if it does belong."""
            if path in self.packages.launchers:
                return Omission(path, "a console script, which `install` writes")
            if self.system.step and _APTS_OWN.match(path):
                return self.target.noise.of_new(path)
            found = backups.get(path) or self.target.noise.of_change(before, after, path)
            if found:
                return None if is_built and is_prepared_folder(after, path) else found
            is_apts = self.system.owns(path) or (self.system.step and path == LIBRARY_CACHE)
            return Omission(path, BY_RUN_STEP) if is_apts else None

        return why_left_out

    def for_step(self, number: int, before: FileView) -> PathFilter:
        """The filter for one step, which also skips what a later step undoes or installs anew."""
        step = self.target.steps[number]
        usual = self.between(before, step.files, is_built=step.is_layer)

        def why_left_out(path: str) -> Omission | None:
            """Leave out a path that a later step undoes or installs; otherwise ask the usual
            filter.
            """
            is_undone = (step.files.entry(path) is None) != (self.target.files.entry(path) is None)
            if is_undone or self.installed_by.get(path, 0) > number:
                return Omission(path, LATER)
            return usual(path)

        return why_left_out

    @cached_property
    def installed_by(self) -> dict[str, int]:
        """For each file of a changed distribution, the step that put its final version in."""
        steps, numbers = self.target.steps, dict[str, int]()
        for change in self.packages.changes:
            info = next(side.info for side in (change.new, change.old) if side)
            marks = (f"{info}/METADATA", *([] if change.new else [info]))
            touching = (n for n, step in enumerate(steps) if not step.paths.isdisjoint(marks))
            number = max(touching, default=len(steps) - 1)
            old = change.old and change.old.recorded(self.target.base_files)
            new = change.new and change.new.recorded(self.target.files)
            numbers |= dict.fromkeys([*(old or ()), *(new or ())], number)
        return numbers
