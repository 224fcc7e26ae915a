"""The place and the text of an imported recipe."""

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import yaml

from topstitch.errors import InputError, Place
from topstitch.files.journal import undo_interrupted
from topstitch.oci.reference import ArchiveReference, ImageReference, LayoutReference

_COMMENTS = {
    "base": "Its digest is in the lock beside each recipe. Commit that too.",
    "image": "Where `topstitch publish` sends the image: a folder, or a registry's repository.",
    "run": "From the Debian packages that differ. Docker builds this, with today's versions.",
}


class _Dumper(yaml.SafeDumper):
    """A YAML dumper that indents lists and writes no anchors."""

    def increase_indent(self, flow: bool = False, indentless: bool = False) -> None:
        """Indent a list under its key, which PyYAML does not do by default."""
        super().increase_indent(flow, indentless=False)

    def ignore_aliases(self, data: object) -> bool:
        """Write repeated values out, never as YAML anchors."""
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.Node:
    """An entrypoint's script reads best as a block."""
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, "|" if "\n" in text else None)


_Dumper.add_representer(str, _represent_text)


def require_free(file: Path) -> None:
    """Raise an error if a recipe file or its lock exists, after undoing an interrupted write."""
    if file.parent.is_dir():
        undo_interrupted(file.parent)
    for taken in (file, file.with_suffix(".lock")):
        if os.path.lexists(taken):
            raise InputError("it exists already", "Name another with --output.", Place(taken))


def plain_name(text: str) -> str:
    """A name for a file, from the last part of an image's or a service's name."""
    last = re.split(r"[/:]", text.rstrip("/"))[-1]
    return "-".join(re.findall(r"[a-z0-9]+", last.lower()))[:80] or "image"


def relative_to_recipe(path: Path, file: Path) -> str:
    return Path(os.path.relpath(path.resolve(), file.parent.resolve())).as_posix()


def base_entry(base: ImageReference, file: Path) -> str:
    """The text of `base` for a recipe at `file`. A relative path is made to start there."""
    if isinstance(base, LayoutReference | ArchiveReference):
        path = base.folder if isinstance(base, LayoutReference) else base.file
        written = str(path) if path.is_absolute() else relative_to_recipe(path, file)
        return str(replace(base, written=written))
    return str(base)


def project_folder(file: Path) -> str:
    """The prefix that leads from a recipe to the project's other folders."""
    return "../" if file.parent.resolve().name == "recipes" else ""


def recipe_bytes(source: str, keys: Mapping[str, object]) -> bytes:
    """A recipe's text, without the keys that are empty."""
    parts = [f"# Imported from {' '.join(source.split())}\n"]
    for key, value in keys.items():
        if value:
            comment = f"# {_COMMENTS[key]}\n" if key in _COMMENTS else ""
            text = yaml.dump(
                {key: value}, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 20
            )
            parts.append(comment + text)
    return "\n".join(parts).encode(errors="replace")
