"""Isolate the guilty parts of a change, and confirm them both ways."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from topstitch.bisecting.mixed_images import MixedImage, listed
from topstitch.bisecting.results import Culprit
from topstitch.bisecting.search import Names, Parts, fewest_parts
from topstitch.bisecting.tester import Tester
from topstitch.files.view import FileView


@dataclass(frozen=True)
class Revert:
    """A change of files that should mend the bad base."""

    before: FileView
    after: FileView
    paths: Sequence[str]


@dataclass(frozen=True)
class FoundCulprit:
    culprit: Culprit
    # The ways to work around it, the smallest first.
    reverts: Sequence[Revert] = ()
    held_back: Names = frozenset()  # Distributions to take from the last good base.


@dataclass(frozen=True)
class Suspects:
    """What lies between a good image and a bad one, in parts."""

    parts: Parts
    noun: str  # For several parts.
    reverted: Callable[[Names], MixedImage]  # The bad image without these parts.
    applied: Callable[[Names], MixedImage]  # The good image with them.


@dataclass(frozen=True)
class Isolation:
    guilty: Names  # Taking these away mends the bad image.
    moved: Names  # The guilty parts, with those that cannot stay without them.
    partners: Names  # The guilty parts break the good image only together with these.
    notes: tuple[str, ...]


def isolate(change: Suspects, tester: Tester) -> Isolation | None:
    """None if taking parts away does not make the bad image good."""
    guilty = fewest_parts(change.parts, lambda it, left: tester.is_good(change.reverted(it), left))
    if guilty is None:
        return None
    forward, notes, partners = change.parts.reversed(), [], None
    moved, named = change.parts.closure(guilty), listed(guilty, change.noun)
    is_bad = tester.is_bad(change.applied(forward.closure(guilty)))
    if is_bad is False:
        partners = fewest_parts(
            forward, lambda it, left: tester.is_bad(change.applied(it), left), guilty
        )
        others = listed(partners, change.noun) if partners else "something else in the bad base"
        notes.append(f"{named} breaks the test only together with {others}")
    elif is_bad is None:
        notes.append(f"the good base does not run with the new {named} alone")
    if moved != guilty:
        notes.append(f"it can go back only together with {listed(moved - guilty, change.noun)}")
    return Isolation(guilty, moved, partners or frozenset(), tuple(notes))


def confirm(change: Suspects, isolated: Isolation, tester: Tester) -> int:
    """Run the bad image with and without the guilty parts. Return the runs on each."""
    without, with_them = change.reverted(isolated.moved), change.reverted(frozenset())
    return tester.confirm(listed(isolated.guilty, change.noun), without, with_them)
