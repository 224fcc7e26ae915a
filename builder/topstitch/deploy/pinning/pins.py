"""Compute the changes that pinning makes, without writing any file."""

import difflib
import io
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from topstitch.deploy.pinning.documents import IGNORE_MARK, DeploymentFile, digests_in
from topstitch.deploy.pinning.uses import UnsafeError, Use, with_line_feeds
from topstitch.errors import CheckError, Place, Problem
from topstitch.oci.reference import Reference
from topstitch.yaml_source import Splice, spliced

# Docker refuses a digest in the name that it gives to an image or pushes to.
_BEFORE_AN_OUTPUT = re.compile(
    r"\b(?:docker|podman|buildah|nerdctl) +(?:image +|buildx +)?"
    r"(?:(?:build|bud)\b[^;&|]* (?:-t|--tag)[= ]|(?:push|tag +\S+)(?: +-\S+)* ) *[\"']?$"
)
_LONGEST_COMMAND = 2000


@dataclass(frozen=True)
class Pin:
    file: Path
    line: int
    before: str
    after: str
    changed: bool


@dataclass(frozen=True)
class Pinning:
    pins: tuple[Pin, ...]
    diff: str
    written: bool

    @property
    def changed(self) -> bool:
        return any(pin.changed for pin in self.pins)


# The reference that a use should become, or None to leave it. May raise UnsafeError.
Choose = Callable[[Use, Place], Reference | None]


def plan_pins(
    documents: Iterable[DeploymentFile], choose: Choose
) -> tuple[tuple[Pin, ...], dict[DeploymentFile, str]]:
    """Every chosen use, and the new text of each file that changes."""
    pins, texts, problems = [], {}, []
    for document in documents:
        splices: dict[int, Splice] = {}
        digests = set()
        for use in document.uses:
            place = document.place(use)
            try:
                if (new := choose(use, place)) is None:
                    continue
                _require_an_input(document, use)
                own = [s for s in use.rewrite(new) if document.text[s.start : s.end] != s.text]
                if any(splices.setdefault(splice.start, splice) != splice for splice in own):
                    raise UnsafeError("an alias shares it with another image", "Write each out")
            except UnsafeError as error:
                remedy = f"{error.remedy}, or mark the line `# {IGNORE_MARK}`."
                problems.append(Problem(f"cannot pin {use.written}: {error.reason}", remedy, place))
                continue
            digests.add(new.digest)
            pins.append(Pin(document.file, place.line or 1, use.written, str(new), bool(own)))
        if splices:
            texts[document] = spliced(document.text, splices.values())
            if not digests <= digests_in(document.file, texts[document]):
                message = "the file would not read back as pinned"
                problems.append(Problem(message, "Pin it by hand.", Place(document.file)))
    if problems:
        raise CheckError.of(problems)
    return tuple(pins), texts


def _require_an_input(document: DeploymentFile, use: Use) -> None:
    before = document.lined[max(0, use.offset - _LONGEST_COMMAND) : use.offset]
    if _BEFORE_AN_OUTPUT.search(re.sub(r"\\\r?\n|\t", " ", before).rpartition("\n")[2]):
        raise UnsafeError("the command writes to this name", "Leave this file out")


def diff_of(texts: dict[DeploymentFile, str]) -> str:
    """A diff of the changes. It has no context lines, since those often hold secrets."""
    lines: list[str] = []
    for document, text in texts.items():
        both = (document.lined, with_line_feeds(text))
        old, new = (io.StringIO(each, newline="\n").readlines() for each in both)
        lines += difflib.unified_diff(old, new, str(document.file), str(document.file), n=0)
    unended = "\n\\ No newline at end of file\n"
    return "".join(line if line.endswith("\n") else line + unended for line in lines)
