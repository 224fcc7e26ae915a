"""The files, distributions and settings of an image, and where two images differ in them."""

import posixpath
from collections.abc import Collection, Iterator
from functools import cached_property

from topstitch.bases.reader import BaseReader
from topstitch.files.view import Kind
from topstitch.importing.changes.system_packages import debian_versions
from topstitch.oci.image import Image, shared_layers
from topstitch.plan.patching import PreparedImage
from topstitch.python_env.distributions import Distribution
from topstitch.python_env.installed import installed_distributions
from topstitch.python_env.locate import PythonEnvironment
from topstitch.results.build import PackageChange


class ImageContents:
    """The files and distributions of one platform's image, read through the cache and the index."""

    def __init__(self, name: str, image: Image, reader: BaseReader, python: str | None = None):
        self.name, self.image, self.files = name, image, reader.files(image)
        self.python = PythonEnvironment(self.files, image.config, python)
        self._reader = reader

    @property
    def prepared(self) -> PreparedImage:
        """This image in the form that the static checks take."""
        return PreparedImage(self.image, self.files, self.python, self.files)

    @cached_property
    def distributions(self) -> dict[str, Distribution]:
        self._reader.list_all(self.image)
        return installed_distributions(self.files, self.python)

    @cached_property
    def recorded(self) -> dict[str, tuple[Distribution, str]]:
        """Map each path in a RECORD to its distribution and its recorded hash."""
        return {
            path: (distribution, hashed)
            for distribution in self.distributions.values()
            for path, hashed in (distribution.recorded(self.files) or {}).items()
        }

    def version(self, name: str) -> str | None:
        """Return a distribution's installed version, or None if it is absent."""
        return found.version if (found := self.distributions.get(name)) else None

    def trusted_hash(self, path: str) -> str:
        """A file's recorded hash. It is empty if a later layer may have replaced the file."""
        distribution, hashed = self.recorded.get(path, (None, ""))
        record = distribution and self.files.lookup(f"{distribution.info}/RECORD")
        file = self.files.lookup(path)
        return hashed if record and file and record[0] is file[0] else ""

    def touches(self, path: str, lowest: int) -> bool:
        """Whether a layer from the position `lowest` up writes or hides the path."""
        listings = (self._reader.layer(layer).listing for layer in self.image.layers[lowest:])
        return any(each.row(path) or each.hides(path) for each in listings)


def version_changes(old: ImageContents, new: ImageContents) -> list[PackageChange]:
    """List the Python distributions that were added, removed or changed in version."""
    names = sorted({*old.distributions, *new.distributions})
    changes = (PackageChange(name, old.version(name), new.version(name)) for name in names)
    return [each for each in changes if each.old != each.new]


def system_changes(old: ImageContents, new: ImageContents) -> list[PackageChange]:
    """List the Debian packages that were added, removed or changed in version."""
    before, after = debian_versions(old.files), debian_versions(new.files)
    names = sorted({name for name, _ in before.items() ^ after.items()})
    return [PackageChange(name, before.get(name), after.get(name)) for name in names]


class TreeComparison:
    """Finds the files that differ between two images, and reads as few as it can.

    With `by_time`, a file that the listings do not hold is compared by its size and time alone.
    """

    def __init__(self, old: ImageContents, new: ImageContents, *, by_time: bool = False):
        self._old, self._new, self._by_time = old, new, by_time
        self._shared = shared_layers(old.image, new.image)

    def below(
        self, old_path: str, new_path: str, left_out: Collection[str] = ()
    ) -> Iterator[tuple[str, str]]:
        """Yield each file or link below a path that differs, as its old and its new path."""
        if new_path in left_out or posixpath.basename(new_path) == "__pycache__":
            return
        if old_path == new_path != "/" and not any(
            each.touches(new_path, self._shared) for each in (self._old, self._new)
        ):
            return
        entries = self._old.files.entry(old_path), self._new.files.entry(new_path)
        kinds = {entry.kind for entry in entries if entry}
        if kinds & {Kind.FILE, Kind.SYMLINK} and not self._is_same(old_path, new_path):
            yield old_path, new_path
        if Kind.FOLDER in kinds:
            for name in sorted(
                {*self._old.files.names(old_path), *self._new.files.names(new_path)}
            ):
                inner = posixpath.join(old_path, name), posixpath.join(new_path, name)
                yield from self.below(*inner, left_out)

    def _is_same(self, old_path: str, new_path: str) -> bool:
        """Whether a file is the same in both images. Its content is read only as a last resort."""
        was, now = self._old.files.lookup(old_path), self._new.files.lookup(new_path)
        if was is None or now is None:
            return False
        (old_layer, old), (new_layer, new) = was, now
        if len({(row.kind, row.link, row.size, row.mode) for row in (old, new)}) > 1:
            return False
        is_shared = (old_layer.layer.diff_id, old.member) == (new_layer.layer.diff_id, new.member)
        if is_shared or not new.size:
            return True
        if old.block is None or new.block is None:
            hashes = self._old.trusted_hash(old_path), self._new.trusted_hash(new_path)
            if all(hashes):
                return hashes[0] == hashes[1]
            if self._by_time:
                return old.mtime == new.mtime
        return old_layer.read(old) == new_layer.read(new)
