"""A cache of files that are named by their content and appear whole or not at all."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import platformdirs

from topstitch.files.atomic import replacing


@dataclass(frozen=True)
class Cache:
    root: Path

    @classmethod
    def default(cls) -> Self:
        chosen = os.environ.get("TOPSTITCH_CACHE_DIR")
        return cls(Path(chosen) if chosen else platformdirs.user_cache_path("topstitch"))

    def file(self, section: str, name: str, make: Callable[[Path], object]) -> Path:
        """The cached file; `make` writes it, to the path that it is given, if it is not there."""
        path = self.root / section / name
        if not path.exists():
            with replacing(path) as partial:
                make(partial)
        return path
