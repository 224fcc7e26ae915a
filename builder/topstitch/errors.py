"""Errors that carry their place, their remedy and the exit code."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import ClassVar, Self


@dataclass(frozen=True)
class Place:
    """A file of the user's, and a line in it if one is known."""

    file: Path
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else str(self.file)


@dataclass(frozen=True)
class Problem:
    """One thing that is wrong, with its remedy and its place."""

    message: str
    remedy: str | None = None
    place: Place | None = None

    @property
    def line(self) -> int:
        """The problem's line number, or 0 if it has none."""
        return (self.place.line or 0) if self.place else 0

    def __str__(self) -> str:
        text = f"{self.place}: {self.message}" if self.place else self.message
        return f"{text}\n  {self.remedy}" if self.remedy else text


class TopstitchError(Exception):
    """One or more problems that a person can act on."""

    exit_code: ClassVar[int] = 1

    def __init__(self, message: str, remedy: str | None = None, place: Place | None = None):
        super().__init__(message)
        self.problems: tuple[Problem, ...] = (Problem(message, remedy, place),)

    @classmethod
    def of(cls, problems: Sequence[Problem]) -> Self:
        """Make one error from several problems."""
        error = cls(problems[0].message)
        error.problems = tuple(problems)
        return error

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems))


class CheckError(TopstitchError):
    """A patch, test or check failed."""

    exit_code = 1


class InputError(TopstitchError):
    """The command line, a recipe or another file of the user's is wrong."""

    exit_code = 2


class OutsideError(TopstitchError):
    """A registry, Docker, the network or the disk failed."""

    exit_code = 3

    @classmethod
    def from_os(cls, failure: OSError) -> Self:
        """Turn an OSError into an OutsideError that names the path and a remedy."""
        where = f"{failure.filename}: " if failure.filename else ""
        remedy = "Check the path, its permissions and free space."
        return cls(f"{where}{failure.strerror or failure}", remedy)


class NotFoundError(OutsideError):
    """A registry or layout does not hold what was asked for."""


@contextmanager
def os_errors_as_outside() -> Iterator[None]:
    """Turn any OSError into an OutsideError.

    It decorates each public function, so that callers need to catch only TopstitchError.
    """
    try:
        yield
    except OSError as failure:
        raise OutsideError.from_os(failure) from failure


def abridged(names: Sequence[str], most: int = 3) -> str:
    """Join the first few names with commas, and count the rest: "a, b, c and 2 more"."""
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more} more" if more > 0 else "")


def did_you_mean(name: str, known: Iterable[str]) -> str | None:
    """The remedy that suggests the known name closest to a mistyped one, if any is close."""
    close = get_close_matches(name, list(known), 1)
    return f"Did you mean {close[0]}?" if close else None
