"""What differs between two images, for `diff --from --to`."""

import posixpath
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from topstitch.bisecting.contents import (
    ImageContents,
    TreeComparison,
    system_changes,
    version_changes,
)
from topstitch.bisecting.differences import (
    FileDifference,
    ValueDifference,
    config_differences,
    file_difference,
)
from topstitch.bisecting.packages import PackageDifferences
from topstitch.errors import InputError
from topstitch.files.view import real_path
from topstitch.results.build import PackageChange


@dataclass(frozen=True)
class VendorChanges:
    """The result of `diff --from --to`: the packages, files and config that differ."""

    old: str
    new: str
    platform: str
    packages: tuple[PackageChange, ...]  # One with the same version twice is another build.
    system_packages: tuple[PackageChange, ...]
    files: tuple[FileDifference, ...]  # Of the paths that were named.
    config: tuple[ValueDifference, ...]


def vendor_changes(old: ImageContents, new: ImageContents, names: Sequence[str]) -> VendorChanges:
    """Compare two images' packages and config, and the files that `names` stand for.

    A name is an absolute path, a path that starts with a package, or a distribution.
    """
    pairs = {pair for name in names for pair in _differing(old, new, name)}
    packages = [*version_changes(old, new), *_rebuilt(old, new), *_python(old, new)]
    return VendorChanges(
        old.name,
        new.name,
        str(new.image.platform),
        tuple(sorted(packages, key=lambda each: each.name)),
        tuple(system_changes(old, new)),
        tuple(file_difference(old.files, new.files, now, was) for was, now in sorted(pairs)),
        tuple(config_differences(old.image.config, new.image.config)),
    )


def _python(old: ImageContents, new: ImageContents) -> list[PackageChange]:
    """Return the change of Python's own version, as a list that is empty if it is the same."""
    was, now = (it.version if (it := each.python.interpreter) else None for each in (old, new))
    return [PackageChange("python", was, now)] if was != now else []


def _rebuilt(old: ImageContents, new: ImageContents) -> Iterator[PackageChange]:
    """The distributions that kept their version, but whose RECORD lists other files."""
    for name, now in new.distributions.items():
        if (was := old.distributions.get(name)) and was.version == now.version:
            before, after = (
                {
                    (path.removeprefix(each.site), hashed)
                    for path, hashed in (each.recorded(image.files) or {}).items()
                    if hashed and path.startswith(each.site) and not path.startswith(each.info)
                }
                for image, each in ((old, was), (new, now))
            )
            if before != after:
                yield PackageChange(name, was.version, now.version)


def _differing(old: ImageContents, new: ImageContents, name: str) -> list[tuple[str, str]]:
    """List the differing files of a path or distribution, as pairs of old and new path."""
    was, now = _path_of(old, name), _path_of(new, name)
    if (was and old.files.entry(was)) or (now and new.files.entry(now)):
        return list(TreeComparison(old, new).below(was or now, now or was))
    distribution = canonicalize_name(name)
    if distribution in old.distributions or distribution in new.distributions:
        return PackageDifferences(old, new).paths.get(distribution, [])
    raise InputError(
        f"neither image has {name}",
        "Name an absolute path, a path that starts with a package, such as vllm/envs.py, or a "
        "distribution.",
    )


def _path_of(image: ImageContents, name: str) -> str:
    """The real path that a name stands for; empty if the image lacks its package."""
    name = posixpath.normpath(name)
    path = name if name.startswith("/") else image.python.locate(name)
    return real_path(image.files, path) if path else ""
