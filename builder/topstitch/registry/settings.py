"""The user's registry settings: which are insecure, and which have mirrors."""

import ipaddress
import math
import os
import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from topstitch.errors import InputError, Place
from topstitch.oci.reference import Reference

INSECURE = "TOPSTITCH_INSECURE_REGISTRIES"
MIRRORS = "TOPSTITCH_REGISTRY_MIRRORS"
TIMEOUT = "TOPSTITCH_REGISTRY_TIMEOUT"
_DEFAULT_TIMEOUT = 60


@dataclass(frozen=True)
class _Mirror:
    """A place from which the repositories under a prefix can be read."""

    prefix: str  # A host, or a host and the start of a repository's name.
    location: str
    serves_tags: bool = True


@dataclass(frozen=True)
class RegistrySettings:
    """The user's insecure hosts and mirrors."""

    insecure: frozenset[str]
    mirrors: tuple[_Mirror, ...]

    def mirrors_of(self, reference: Reference) -> list[Reference]:
        """The same image's names in the mirrors, in the order to try them."""
        matching = [each for each in self.mirrors if is_within(reference.name, each.prefix)]
        names = (
            each.location + reference.name.removeprefix(each.prefix)
            for each in sorted(matching, key=lambda each: -len(each.prefix))
            if each.serves_tags or reference.digest
        )
        return [Reference.parse(name) for name in dict.fromkeys(names)]


def read_settings() -> RegistrySettings:
    """Read the mirrors and the insecure hosts, from the environment and Podman's files."""
    insecure = {without_scheme(host) for host in _words(INSECURE)}
    mirrors = [_mirror_from_environment(word) for word in _words(MIRRORS)]
    for file in _podman_files():
        try:
            for table in tomllib.loads(file.read_text("utf-8-sig")).get("registry", []):
                prefix = table.get("prefix") or table["location"]
                insecure.update(_insecure_hosts(table, prefix))
                mirrors += _mirrors_in(table, prefix)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            cause = f"a table has no {error}" if isinstance(error, KeyError) else error
            raise InputError(
                f"cannot read the registry settings: {cause}",
                "Correct the file; see `man containers-registries.conf`.",
                Place(file),
            ) from None
    return RegistrySettings(frozenset(insecure), tuple(mirrors))


def _insecure_hosts(table: Mapping[str, Any], prefix: str) -> Iterator[str]:
    """Yield the hosts that a `[[registry]]` table of registries.conf marks as insecure."""
    for each in [table, *table.get("mirror", [])]:
        if each.get("insecure") is True:
            yield (each.get("location") or prefix).partition("/")[0]


def _mirrors_in(table: Mapping[str, Any], prefix: str) -> Iterator[_Mirror]:
    """Yield the mirrors that a `[[registry]]` table of registries.conf lists."""
    is_by_digest = table.get("mirror-by-digest-only")
    for each in table.get("mirror", []):
        digests_only = is_by_digest or each.get("pull-from-mirror") == "digest-only"
        yield _checked_mirror(prefix, each["location"], not digests_only)


def silence_limit() -> float:
    """Seconds without a byte after which a connection counts as stalled."""
    text = os.environ.get(TIMEOUT) or _DEFAULT_TIMEOUT
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 < seconds <= 86400:
        raise InputError(f"{TIMEOUT} is {text!r}", "Give a number of seconds, up to 86400.")
    return seconds


def is_loopback(host: str) -> bool:
    name = urlsplit(f"//{host}").hostname or ""
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name == "localhost"


def is_within(name: str, prefix: str) -> bool:
    """Whether a repository's name is `prefix`, or lies below it."""
    return name == prefix or name.startswith(f"{prefix}/")


def without_scheme(address: str) -> str:
    return address.rpartition("://")[2].rstrip("/")


def user_config_folder() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def docker_config_folder() -> Path:
    return Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker")


def _words(variable: str) -> list[str]:
    """Split an environment variable's value at commas and spaces."""
    return os.environ.get(variable, "").replace(",", " ").split()


def _mirror_from_environment(word: str) -> _Mirror:
    """Parse one REGISTRY=MIRROR entry of the mirrors' variable."""
    prefix, _, location = word.partition("=")
    try:
        return _checked_mirror(_full_prefix(without_scheme(prefix)), without_scheme(location))
    except ValueError:
        # The entry is not repeated, since a mistaken one may hold a password.
        raise InputError(
            f"an entry of {MIRRORS} is not of the form REGISTRY=MIRROR",
            "Write, say, docker.io=mirror.example.com or docker.io=harbor.example.com/hub.",
        ) from None


def _full_prefix(prefix: str) -> str:
    """The prefix as fully qualified names spell it, with Docker Hub's aliases unified."""
    host, slash, path = prefix.partition("/")
    registry = Reference.parse(f"{host}/a/b").name.removesuffix("/a/b")
    if "/" in registry:
        raise ValueError("it does not start with a host")
    return registry + slash + path


def _checked_mirror(prefix: str, location: str, serves_tags: bool = True) -> _Mirror:
    """Make a mirror, or raise ValueError if its location does not start with a host."""
    if Reference.parse(f"{location}/a/b").registry != location.partition("/")[0]:
        raise ValueError(f"the mirror {location!r} does not start with a host")
    return _Mirror(prefix, location, serves_tags)


def _podman_files() -> list[Path]:
    """List Podman's registries.conf and its drop-in files."""
    own = user_config_folder() / "containers/registries.conf"
    if chosen := os.environ.get("CONTAINERS_REGISTRIES_CONF"):
        main = Path(chosen)
    else:
        main = own if os.path.isfile(own) else Path("/etc/containers/registries.conf")
    folders = dict.fromkeys(Path(f"{file}.d") for file in (main, own))
    drop_ins = [file for folder in folders for file in sorted(folder.glob("*.conf"))]
    return [file for file in (main, *drop_ins) if os.access(file, os.R_OK)]
