"""`topstitch diff`."""

import difflib
from collections.abc import Iterator
from dataclasses import dataclass

from topstitch.arguments import StrPath
from topstitch.bases.reader import BaseReader
from topstitch.errors import os_errors_as_outside
from topstitch.files.changes import Overlay, Removal
from topstitch.files.view import LARGEST_READ, Entry, FileView, Kind, walk
from topstitch.oci import labels
from topstitch.oci.config import Config
from topstitch.plan.assembly import assemble
from topstitch.plan.plan import make_plan
from topstitch.progress import SILENT, Progress
from topstitch.recipe.recipe import load_recipe
from topstitch.results.build import PackageChange
from topstitch.results.findings import Finding
from topstitch.store.cache import Cache

_OWN_LABELS = (labels.BASE_NAME, labels.BASE_DIGEST, labels.FORMAT, labels.PATCHES)


@dataclass(frozen=True)
class FileDifference:
    path: str
    change: str  # added, changed or removed
    diff: str  # Unified; empty for bytecode and for a removed folder's files.


@dataclass(frozen=True)
class ValueDifference:
    name: str
    old: object  # None where there was, or is, none.
    new: object


@dataclass(frozen=True)
class ImageDifference:
    base: str
    platform: str
    run: tuple[str, ...]
    packages: tuple[PackageChange, ...]
    files: tuple[FileDifference, ...]
    config: tuple[ValueDifference, ...]
    findings: tuple[Finding, ...] = ()  # As `check` gives them for this base.


@os_errors_as_outside()
def diff(recipe: StrPath, *, progress: Progress = SILENT) -> list[ImageDifference]:
    """What the recipe changes, for each base and platform. Needs no Docker and writes nothing."""
    loaded, reader = load_recipe(recipe), BaseReader(Cache.default(), progress)
    differences = []
    for named in loaded.bases:
        plan = make_plan(loaded, named, reader, progress).applying()
        for each in plan.left_out:
            progress.step(f"Leaving out {each}")
        built = assemble(plan).images.images
        images = zip(plan.base.images.images, plan.platforms, plan.finished, built, strict=True)
        for base, patched, finished, image in images:
            differences.append(
                ImageDifference(
                    str(plan.base.reference),
                    str(base.platform),
                    loaded.keys.run,
                    finished.packages,
                    tuple(_file_differences(patched.files)),
                    tuple(_config_differences(base.config, image.config)),
                    plan.judged.all_findings,
                )
            )
    return differences


def _file_differences(changed: Overlay) -> Iterator[FileDifference]:
    for path, change in sorted(changed.changes.items()):
        if isinstance(change, Removal) and change.precaution:
            continue
        old, new = changed.base.entry(path), changed.entry(path)
        if old and old.kind is Kind.FOLDER:
            gone = (
                below for below, entry in walk(changed.base, path) if entry.kind is not Kind.FOLDER
            )
            yield from (
                FileDifference(each, "removed", "") for each in gone if not changed.entry(each)
            )
        elif (old or new) and not (new and new.kind is Kind.FOLDER):
            word = "changed" if old and new else "added" if new else "removed"
            yield FileDifference(
                path, word, "" if path.endswith(".pyc") else _unified(changed, path, old, new)
            )


def _unified(changed: Overlay, path: str, old: Entry | None, new: Entry | None) -> str:
    header = (
        f"old mode {old.mode:o}\nnew mode {new.mode:o}\n"
        if old and new and old.mode != new.mode
        else ""
    )
    before, after = _lines(changed.base, path, old), _lines(changed, path, new)
    if before is None or after is None:
        return f"{header}Binary file {path} differs\n"
    names = (f"a{path}" if old else "/dev/null", f"b{path}" if new else "/dev/null")
    lines = difflib.unified_diff(before, after, *names)
    unended = "\n\\ No newline at end of file\n"
    return header + "".join(line if line.endswith("\n") else line + unended for line in lines)


def _lines(files: FileView, path: str, entry: Entry | None) -> list[str] | None:
    """None for what cannot be shown as text."""
    if entry is None or entry.kind is not Kind.FILE:
        return [f"link to {entry.link}\n"] if entry else []
    if entry.size > LARGEST_READ or b"\0" in (data := files.read(path)):
        return None
    return [line.decode(errors="replace") for line in data.splitlines(keepends=True)]


def _config_differences(old: Config, new: Config) -> Iterator[ValueDifference]:
    before, after = _settings(old), _settings(new)
    for name in dict.fromkeys([*after, *before]):
        if before.get(name) != after.get(name):
            yield ValueDifference(name, before.get(name), after.get(name))


def _settings(config: Config) -> dict[str, object]:
    keys = {"entrypoint": "Entrypoint", "cmd": "Cmd", "user": "User", "workdir": "WorkingDir"}
    return {
        **{f"env.{name}": value for name, value in config.env.items()},
        **{
            f"labels.{name}": text
            for name, text in config.labels.items()
            if name not in _OWN_LABELS
        },
        **{name: config.runtime.get(key) for name, key in keys.items()},
    }
