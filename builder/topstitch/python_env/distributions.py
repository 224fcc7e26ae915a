"""The distributions that are installed in an image."""

import posixpath
from collections.abc import Iterable
from dataclasses import dataclass
from email.parser import HeaderParser

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from topstitch.files.view import FileView, read_file, real_path
from topstitch.python_env.records import record_rows


@dataclass(frozen=True)
class Distribution:
    """An installed distribution, as its metadata describes it."""

    name: str  # Normalised.
    version: str
    info: str  # The path of its dist-info, egg-info or egg-link.
    requires: tuple[str, ...] = ()

    @property
    def site(self) -> str:
        """The site folder in which the distribution is installed."""
        return posixpath.dirname(self.info)

    def satisfies(self, requirement: Requirement) -> bool:
        """Whether the installed version is in a requirement's range. Pre-releases count."""
        try:
            return requirement.specifier.contains(Version(self.version), prereleases=True)
        except InvalidVersion:
            return not requirement.specifier

    def recorded(self, files: FileView) -> dict[str, str] | None:
        """The paths of its files with their hashes; None if its installer kept no list."""
        if (record := read_file(files, f"{self.info}/RECORD")) is not None:
            return {path: fields[1] for path, fields, _ in record_rows(record, self.site)}
        if (listed := read_file(files, f"{self.info}/installed-files.txt")) is not None:
            lines = listed.decode(errors="surrogateescape").splitlines()
            return {posixpath.normpath(posixpath.join(self.info, line)): "" for line in lines}
        return None


def read_distributions(files: FileView, sites: Iterable[str], only: str = "") -> list[Distribution]:
    """The distributions, in the order in which Python finds them. Names may repeat."""
    return [
        distribution
        for site in dict.fromkeys(real_path(files, site) for site in sites)
        for name in files.names(site)
        if name.endswith((".dist-info", ".egg-info", ".egg-link"))
        and canonicalize_name(name).startswith(only)
        and (distribution := _read(files, f"{site}/{name}"))
    ]


def live_by_name(distributions: Iterable[Distribution]) -> dict[str, Distribution]:
    """The first distribution of each name, which is the one that Python finds."""
    live: dict[str, Distribution] = {}
    for distribution in distributions:
        live.setdefault(distribution.name, distribution)
    return live


def _read(files: FileView, info: str) -> Distribution | None:
    """Read a distribution from its dist-info, egg-info or egg-link, or return None."""
    if info.endswith(".egg-link"):
        name = posixpath.basename(info).removesuffix(".egg-link")
        return Distribution(canonicalize_name(name), "(in development)", info)
    places = (f"{info}/METADATA", f"{info}/PKG-INFO", info)
    text = next(filter(None, (read_file(files, place) for place in places)), b"")
    headers = HeaderParser().parsestr(text.partition(b"\n\n")[0].decode(errors="replace"))
    if not headers["Name"]:
        return None
    requires = tuple(headers.get_all("Requires-Dist", ()))
    return Distribution(
        canonicalize_name(headers["Name"]), headers["Version"] or "", info, requires
    )
