"""One recipe of an import, from its first version without patches to its comparison."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from posixpath import dirname

from topstitch.authoring.patch_files import entry_for, numbered
from topstitch.authoring.steps import require_fine
from topstitch.bases.reader import BaseReader
from topstitch.files.transaction import Transaction
from topstitch.importing.changes.comparison import compare_files
from topstitch.importing.changes.container_changes import LIBRARY_CACHE
from topstitch.importing.changes.distributions import changed_distributions
from topstitch.importing.changes.noise import CREDENTIALS
from topstitch.importing.changes.omissions import Omission, Omissions
from topstitch.importing.changes.system_packages import changed_system_packages
from topstitch.importing.image_config import config_section
from topstitch.importing.packages import PackageEntries, package_entries, repacked_wheel
from topstitch.importing.patch_series import PatchWriter
from topstitch.importing.path_filter import ImportFilter
from topstitch.importing.recipe_text import base_entry, plain_name, project_folder, recipe_bytes
from topstitch.importing.target import ImportTarget
from topstitch.plan.plan import Plan, make_plan
from topstitch.plan.wheels import WheelFetcher
from topstitch.progress import SILENT, Progress
from topstitch.python_env.locate import PythonEnvironment
from topstitch.python_env.wheel_target import wheel_target
from topstitch.recipe.lock import Lock, LockedBase
from topstitch.recipe.recipe import load_recipe

_LIBRARY = re.compile(r"/etc/ld\.so\.conf|(?!.*-packages/).*\.so(?:\.\d+)*$")


class RecipeDraft:
    """Writes one recipe of an import, and compares what it builds with the source.

    Call `write_patches`, `write_recipe` and `compare`, in that order. Packages go in first, so that
    a patch holds only what was changed after they were installed.
    """

    def __init__(
        self,
        target: ImportTarget,
        file: Path,
        changes: Transaction,
        reader: BaseReader,
        progress: Progress,
    ):
        self.target, self.file = target, file
        self.omissions = Omissions()
        self.passes_check = False
        self.omissions.extend(target.omissions)
        self._changes, self._reader, self._progress = changes, reader, progress
        self.system = changed_system_packages(target.base_files, target.files, target.paths)
        self._packages = self._changed_packages()
        self._filter = ImportFilter(target, self.system, self._packages)
        is_multi_platform = len(target.base.images.images) > 1
        self.base_keys: dict[str, object] = {
            "base": base_entry(target.named, file),
            "platforms": [str(target.base_image.platform)] if is_multi_platform else None,
        }
        self.config = config_section(
            target.base_image.config, target.config, target.secrets, self.omissions
        )
        self._own_keys: dict[str, object] = {
            "image": f"oci:{project_folder(file)}images/{plain_name(file.stem)}",
            "run": [self.system.step] if self.system.step else [],
            "uninstall": self._packages.uninstall,
            "install": [*self._packages.install, *self._write_wheels()],
            "config": self.config,
        }

    def write_patches(self, writer: PatchWriter, prefix: str) -> None:
        """Write a first recipe and lock without patches, then the patches on top of it."""
        keys = {**self.base_keys, **self._own_keys}
        self._changes.write(self.file, recipe_bytes(self.target.source, keys))
        recipe = load_recipe(self.file)
        digest, wheels = self.target.base.images.digest, tuple(self._packages.downloaded)
        locked = LockedBase(base=str(recipe.bases[0]), digest=digest, wheels=wheels)
        self._changes.write(recipe.lock_file, Lock(bases=(locked,)).to_bytes())
        unpatched = make_plan(recipe, recipe.bases[0], self._reader, self._progress)
        prepared = unpatched.platforms[0].prepared
        self._series = writer.write_series(recipe, prepared, self._filter, prefix)
        self.patches = [entry_for(recipe, folder) for folder in self._series.folders]

    def write_recipe(self, parent: Path | None = None, inherited: Sequence[str] = ()) -> None:
        """Write the final recipe. Any `parent` file has the base and the `inherited` patches."""
        keys = {
            **({"extends": parent.name} if parent else self.base_keys),
            **self._own_keys,
            "patches": self.patches[len(inherited) :],
            "profiles": dict(self.target.profiles),
        }
        if self._needs_ldconfig():
            keys["run"] = [self.system.step, {"command": "ldconfig", "after": "patches"}]
        self._changes.write(self.file, recipe_bytes(self.target.source, keys))

    def compare(self) -> Plan:
        """Apply the recipe as it was written, and record where it differs from the target."""
        self._progress.step(f"Applying {self.file}, to compare its files")
        recipe, target = load_recipe(self.file), self.target
        plan = make_plan(recipe, recipe.bases[0], self._reader, SILENT)
        require_fine(plan, plan.result.patches)
        built, packages = plan.platforms[0].files, plan.platforms[0].prepared.package_files
        paths = {*target.paths, *built.changes, *(packages.changes if packages else ())}
        is_built = any(step.is_layer for step in target.steps)
        why_left_out = self._filter.between(built, target.files, is_built=is_built)
        remaining = compare_files(built, target.files, paths, why_left_out)
        self._changes.write(recipe.lock_file, plan.updated_lock().to_bytes())

        touched = {each for each in remaining.left_out if each.name in target.paths}
        # A folder that is listed stands for its files.
        left_out = sorted(
            each for each in touched if Omission(dirname(each.name), each.reason) not in touched
        )
        found = Omissions(left_out, remaining.not_expressed)
        found.held_back += (each for each in found.left_out if each.reason == CREDENTIALS)
        found.differences += self._differences(remaining.paths, remaining.new_folders)
        found.held_back += (e for e in found.differences if e in self._series.held_back.values())
        found.notes += self._notes(plan)
        self.omissions.extend(found)
        return plan

    def _differences(self, paths: Sequence[str], new_folders: Sequence[str]) -> Iterator[Omission]:
        """Explain each path at which the recipe's files still differ from the target's."""
        known = self._series.refused | self._series.held_back
        for path in paths:
            if path in known:
                yield known[path]
            elif not (path in new_folders and any(each.startswith(f"{path}/") for each in known)):
                yield Omission(path, "no edit was found that makes it")

    def _needs_ldconfig(self) -> bool:
        """Whether the recipe must run `ldconfig` after its patches, which add libraries.

        The linker's cache that the `run` step leaves would otherwise lack them.
        """
        if not self.system.step or LIBRARY_CACHE not in self.target.paths:
            return False
        own = (path for path in self.target.paths if not self.system.owns(path))
        return any(_LIBRARY.match(path) and self._is_file(path) for path in own)

    def _is_file(self, path: str) -> bool:
        """Whether the imported image has a file at this path that is neither empty nor noise."""
        entry = self.target.files.entry(path)
        return bool(entry and entry.size) and not self.target.noise.of_new(path)

    def _changed_packages(self) -> PackageEntries:
        """Work out the recipe's `install` and `uninstall` from the distributions that changed."""
        target, platform = self.target, self.target.base_image.platform
        python = PythonEnvironment(target.base_files, target.config, None)
        changed = [
            each
            for each in changed_distributions(target.base_files, target.files, target.paths, python)
            if not any(self.system.owns(side.info) for side in (each.old, each.new) if side)
        ]
        if not changed or python.interpreter is None:
            return PackageEntries()
        wheels_for = wheel_target(target.base_files, python.interpreter, platform)
        lock, cache = self.file.with_suffix(".lock"), self._reader.cache
        fetcher = WheelFetcher(wheels_for, str(platform), lock, (), False, cache, self._progress)
        return package_entries(changed, target.files, fetcher)

    def _write_wheels(self) -> Iterator[str]:
        """Write a wheel of each distribution that no index offers, and yield its entry."""
        top, recipe_folder = project_folder(self.file), self.file.parent
        for filename, distribution in self._packages.repacked.items():
            folders = numbered(plain_name(self.file.stem))
            entries = (f"{top}wheels/{folder}/{filename}" for folder in folders)
            entry = next(each for each in entries if not (recipe_folder / each).exists())
            # Pack the files as the step that installed them left them. Later edits become patches.
            step = self.target.steps[
                self._filter.installed_by.get(f"{distribution.info}/METADATA", -1)
            ]
            wheel = repacked_wheel(distribution, step.files, self.target.secrets)
            self._changes.write(recipe_folder / entry, wheel)
            yield entry

    def _notes(self, plan: Plan) -> Iterator[str]:
        """Yield notes on repacked wheels and on the patches' findings, and set `passes_check`."""
        for distribution in self._packages.repacked.values():
            yield (
                f"{distribution.name} {distribution.version} could not be had from an index, so a "
                "wheel was made of its files in the image"
            )
        self.passes_check = not any(each.is_error for each in plan.judged.all_findings)
        for finding in plan.judged.all_findings:
            yield f"`topstitch build` will stop at {finding}" if finding.is_error else str(finding)
