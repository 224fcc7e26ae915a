"""Normalise arguments of the public functions that may be one value or several."""

import os
from collections.abc import Iterable
from pathlib import Path

StrPath = str | os.PathLike[str]


def as_strings(values: StrPath | Iterable[StrPath]) -> list[str]:
    """Return the values as a list of strings. A single string or path becomes a list of one."""
    listed = [values] if isinstance(values, str | os.PathLike) else values
    return [os.fspath(value) for value in listed]


def as_paths(values: StrPath | Iterable[StrPath]) -> list[Path]:
    return [Path(value) for value in as_strings(values)]
