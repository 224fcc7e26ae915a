"""Write the recipe's `install` and `uninstall`, which give a base an image's distributions."""

import io
import json
import posixpath
import re
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from topstitch.errors import TopstitchError
from topstitch.files.view import FileView, Kind, read_file
from topstitch.importing.changes.comparison import INSTALLERS_RECORD
from topstitch.importing.changes.distributions import DistributionChange
from topstitch.importing.changes.noise import CREDENTIALS, NoiseFilter
from topstitch.importing.changes.secret_filter import SecretFilter
from topstitch.importing.changes.secret_values import find_secrets, without_secrets
from topstitch.plan.wheels import WheelFetcher
from topstitch.python_env.distributions import Distribution
from topstitch.python_env.install_entry import parse_wanted
from topstitch.python_env.records import record_hash, record_line
from topstitch.recipe.lock import LockedWheel
from topstitch.secrets import masked


@dataclass
class PackageEntries:
    """The `install` and `uninstall` entries of an imported recipe, and how they came about."""

    changes: Sequence[DistributionChange] = ()
    uninstall: list[str] = field(default_factory=list)
    install: list[str] = field(default_factory=list)
    downloaded: list[LockedWheel] = field(default_factory=list)
    # Distributions that no index offers, by the name of the wheel to make of their files.
    repacked: dict[str, Distribution] = field(default_factory=dict)
    # The paths of console scripts, whose text differs from installer to installer.
    launchers: set[str] = field(default_factory=set)


def package_entries(
    changes: Sequence[DistributionChange], files: FileView, fetcher: WheelFetcher
) -> PackageEntries:
    """Turn changed distributions into `install` and `uninstall` entries.

    `files` are the image's. A distribution that no index offers is marked for repacking.
    """
    entries = PackageEntries(changes)
    for change in changes:
        old, new = change.old, change.new
        # As with pip, 2.9.0+xpu would count as the 2.9.0 that is asked for.
        if old and (new is None or _stands_for(old, new) or _replaces_build(old, new)):
            entries.uninstall.append(change.name)
        if new is None:
            continue
        entries.launchers |= _launchers(new, files)
        requirement = _requirement(new, files)
        if requirement and (wheel := _offered(requirement, new, files, fetcher)):
            entries.install.append(requirement)
            entries.downloaded.append(wheel)
        else:
            entries.repacked[_wheel_name(new, files)] = new
    return entries


def repacked_wheel(distribution: Distribution, files: FileView, secrets: SecretFilter) -> bytes:
    """Build a wheel from an installed distribution's files in the site folder.

    Files elsewhere, and files with secrets, are left for the patches to deal with.
    """
    site, archive, rows = f"{distribution.site}/", io.BytesIO(), []
    info = distribution.info.removeprefix(site)
    with zipfile.ZipFile(archive, "w") as wheel:

        def add(name: str, data: bytes, mode: int = 0o644) -> None:
            """Write one file into the wheel, and note its line for RECORD."""
            member = zipfile.ZipInfo(name)
            member.external_attr = (0o100000 | mode) << 16
            wheel.writestr(member, data, zipfile.ZIP_DEFLATED)
            rows.append(record_line([name, record_hash([data]), len(data)]))

        for path in sorted(distribution.recorded(files) or ()):
            is_derived = INSTALLERS_RECORD.fullmatch(path) or "/__pycache__/" in path
            entry = files.entry(path) if path.startswith(site) and not is_derived else None
            if entry and entry.kind is Kind.FILE:
                data, found = files.read(path), NoiseFilter(secrets.include).of_new(path)
                if path == f"{distribution.info}/METADATA" and not secrets.lets_in(path):
                    # A wheel cannot do without it, and a requirement's URL may have a login.
                    text = data.decode(errors="surrogateescape")
                    data = without_secrets(text, is_code=True).encode(errors="surrogateescape")
                if not (secrets.in_file(path, data) or (found and found.reason == CREDENTIALS)):
                    add(path.removeprefix(site), data, entry.mode)
        if f"{info}/WHEEL" not in wheel.namelist():
            add(f"{info}/WHEEL", b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        add(f"{info}/RECORD", b"".join([*rows, record_line([f"{info}/RECORD", "", ""])]))
    return archive.getvalue()


def _stands_for(old: Distribution, new: Distribution) -> bool:
    """Whether the old version would satisfy a requirement for exactly the new one."""
    with suppress(InvalidRequirement):
        return old.satisfies(Requirement(f"{new.name}=={new.version}"))
    return False


def _replaces_build(old: Distribution, new: Distribution) -> bool:
    """Whether a plain release replaced a vendor's build, such as 2.9.0+xpu.

    A recipe must then uninstall the vendor's build, to show that this is meant.
    """
    return "+" in old.version and "+" not in new.version


def _requirement(distribution: Distribution, files: FileView) -> str | None:
    """The requirement or wheel URL to install a distribution from.

    None if it came from a folder, a repository or a URL with a secret.
    """
    origin = read_file(files, f"{distribution.info}/direct_url.json")
    if origin is None:
        return f"{distribution.name}=={distribution.version}"
    with suppress(ValueError, KeyError, TypeError):
        url = json.loads(origin)["url"]
        if (
            re.fullmatch(r"https?://\S+\.whl", url)
            and masked(url, ()) == url
            and not find_secrets(url)
        ):
            return str(url)
    return None


def _offered(
    requirement: str, distribution: Distribution, files: FileView, fetcher: WheelFetcher
) -> LockedWheel | None:
    """Download a requirement's wheel. None if that fails or its METADATA is not the image's."""
    try:
        locked, file = fetcher.fetch(parse_wanted(requirement, Path()))
        with zipfile.ZipFile(file) as wheel:
            names = (n for n in wheel.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", n))
            offered = [wheel.read(name) for name in names]
    except (TopstitchError, ValueError, zipfile.BadZipFile) as error:
        fetcher.progress.step(f"No wheel of {requirement}: {str(error).splitlines()[0]}")
        return None
    return locked if read_file(files, f"{distribution.info}/METADATA") in offered else None


def _wheel_name(distribution: Distribution, files: FileView) -> str:
    """Work out the file name of an installed distribution's wheel, from its WHEEL tags."""
    text = (read_file(files, f"{distribution.info}/WHEEL") or b"").decode(errors="replace")
    tags = re.findall(r"(?m)^Tag: *(\w+)-(\w+)-([\w.]+)", text) or [("py3", "none", "any")]
    tag = "-".join(".".join(dict.fromkeys(parts)) for parts in zip(*tags, strict=True))
    stem = posixpath.basename(distribution.info).removesuffix(".dist-info")
    return f"{stem}-{tag}.whl"


def _launchers(distribution: Distribution, files: FileView) -> set[str]:
    """The paths of a distribution's console scripts that were not edited after installation."""
    points = read_file(files, f"{distribution.info}/entry_points.txt") or b""
    names = set(re.findall(r"(?m)^\s*([^\s=\[]+)\s*=", points.decode(errors="replace")))
    return {
        path
        for path, recorded in (distribution.recorded(files) or {}).items()
        if posixpath.basename(path) in names
        and not path.startswith(f"{distribution.site}/")
        and record_hash([read_file(files, path) or b""]) == recorded
    }
