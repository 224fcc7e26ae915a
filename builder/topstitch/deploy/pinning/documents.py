"""Read and write deployment files, byte for byte."""

import codecs
import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import yaml

from topstitch.deploy.pinning.line_formats import (
    dockerfile_uses,
    env_uses,
    list_uses,
    script_uses,
    unit_uses,
)
from topstitch.deploy.pinning.uses import ImageUse, with_line_feeds
from topstitch.deploy.pinning.words import without_template_comments
from topstitch.deploy.pinning.yaml_format import template_uses, yaml_uses
from topstitch.deploy.rendering.helm import InheritedValues
from topstitch.errors import InputError, Place

LARGEST_FILE = 8 << 20
_SNIFFED_BYTES = 8 << 10
IGNORE_MARK = "topstitch: ignore"
TEMPLATE_SUFFIX = r"\.(?:j2|jinja2?|tpl|tftpl|tmpl|gotmpl|template)"

Finder = Callable[[str], Iterable[ImageUse]]

_FORMATS: dict[str, Finder] = {
    r".*\.(?:ya?ml|json)|kustomization": yaml_uses,
    r".*\.(?:container|image|volume|service|conf)": unit_uses,
    r"(?:.*\.)?(?:docker|container)file(?:[._-].*)?": dockerfile_uses,
    r".*\.env|\.env[._-].*": env_uses,
    rf".*{TEMPLATE_SUFFIX}": template_uses,
}
_SLIPS = {
    "```": "Remove the Markdown fence.",
    "\u00a0": "Replace the no-break spaces with plain ones.",
    "\n\t": "Indent YAML with spaces, not tabs; in JSON, check quotes and commas.",
}


@dataclass(frozen=True, eq=False)
class DeploymentFile:
    """A file's text and the image references in it.

    `ignored` holds the references on lines marked `topstitch: ignore`, and `uses` the others.
    """

    file: Path
    text: str
    uses: tuple[ImageUse, ...] = ()
    ignored: tuple[ImageUse, ...] = ()
    inherited: InheritedValues | None = None  # For the values of a chart.

    @cached_property
    def real(self) -> Path:
        """The file's path with links resolved."""
        return self.file.resolve()

    @cached_property
    def text_with_line_feeds(self) -> str:
        """The text with lone carriage returns turned into line feeds, at unchanged offsets."""
        return with_line_feeds(self.text)

    @cached_property
    def line_starts(self) -> list[int]:
        """The offset at which each line starts."""
        return [0, *(match.end() for match in re.finditer("\n", self.text_with_line_feeds))]

    def line_at(self, offset: int) -> int:
        """Return the number, from 1, of the line that holds an offset."""
        return bisect_right(self.line_starts, offset)

    def is_marked(self, offset: int) -> bool:
        """Whether the user marked the line at this offset to be left alone."""
        return self.line_at(offset) in self._marked

    @cached_property
    def _marked(self) -> set[int]:
        """The numbers of the lines that a comment marks to be left alone."""
        return marked_lines(self.text_with_line_feeds)

    def place(self, use: ImageUse) -> Place:
        """Return the file and line of an image reference, for a message."""
        return Place(self.file, self.line_at(use.offset))

    def digests_with(self, text: str) -> set[str | None]:
        """The digests that the file would name if it held `text`. Empty if that is invalid."""
        try:
            return {use.digest for use in _uses(replace(self, text=text))}
        except InputError:
            return set()


def encoded(text: str) -> bytes:
    """Turn a document's text back into bytes, restoring any that were not valid UTF-8."""
    return text.encode(errors="surrogateescape")


def finder_for(file: Path) -> Finder | None:
    """The function that finds references in this file's format, or None for an unknown name."""
    for pattern, finder in _FORMATS.items():
        if re.fullmatch(rf"(?:{pattern})(?:{TEMPLATE_SUFFIX}|\.in|\.example)?", file.name.lower()):
            return finder
    return None


def read_document(
    file: Path, words: Collection[str] = ("",), inherited: InheritedValues | None = None
) -> DeploymentFile:
    """Read a deployment file, and find its references if it holds one of `words`."""
    try:
        with file.open("rb") as stream:
            raw = stream.read(LARGEST_FILE + 1)
    except OSError as error:
        message = f"cannot read it: {error.strerror}"
        raise InputError(message, "Check the path.", Place(file)) from None
    if len(raw) > LARGEST_FILE:
        remedy = "Split it, or leave it out with --exclude."
        raise InputError("the file is past the limit of 8 MiB", remedy, Place(file))
    document = DeploymentFile(file, raw.decode(errors="surrogateescape"), inherited=inherited)
    if not any(word in document.text.replace("\0", "") for word in words):
        return document
    if "\0" in document.text:
        raise InputError("the file is not UTF-8 text", "Save it as UTF-8.", Place(file))
    return with_uses(document)


def read_text_file(file: Path, words: Collection[str]) -> DeploymentFile | None:
    """Read a file that is never rewritten. None if it is binary, huge or holds none of `words`."""
    if file.stat().st_size > LARGEST_FILE:
        return None
    with file.open("rb") as stream:
        start = stream.read(_SNIFFED_BYTES)
        is_utf_16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        if b"\0" in start and not is_utf_16:
            return None
        text = (start + stream.read()).decode("utf-16" if is_utf_16 else "utf-8", "replace")
    return DeploymentFile(file, text) if any(word in text for word in words) else None


def with_uses(document: DeploymentFile) -> DeploymentFile:
    """The document with its references. Raises InputError if it does not parse."""
    unique = {(use.offset, use.written): use for use in _uses(document)}
    kept, ignored = list[ImageUse](), list[ImageUse]()
    for _, use in sorted(unique.items()):
        (ignored if document.is_marked(use.offset) else kept).append(use)
    return replace(document, uses=tuple(kept), ignored=tuple(ignored))


def _uses(document: DeploymentFile) -> list[ImageUse]:
    """Find a file's image references, with the reader for its format."""
    file, text = document.file, document.text
    finder = finder_for(file) or (list_uses if file.suffix == ".txt" else script_uses)
    code = without_template_comments(text)
    # PyYAML passes over a byte order mark without counting a column.
    if finder not in (yaml_uses, template_uses):
        code = with_line_feeds(code).replace("\ufeff", " ")
    try:
        return yaml_uses(code, document.inherited) if finder is yaml_uses else list(finder(code))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        raise InputError(
            f"not valid YAML or JSON: {error.problem}",
            next((say for sign, say in _SLIPS.items() if sign in text), "Check quotes and commas."),
            Place(file, mark.line + 1 if mark else None),
        ) from None
    except yaml.YAMLError:
        raise InputError("the file holds control characters", "Remove them.", Place(file)) from None
    except RecursionError:
        raise InputError("its values nest too deeply", "Flatten them.", Place(file)) from None


def marked_lines(text: str) -> set[int]:
    """The numbers of the lines that `topstitch: ignore` covers.

    A mark covers its own line, and the next one too if its own is only a comment.
    """
    marked = set()
    for number, line in enumerate(text.split("\n"), 1):
        if IGNORE_MARK in line:
            marked |= {number, number + line.lstrip("\ufeff \t").startswith(("#", ";"))}
    return marked
