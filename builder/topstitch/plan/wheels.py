"""Fetch the wheel for an entry of `install`: the locked one, if the lock has it."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from topstitch.errors import InputError, Place
from topstitch.files.guard import file_sha256
from topstitch.progress import Progress
from topstitch.python_env.download import download_wheel
from topstitch.python_env.install_entry import InstallEntry
from topstitch.python_env.wheel_target import WheelTarget
from topstitch.recipe.lock import LockedWheel
from topstitch.store.cache import Cache


@dataclass(frozen=True)
class WheelFetcher:
    """Gets the wheels for one platform, from local files, the cache or a package index."""

    target: WheelTarget
    platform: str
    lock_file: Path
    locked: Sequence[LockedWheel]
    must_be_locked: bool
    cache: Cache
    progress: Progress

    def fetch(self, wanted: InstallEntry) -> tuple[LockedWheel, Path]:
        """The lock entry and the file of a wheel. One that is not locked yet is resolved first."""
        locked = self._locked(wanted)
        if wanted.file:
            wheel = self._described(wanted, wanted.file)
            if locked is None or locked.sha256 != wheel.sha256:
                self._require_unlocked(wanted)
            return wheel, wanted.file
        if locked is None:
            self._require_unlocked(wanted)
            self.progress.step(f"Resolving {wanted.label} for {self.target}")
            with TemporaryDirectory(prefix="topstitch-") as folder:
                file = self._download(wanted, None, Path(folder))
                wheel = self._described(wanted, file)
                return wheel, self.cache.file(
                    "wheels", f"{wheel.sha256}.whl", lambda to: shutil.move(file, to)
                )
        return locked, self._cached(wanted, locked)

    def _cached(self, wanted: InstallEntry, locked: LockedWheel) -> Path:
        """The file of a locked wheel in the cache, downloaded first if need be."""

        def download(to: Path) -> None:
            """Download the locked wheel into the cache's file."""
            self.progress.step(f"Downloading {locked.filename}")
            with TemporaryDirectory(prefix="topstitch-") as folder:
                shutil.move(self._download(wanted, locked, Path(folder)), to)

        return self.cache.file("wheels", f"{locked.sha256}.whl", download)

    def _download(self, wanted: InstallEntry, locked: LockedWheel | None, into: Path) -> Path:
        """Download a wheel into a folder, at the locked version and hash if there is a lock."""
        # Drop the marker, which pip would evaluate for this machine instead of the image.
        requirement = wanted.requirement.url or f"{wanted.name}{wanted.requirement.specifier}"
        if locked and not wanted.requirement.url:
            requirement = f"{wanted.name}=={parse_wheel_filename(locked.filename)[1]}"
        sha256 = locked.sha256 if locked else None
        return download_wheel(requirement, sha256, self.target, self.lock_file.parent, into)

    def _locked(self, wanted: InstallEntry) -> LockedWheel | None:
        """The lock's wheel for an `install` entry, if it has one that fits the image."""
        for wheel in self.locked:
            if (wheel.platform, wheel.requirement) != (self.platform, wanted.label):
                continue
            try:
                if re.fullmatch("[0-9a-f]{64}", wheel.sha256):
                    return wheel if self.target.accepts(wheel.filename) else None
            except InvalidWheelFilename:
                pass
            raise InputError(
                f"the lock's entry for {wanted.label} is damaged",
                "Restore it from Git, or delete it to resolve the wheel afresh.",
                Place(self.lock_file),
            )
        return None

    def _require_unlocked(self, wanted: InstallEntry) -> None:
        """Raise under --locked, where a wheel that the lock lacks may not be used."""
        if self.must_be_locked:
            raise InputError(
                f"the lock does not hold this wheel of {wanted.label} for {self.platform}",
                "Run `topstitch build` without --locked, and commit the lock.",
                Place(self.lock_file),
            )

    def _described(self, wanted: InstallEntry, file: Path) -> LockedWheel:
        """The lock entry for a wheel file."""
        return LockedWheel(
            platform=self.platform,
            requirement=wanted.label,
            filename=file.name,
            sha256=file_sha256(file),
        )
