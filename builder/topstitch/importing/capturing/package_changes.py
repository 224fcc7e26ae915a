"""Find the packages that were installed or removed in a container.

They belong in the recipe's own keys, and not in a patch.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from topstitch.files.view import FileView, Kind, ancestors
from topstitch.importing.changes.comparison import LARGEST_FILE
from topstitch.importing.changes.distributions import DistributionChange, changed_distributions
from topstitch.importing.changes.omissions import Omission
from topstitch.importing.changes.system_packages import SystemPackages, changed_system_packages
from topstitch.python_env.locate import PythonEnvironment
from topstitch.python_env.records import record_hash

_EDITED = "edited after its package was installed; install that, then use `topstitch edit`"


@dataclass(frozen=True)
class PackageChanges:
    """The Debian and Python packages that changed in a container, by the paths they own."""

    system: SystemPackages
    python: dict[str, Omission]  # By path.

    def advice_for(self, path: str) -> Omission | None:
        """What to add to the recipe instead of capturing this path, if a package owns it."""
        if self.system.owns(path):
            return Omission("Debian packages", f"add `run: {self.system.step}` to the recipe")
        return self.python.get(path)


def package_changes(
    before: FileView, after: FileView, paths: Collection[str], python: PythonEnvironment
) -> PackageChanges:
    """Find the Python and Debian packages that changed, with the paths that they own."""
    changes = changed_distributions(before, after, paths, python)
    owned = dict(pair for change in changes for pair in _owned(change, before, after))
    return PackageChanges(changed_system_packages(before, after, paths), owned)


def _owned(
    change: DistributionChange, before: FileView, after: FileView
) -> Iterator[tuple[str, Omission]]:
    """Yield each path of a changed distribution, with the advice to give for it."""
    old, new = change.old, change.new
    entry = f"install: {change.name}=={new.version}" if new else f"uninstall: {change.name}"
    advice = Omission(f"the package {change.name}", f"add `{entry}` to the recipe")
    for path in (old and old.recorded(before)) or ():
        yield path, advice
        yield from ((folder, advice) for folder in ancestors(path) if not after.entry(folder))
    for path, recorded in ((new and new.recorded(after)) or {}).items():
        file = after.entry(path)
        is_read = file and file.kind is Kind.FILE and file.size <= LARGEST_FILE
        is_hashed = is_read and recorded.startswith("sha256=")
        is_edited = is_hashed and record_hash([after.read(path)]) != recorded
        yield path, Omission(path, _EDITED) if is_edited else advice
