"""Compute the changes that pinning makes, without writing any file."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from topstitch.deploy.pinning.documents import IGNORE_MARK, DeploymentFile, encoded
from topstitch.deploy.pinning.uses import ImageUse, UnsafeError
from topstitch.errors import CheckError, Place, Problem
from topstitch.files.guard import checksums_of
from topstitch.files.transaction import all_or_nothing
from topstitch.oci.reference import Reference
from topstitch.yaml_source import Splice, spliced

# Docker refuses a digest in the name that it gives to an image or pushes to.
_BEFORE_AN_OUTPUT = re.compile(
    r"\b(?:docker|podman|buildah|nerdctl) +(?:image +|buildx +)?"
    r"(?:(?:build|bud)\b[^;&|]* (?:-t|--tag)[= ]|(?:push|tag +\S+)(?: +-\S+)* ) *[\"']?$"
)
_LONGEST_COMMAND = 2000
OR_LEAVE_IT = f"or mark the line `# {IGNORE_MARK}`, or use --exclude."


@dataclass(frozen=True)
class Pin:
    """One image reference in a file, before and after pinning."""

    file: Path
    line: int
    before: str
    after: str
    changed: bool


@dataclass(frozen=True)
class PinnedFile:
    """A file with pins, and whether rendering showed that they take effect."""

    file: Path
    verified: bool
    by: str | None  # The tool that rendered it.
    reason: str | None  # Why it is not verified.


@dataclass(frozen=True)
class Pinning:
    """The result of `pin`: the pins, their diff, and whether the files were written."""

    pins: tuple[Pin, ...]
    diff: str
    written: bool
    files: tuple[PinnedFile, ...] = ()
    unpatched: tuple[Place, ...] = ()  # What still names or deploys the recipe's base.
    # What stops a run that writes: each place that decides the image and is not pinned.
    problems: tuple[Problem, ...] = ()

    @property
    def changed(self) -> bool:
        """Whether any pin differs from what its file had."""
        return any(pin.changed for pin in self.pins)


@dataclass(frozen=True)
class UseEdit:
    """The new reference for one use, and the text changes that write it."""

    use: ImageUse
    new: Reference
    splices: tuple[Splice, ...]  # Empty if it is pinned already.


@dataclass(frozen=True, eq=False)
class FileEdit:
    """All planned changes to one deployment file."""

    document: DeploymentFile
    edits: tuple[UseEdit, ...]

    @cached_property
    def splices(self) -> list[Splice]:
        """The file's text changes, without repeats and in order of position."""
        unique = {splice for edit in self.edits for splice in edit.splices}
        return sorted(unique, key=lambda splice: (splice.start, splice.end))

    @cached_property
    def text(self) -> str:
        """The file's text after the changes."""
        return spliced(self.document.text, self.splices)

    @property
    def pins(self) -> Iterator[Pin]:
        """Yield each edited reference as a Pin, with its line and its old and new text."""
        for edit in self.edits:
            line = self.document.line_at(edit.use.offset)
            yield Pin(self.document.file, line, edit.use.written, str(edit.new), bool(edit.splices))

    def with_alternative(self, number: int, only: ImageUse | None = None) -> "FileEdit":
        """Return a copy that writes digests in their alternative `number`, in `only` or all."""
        edits = list(self.edits)
        for index, edit in enumerate(edits):
            if edit.use.alternatives[number:] and (only is None or only is edit.use):
                with suppress(UnsafeError):
                    splices = edit.use.alternatives[number](edit.new)
                    edits[index] = UseEdit(edit.use, edit.new, _changing(self.document, splices))
        return FileEdit(self.document, tuple(edits))


# The reference that a use should become, or None to leave it. May raise UnsafeError.
Choose = Callable[[ImageUse, Place], Reference | None]


def plan_pins(documents: Iterable[DeploymentFile], choose: Choose) -> list[FileEdit]:
    """Plan the edit of each file in which `choose` gives a use a new reference.

    Raises one CheckError for all references that cannot be rewritten safely.
    """
    planned, problems = [], []
    for document in documents:
        edits, unsafe = _use_edits(document, choose)
        problems += unsafe
        if not edits:
            continue
        planned.append(FileEdit(document, tuple(edits)))
        digests = {edit.new.digest for edit in edits if edit.splices}
        if digests and not digests <= document.digests_with(planned[-1].text):
            message = "the file would not read back as pinned"
            problems.append(Problem(message, "Pin it by hand.", Place(document.file)))
    if problems:
        raise CheckError.of(problems)
    return planned


def _use_edits(document: DeploymentFile, choose: Choose) -> tuple[list[UseEdit], list[Problem]]:
    """The edit of each chosen reference in one file, and a problem for each that is unsafe."""
    splices: dict[int, Splice] = {}
    edits, problems = [], []
    for use in document.uses:
        place = document.place(use)
        try:
            if (new := choose(use, place)) is None:
                continue
            if is_output(document, use):
                raise UnsafeError("the command writes to this name", "Leave this file out")
            own = _changing(document, use.rewrite(new))
            if any(splices.setdefault(splice.start, splice) != splice for splice in own):
                raise UnsafeError("an alias shares it with another image", "Write each out")
            edits.append(UseEdit(use, new, own))
        except UnsafeError as error:
            remedy = f"{error.remedy}, {OR_LEAVE_IT}"
            problems.append(Problem(f"cannot pin {use.written}: {error.reason}", remedy, place))
    return edits, problems


def _changing(document: DeploymentFile, splices: Iterable[Splice]) -> tuple[Splice, ...]:
    """The splices that really change the document's text."""
    return tuple(each for each in splices if document.text[each.start : each.end] != each.text)


def command_before(document: DeploymentFile, offset: int) -> str:
    """The text from the start of a line up to an offset, with the lines that it continues."""
    before = document.text_with_line_feeds[max(0, offset - _LONGEST_COMMAND) : offset]
    return re.sub(r"\\\r?\n|\t", " ", before).rpartition("\n")[2]


def is_output(document: DeploymentFile, use: ImageUse) -> bool:
    """Whether a command gives an image this name, or pushes to it."""
    return _BEFORE_AN_OUTPUT.search(command_before(document, use.offset)) is not None


def write_edits(edits: Iterable[FileEdit], journal_folder: Path) -> None:
    """Write all edited files or none. Nothing is written if one changed since it was read."""
    changing = [edit for edit in edits if edit.splices]
    as_read = checksums_of({edit.document.file: encoded(edit.document.text) for edit in changing})
    with all_or_nothing(journal_folder, as_read) as transaction:
        transaction.write_all({edit.document.file: encoded(edit.text) for edit in changing})
