"""A patch: a folder with a patch.yaml, or a bare diff."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Annotated

from pydantic import Field

from topstitch.edits.diff import Diff
from topstitch.edits.diff_header import read_header
from topstitch.edits.diff_parser import read_diff
from topstitch.edits.outcome import Edit
from topstitch.errors import InputError
from topstitch.recipe.edit_model import EditSection
from topstitch.recipe.fields import Many, Section, Text
from topstitch.recipe.smoke_model import Reproducer
from topstitch.recipe.validation import validate
from topstitch.recipe.yaml_document import read_document

PATCH_FILE_NAMES = ("patch.yaml", "patch.yml")


class Origin(Section):
    """Where a vendored change came from."""

    repository: Text
    commit: Text
    ref: Text | None = None


class PatchFile(Section):
    summary: Text = ""
    """What the patch does, in one line."""
    upstream: Many[Text] = ()
    """Links to the bug and to its fix."""
    edits: Annotated[Many[EditSection], Field(min_length=1)]
    """All apply, or none."""
    reproducer: Reproducer | None = None
    """Must fail on the base and pass on the patched image."""
    review_by: date | None = None
    """The day from which `status` asks for a review."""
    origin: Origin | None = None


@dataclass(frozen=True)
class Patch:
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


def load_patch(path: Path) -> Patch:
    if not path.is_dir() and path.name not in PATCH_FILE_NAMES:
        parsed = read_diff(path)
        header = read_header(parsed.prose)
        return Patch(
            path.stem, path, (Diff(parsed),), header.summary, header.upstream, sources=(path,)
        )
    folder = path.parent if path.name in PATCH_FILE_NAMES else path
    files = [folder / name for name in PATCH_FILE_NAMES]
    document = read_document(next(filter(Path.exists, files), files[0]))
    fields = validate(document, PatchFile)
    if fields is None or document.problems:
        raise InputError.of(sorted(document.problems, key=lambda each: each.line))
    return Patch(
        name=folder.absolute().name,
        path=folder,
        edits=tuple(section.edit() for section in fields.edits),
        summary=fields.summary,
        upstream=fields.upstream,
        reproducer=fields.reproducer,
        review_by=fields.review_by,
        origin=fields.origin,
        sources=(document.file, *(each.diff for each in fields.edits if hasattr(each, "diff"))),
    )
