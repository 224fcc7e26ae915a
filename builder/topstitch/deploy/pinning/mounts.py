"""Mounts that cover a patched file, so that the server never sees the patch."""

import posixpath
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from topstitch.deploy.pinning.containers import PinnedContainer
from topstitch.deploy.pinning.documents import IGNORE_MARK, marked_lines
from topstitch.deploy.pinning.words import without_comments
from topstitch.deploy.rendering.deployment import shown
from topstitch.deploy.rendering.manifests import text_of
from topstitch.errors import Place, Problem

_PACKAGES_FOLDER = re.compile(r".*/(?:site|dist)-packages/")
_ABOVE_PACKAGES = re.compile(r"(?:.*/lib/python3[\d.]*|/(?:opt/)?\.?venv(?:/lib)?|/usr/local)/")


def covering_mounts(
    containers: Iterable[PinnedContainer], patched_files: Mapping[str, Collection[str]]
) -> list[Problem]:
    """Report each mount that hides a patched file. `patched_files` is keyed by pinned digest."""
    problems = []
    for each in containers:
        for mount in each.container.mounts:
            folder = posixpath.normpath(mount).rstrip("/") + "/"
            covered = sorted(file for file in patched_files[each.digest] if _covers(folder, file))
            if covered and (place := _place_of(mount, each.files)):
                what = "this file" if f"{covered[0]}/" == folder else covered[0]
                more = f" and {len(covered) - 1} more" if covered[1:] else ""
                message = f"the mount on {mount} hides {what}{more}, which the image patches"
                remedy = f"Remove it from {each.container.name}, or mark it `# {IGNORE_MARK}`."
                problems.append(Problem(message, remedy, place))
    return list(dict.fromkeys(problems))


def _covers(folder: str, file: str) -> bool:
    """Whether a mount covers a file. A relative path starts with a Python package."""
    if file.startswith("/"):
        return f"{file}/".startswith(folder)
    packages = _PACKAGES_FOLDER.match(folder)
    if packages:
        return f"{packages[0]}{file}/".startswith(folder)
    # A checkout may lie anywhere. Its top folder's name alone also fits /root/.cache/vllm.
    parts = file.split("/")
    inner = ("/".join(parts[:count]) for count in range(2, len(parts) + 1))
    is_above = _ABOVE_PACKAGES.fullmatch(folder) is not None
    return is_above or any(folder.endswith(f"/{each}/") for each in inner)


def _place_of(mount: str, files: Sequence[Path]) -> Place | None:
    """Where a mount is written. None if each such line is marked to be left alone."""
    pattern = re.compile(rf"(?<![\w./-]){re.escape(mount.rstrip('/'))}/?(?![\w./:-]*:/|[\w./-])")
    is_marked = False
    for file in files:
        text = text_of(file)
        for found in pattern.finditer(without_comments(text)):
            line = text.count("\n", 0, found.start()) + 1
            if line not in marked_lines(text):
                return Place(shown(file), line)
            is_marked = True
    return None if is_marked else Place(shown(files[0]))
