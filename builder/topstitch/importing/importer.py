"""Write the recipe for an import's target, build it, and compare the two."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from topstitch.authoring.patch_files import new_patch_folder, numbered, shown
from topstitch.authoring.steps import live_files, require_fine
from topstitch.bases.reader import BaseReader
from topstitch.errors import InputError, Place
from topstitch.files.journal import undo_interrupted
from topstitch.files.transaction import Transaction, all_or_nothing
from topstitch.importing.changes.comparison import MOST_FILES, Excuse, FileChanges, compare_files
from topstitch.importing.changes.conversion import Conversion
from topstitch.importing.changes.distributions import changed_distributions
from topstitch.importing.changes.noise import Omission, noise
from topstitch.importing.changes.secret_values import warn_of_secrets
from topstitch.importing.changes.system_packages import SystemPackages, changed_system_packages
from topstitch.importing.image_config import config_section
from topstitch.importing.packages import PackageEntries, package_entries, repacked_wheel
from topstitch.importing.recipe_text import (
    base_entry,
    plain_name,
    project_folder,
    recipe_bytes,
)
from topstitch.importing.target import ImportTarget
from topstitch.plan.assembly import assemble
from topstitch.plan.plan import Plan, make_plan
from topstitch.plan.wheels import WheelFetcher
from topstitch.progress import SILENT, Progress
from topstitch.python_env.locate import PythonEnvironment
from topstitch.python_env.wheel_target import wheel_target
from topstitch.recipe.lock import Lock, LockedBase
from topstitch.recipe.recipe import Recipe, load_recipe

_BY_RUN_STEP = "made by the `run` step, and not compared"


@dataclass(frozen=True)
class ImportedPatch:
    name: str
    path: str
    files: tuple[str, ...]


@dataclass(frozen=True)
class ImportResult:
    recipe: str
    source: str
    base: str
    patches: tuple[ImportedPatch, ...]
    run: tuple[str, ...]
    uninstall: tuple[str, ...]
    install: tuple[str, ...]
    config: tuple[str, ...]  # The keys of the recipe's `config`.
    profiles: tuple[str, ...]
    left_out: tuple[Omission, ...]  # On purpose: bytecode, caches and the like.
    not_expressed: tuple[Omission, ...]  # Settings and attributes that a recipe cannot hold.
    differences: tuple[Omission, ...]  # Files in which the built recipe is not like the source.
    notes: tuple[str, ...]

    @property
    def exit_code(self) -> int:
        return 1 if self.differences else 0


def require_free(file: Path) -> None:
    if file.parent.is_dir():
        undo_interrupted(file.parent)
    for taken in (file, file.with_suffix(".lock")):
        if os.path.lexists(taken):
            raise InputError("it exists already", "Name another file with --output.", Place(taken))


def import_target(
    target: ImportTarget, file: Path, reader: BaseReader, progress: Progress
) -> ImportResult:
    """Packages come first, so that a patch holds only what was changed after they went in."""
    base_files = reader.files(target.base_image)
    system = changed_system_packages(base_files, target.files, target.paths)
    config, unheld_settings = config_section(target.base_image.config, target.config)
    with _folder_of(file), all_or_nothing(file.parent) as changes:
        packages = _packages(target, system, file, reader, progress)
        recipe = _write_recipe(changes, target, file, system, packages, config)
        unpatched = make_plan(recipe, recipe.bases[0], reader, progress)
        prepared = unpatched.platforms[0].prepared
        paths = {*target.paths, *(prepared.package_files.changes if prepared.package_files else ())}
        excuse = _excuse(system, packages)
        changed = compare_files(prepared.files, target.files, paths, excuse)
        _refuse_too_many(changed, target)
        warn_of_secrets(changed, progress)
        conversion = Conversion(live_files(unpatched), changed)
        for package, group in conversion.by_package().items():
            if edits := conversion.edits(group):
                folder = _free_patch_folder(recipe, f"{recipe.name}-{package or 'files'}")
                summary = f"Changes to {package or 'other files'}, imported from {target.source}"
                edits.write(changes, recipe, folder, {"summary": summary})
                recipe = load_recipe(file)

        progress.step("Building the recipe, to compare its files")
        plan = make_plan(recipe, recipe.bases[0], reader, SILENT)
        require_fine(plan, plan.result.patches)
        built = reader.files(assemble(plan).images.images[0])
        paths.update(changed.paths, plan.platforms[0].files.changes)
        remaining = compare_files(built, target.files, paths, excuse)
        changes.write(recipe.lock_file, plan.updated_lock().to_bytes())
        notes = (*target.notes, *_notes(plan, packages))

    reasons = {each.name: each.reason for each in conversion.refused}
    return ImportResult(
        str(file),
        target.source,
        str(plan.base.reference),
        tuple(
            ImportedPatch(patch.name, shown(patch.path), result.files)
            for patch, result in zip(plan.patches, plan.result.patches, strict=True)
        ),
        (system.step,) if system.step else (),
        tuple(recipe.keys.uninstall),
        tuple(recipe.keys.install),
        tuple(config),
        tuple(target.profiles),
        left_out=tuple(sorted(changed.left_out)),
        not_expressed=(*target.not_expressed, *unheld_settings, *remaining.attributes),
        differences=tuple(
            Omission(path, reasons.get(path, "no edit was found that makes it"))
            for path in remaining.paths
        ),
        notes=notes,
    )


@contextmanager
def _folder_of(file: Path) -> Iterator[None]:
    """The transaction's journal needs the folder, which a failed import must not leave."""
    made = [folder for folder in file.parents if not folder.exists()]
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield
    finally:
        with suppress(OSError):
            for folder in made:
                folder.rmdir()


