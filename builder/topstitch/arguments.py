"""The arguments of the public functions, as callers really write them."""

import os
from collections.abc import Iterable
from pathlib import Path

StrPath = str | os.PathLike[str]


def as_strings(values: StrPath | Iterable[StrPath]) -> list[str]:
    """One string or path means a list of one."""
    listed = [values] if isinstance(values, str | os.PathLike) else values
    return [os.fspath(value) for value in listed]


def as_paths(values: StrPath | Iterable[StrPath]) -> list[Path]:
    return [Path(value) for value in as_strings(values)]
