"""The user's choice of package indexes, as settings for pip.

pip reads its own variables and files. uv's are put into pip's terms here.
"""

import os
import re
import tomllib
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from topstitch.errors import InputError, Place

Settings = dict[str, Any]


def index_attempts(folder: Path) -> list[dict[str, str]]:
    """The environment variables for each run of pip to try, with one run for each index.

    As in uv, the first index that knows a name serves it.
    """
    files = _uv_files(folder)
    listed = [index for settings in files for index in settings.get("index", [])]
    ahead = [
        *map(_from_variable, os.environ.get("UV_INDEX", "").split()),
        *os.environ.get("UV_EXTRA_INDEX_URL", "").split(),
        *(_address(i) for i in listed if not (i.get("default") or i.get("explicit"))),
        *(address for settings in files for address in settings.get("extra-index-url", [])),
    ]
    defaults = [
        _from_variable(os.environ.get("UV_DEFAULT_INDEX", "")),
        os.environ.get("UV_INDEX_URL"),
        os.environ.get("PIP_INDEX_URL"),
        *(_address(index) for index in listed if index.get("default")),
        *(settings.get("index-url") for settings in files),
    ]
    links = [
        *filter(None, os.environ.get("UV_FIND_LINKS", "").split(",")),
        *(link for settings in files for link in settings.get("find-links", [])),
    ]
    common = {}
    if links:
        common["PIP_FIND_LINKS"] = " ".join([*links, os.environ.get("PIP_FIND_LINKS", "")])
    if any(settings.get("no-index") for settings in files):
        return [{**common, "PIP_NO_INDEX": "1"}]
    default = next(filter(None, defaults), None)
    last = {**common, "PIP_INDEX_URL": default} if default else common
    # Both are set, so that pip's own extra indexes take no part in these runs.
    return [*({**common, "PIP_INDEX_URL": a, "PIP_EXTRA_INDEX_URL": a} for a in ahead), last]


def _uv_files(folder: Path) -> list[Settings]:
    """uv's settings from the nearest project, the user and the system, in that order."""
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        return [_read(Path(chosen))]
    if os.environ.get("UV_NO_CONFIG", "0").lower() not in ("0", "false", ""):
        return []
    folder = folder.resolve()
    nearby = (
        _read(parent / name)
        for parent in (folder, *folder.parents)
        for name in ("uv.toml", "pyproject.toml")
    )
    user = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "uv/uv.toml"
    return [next(filter(None, nearby), {}), _read(user), _read(Path("/etc/uv/uv.toml"))]


def _read(file: Path) -> Settings:
    """Read uv's settings from a uv.toml or pyproject.toml. An absent file has none."""
    if not file.is_file():
        return {}
    try:
        settings = tomllib.loads(file.read_text("utf-8-sig"))
        if file.name == "pyproject.toml":
            settings = settings.get("tool", {}).get("uv", {})
        settings = {**settings, **settings.get("pip", {})}
        for index in settings.get("index", []):
            index["url"] = _beside(file, index["url"])
        for key in settings.keys() & {"find-links", "extra-index-url"}:
            if not isinstance(settings[key], list):
                raise TypeError(f"{key} must be a list")
            settings[key] = [_beside(file, place) for place in settings[key]]
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise InputError(
            f"cannot read uv's settings: {error}",
            "Correct the file and save it as UTF-8, or set UV_NO_CONFIG=1.",
            Place(file),
        ) from None
    return settings


def _beside(file: Path, place: str) -> str:
    """Turn a path relative to a settings file into a URL. A URL is returned as it is."""
    return place if "://" in place else (file.parent / place).resolve().as_uri()


def _from_variable(text: str) -> str:
    """The URL of an index that a variable of uv gives as `URL` or `NAME=URL`."""
    named = re.fullmatch(r"([\w.-]+)=(.+)", text)
    return _address({"name": named[1], "url": named[2]}) if named else text


def _address(index: Settings) -> str:
    """An index's URL, with any credentials from UV_INDEX_NAME_USERNAME and _PASSWORD."""
    prefix = "UV_INDEX_" + re.sub("[^A-Za-z0-9]", "_", str(index.get("name", ""))).upper()
    login = [os.environ.get(f"{prefix}_{part}", "") for part in ("USERNAME", "PASSWORD")]
    address = urlsplit(str(index["url"]))
    if any(login):
        user = ":".join(quote(part, safe="") for part in login)
        address = address._replace(netloc=f"{user}@{address.netloc.rpartition('@')[2]}")
    return address.geturl()
