"""Which Python distributions were installed, replaced or removed."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from topstitch.files.view import FileView
from topstitch.python_env.distributions import Distribution, live_by_name, read_distributions
from topstitch.python_env.import_path import site_folders
from topstitch.python_env.locate import PythonEnvironment

_INFO = re.compile(r".*-packages/[^/]+\.dist-info(?=/|$)")


@dataclass(frozen=True)
class DistributionChange:
    """A Python distribution before and after a change. Either may be absent."""

    name: str
    old: Distribution | None
    new: Distribution | None


def changed_distributions(
    before: FileView, after: FileView, paths: Iterable[str], python: PythonEnvironment
) -> list[DistributionChange]:
    """List the distributions that were installed, replaced or removed in the server's Python.

    One without a RECORD is left out, and counts as plain files.
    """
    infos = {found[0] for path in paths if (found := _INFO.match(path))}
    metadata = [f"{info}/METADATA" for info in infos]
    # Listing a site folder reads every layer, so do it only if a distribution came or went.
    if all(bool(before.entry(path)) == bool(after.entry(path)) for path in metadata):
        return []
    if python.interpreter is None:
        return []
    old, new = (
        live_by_name(
            read_distributions(files, site_folders(files, python.launch, python.interpreter))
        )
        for files in (before, after)
    )
    changes = []
    for name in sorted({*old, *new}):
        was, now = old.get(name), new.get(name)
        files, newest = (after, now) if now else (before, was)
        is_same = was and now and was.version == now.version
        if newest and not is_same and files.entry(f"{newest.info}/RECORD"):
            changes.append(DistributionChange(name, was, now))
    return changes