def _packages(
    target: ImportTarget, system: SystemPackages, file: Path, reader: BaseReader, progress: Progress
) -> PackageEntries:
    base_files, platform = reader.files(target.base_image), target.base_image.platform
    python = PythonEnvironment(base_files, target.config, None)
    changed = [
        each
        for each in changed_distributions(base_files, target.files, target.paths, python)
        if not any(system.owns(side.info) for side in (each.old, each.new) if side)
    ]
    if not changed or python.interpreter is None:
        return PackageEntries()
    wheels_for = wheel_target(base_files, python.interpreter, platform)
    lock = file.with_suffix(".lock")
    fetcher = WheelFetcher(wheels_for, str(platform), lock, (), False, reader.cache, progress)
    return package_entries(changed, target.files, fetcher)


def _write_recipe(
    changes: Transaction,
    target: ImportTarget,
    file: Path,
    system: SystemPackages,
    packages: PackageEntries,
    config: dict[str, object],
) -> Recipe:
    """The recipe without its patches, and a lock that holds what was resolved so far."""
    top, name = project_folder(file), plain_name(file.stem)
    install = list(packages.install)
    for filename, distribution in packages.repacked.items():
        entries = (f"{top}wheels/{folder}/{filename}" for folder in numbered(name))
        entry = next(each for each in entries if not (file.parent / each).exists())
        changes.write(file.parent / entry, repacked_wheel(distribution, target.files))
        install.append(entry)
    is_multi_platform = len(target.base.images.images) > 1
    keys = {
        "base": base_entry(target.named, file),
        "platforms": [str(target.base_image.platform)] if is_multi_platform else None,
        "image": f"oci:{top}images/{name}",
        "run": [system.step] if system.step else None,
        "uninstall": packages.uninstall,
        "install": install,
        "config": config,
        "profiles": dict(target.profiles),
    }
    changes.write(file, recipe_bytes(target.source, keys))
    recipe = load_recipe(file)
    digest, wheels = target.base.images.digest, tuple(packages.downloaded)
    locked = LockedBase(base=str(recipe.bases[0]), digest=digest, wheels=wheels)
    changes.write(recipe.lock_file, Lock(bases=(locked,)).to_bytes())
    return recipe


def _excuse(system: SystemPackages, packages: PackageEntries) -> Excuse:
    def excuse(path: str) -> Omission | None:
        if path in packages.launchers:
            return Omission(path, "a console script, which `install` writes")
        return noise(path) or (Omission(path, _BY_RUN_STEP) if system.owns(path) else None)

    return excuse


def _refuse_too_many(changed: FileChanges, target: ImportTarget) -> None:
    if len(changed.written) > MOST_FILES:
        raise InputError(
            f"{len(changed.written):,} files differ from {target.named}; "
            f"the limit is {MOST_FILES:,}",
            "Name the base that the image was built on, or use the image itself as a base.",
        )


def _free_patch_folder(recipe: Recipe, stem: str) -> Path:
    names = numbered(plain_name(stem))
    while True:
        with suppress(InputError):
            return new_patch_folder(recipe, next(names))


def _notes(plan: Plan, packages: PackageEntries) -> Iterator[str]:
    for distribution in packages.repacked.values():
        yield (
            f"{distribution.name} {distribution.version} could not be had from an index, so a "
            "wheel was made of its files in the image"
        )
    judged = plan.judged
    findings = [*judged.findings, *(each for patch in judged.patches for each in patch.findings)]
    for finding in findings:
        yield f"`topstitch build` will stop at {finding}" if finding.is_error else str(finding)
