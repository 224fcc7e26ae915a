"""A patch: a folder with a patch.yaml, or a bare diff."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from topstitch.edits.add import Add
from topstitch.edits.diff.edit import Diff
from topstitch.edits.diff.header import read_header
from topstitch.edits.diff.parser import read_diff
from topstitch.edits.outcome import Edit
from topstitch.errors import InputError, Place
from topstitch.recipe.edit_model import EditSection
from topstitch.recipe.fields import Many, Section, Text
from topstitch.recipe.smoke_model import Reproducer
from topstitch.recipe.validation import validate
from topstitch.recipe.yaml_document import read_document

PATCH_FILE_NAMES = ("patch.yaml", "patch.yml")


def _day(value: object) -> date:
    """Parse a date that is written like 2027-03-01."""
    try:
        return date.fromisoformat(str(value).strip())
    except ValueError:
        raise ValueError(f"{value!r} is not a date; write it like 2027-03-01") from None


def _allowance(value: object) -> object:
    """Turn `- bad-call: load`, which YAML reads as a mapping, back into text."""
    if isinstance(value, dict) and len(value) == 1:
        ((kind, name),) = value.items()
        return f"{kind} {name}" if isinstance(name, str) else value
    return value


# Each entry names findings by their kind, their file or a name in their message.
Allow = Many[Annotated[Text, BeforeValidator(_allowance)]]


class Origin(Section):
    """Where a vendored change came from."""

    repository: Text
    """The Git repository that the change was taken from."""
    commit: Text
    """The commit that was taken."""
    ref: Text | None = None
    """The Git ref that it was taken from, such as a pull request's."""


class PatchFile(Section):
    summary: Text = ""
    """What the patch does, in one line."""
    upstream: Many[Text] = ()
    """Links to the bug and to its fix: an issue, a pull request, a commit or `owner/name#12`."""
    forwarded: Literal["not-needed"] | None = None
    """Marks the patch as yours alone, so `status` does not ask you to report it. In a diff's
    header, write `Forwarded: not-needed`.
    """
    edits: Annotated[Many[EditSection], Field(min_length=1)]
    """The patch's edits. All of them apply, or none."""
    reproducer: Reproducer | None = None
    """A test that must fail on the base and pass on the patched image."""
    review_by: Annotated[date, BeforeValidator(_day)] | None = None
    """The day from which `status` asks for a review, such as 2027-03-01."""
    origin: Origin | None = None
    """Where a vendored change came from. `add` writes it."""
    captured_from: Many[Text] = ()
    """The script that `capture` made it from, and whatever else was captured into it."""
    allow: Allow = ()
    """Findings to accept, such as `unresolved-import flash_attn`."""


@dataclass(frozen=True)
class Patch:
    """A loaded patch: its edits, and what its file says about it."""

    name: str
    path: Path  # Its folder, or the file of a bare diff.
    edits: tuple[Edit, ...]
    summary: str = ""
    upstream: tuple[str, ...] = ()
    reproducer: Reproducer | None = None
    review_by: date | None = None
    origin: Origin | None = None
    # The local files that it was read from, its patch.yaml or bare diff first.
    sources: tuple[Path, ...] = ()
    allow: tuple[str, ...] = ()
    is_ours_alone: bool = False  # It is not meant for upstream.
    captured_from: tuple[str, ...] = ()


def load_patch(path: Path) -> Patch:
    """Load a patch from a folder with a patch.yaml, or from a diff file."""
    if not path.is_dir() and path.name not in PATCH_FILE_NAMES:
        return _bare_diff(path)
    folder = path if path.is_dir() else path.parent
    file = next(filter(Path.exists, (path / name for name in PATCH_FILE_NAMES)), path)
    if file.is_dir():
        remedy = "Add one, or list the folder's diffs one by one in the recipe."
        raise InputError("the folder holds no patch.yaml", remedy, Place(folder))
    document = read_document(file)
    fields = validate(document, PatchFile)
    problems = sorted(document.problems, key=lambda each: each.line)
    edits = []
    for section in fields.edits if fields else ():
        try:
            edits.append(section.edit())
        except InputError as error:
            problems += error.problems
    if fields is None or problems:
        raise InputError.of(problems)
    headers = [read_header(edit.parsed.prose) for edit in edits if isinstance(edit, Diff)]
    links = (link for header in headers for link in header.upstream)
    tests = fields.reproducer.local_files if fields.reproducer else []
    return Patch(
        name=Path(os.path.abspath(folder)).name,
        path=folder,
        edits=tuple(edits),
        summary=fields.summary or next((header.summary for header in headers), ""),
        upstream=fields.upstream or tuple(dict.fromkeys(links)),
        reproducer=fields.reproducer,
        review_by=fields.review_by,
        origin=fields.origin,
        sources=(file, *_read_by(edits), *tests),
        allow=fields.allow,
        is_ours_alone=bool(fields.forwarded) or any(each.is_ours_alone for each in headers),
        captured_from=fields.captured_from,
    )


def _bare_diff(path: Path) -> Patch:
    """Load a diff file as a patch, with the summary and links from its header."""
    if path.suffix in (".yaml", ".yml"):
        remedy = f"Move it to {path.stem}/patch.yaml, and list the folder."
        raise InputError("a patch is a folder with a patch.yaml, or a diff", remedy, Place(path))
    parsed = read_diff(path)
    header = read_header(parsed.prose)
    return Patch(
        path.stem,
        path,
        (Diff(parsed),),
        header.summary,
        header.upstream,
        sources=(path,),
        is_ours_alone=header.is_ours_alone,
    )


def _read_by(edits: Sequence[Edit]) -> Iterator[Path]:
    """Yield the local files that the edits read: diffs, and added files."""
    for edit in edits:
        if isinstance(edit, Diff):
            yield edit.parsed.file
        elif isinstance(edit, Add):
            yield from (source.path for source in edit.sources if not source.link)
