"""Isolate the parts of a change that break the test, and confirm them both ways."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from topstitch.bisecting.mixed_images import MixedImage, listed
from topstitch.bisecting.results import Culprit
from topstitch.bisecting.search import Names, Parts, fewest_parts
from topstitch.bisecting.tester import Tester
from topstitch.files.view import FileView


@dataclass(frozen=True)
class Revert:
    """A change of files that should make the bad base pass."""

    before: FileView
    after: FileView
    paths: Sequence[str]


@dataclass(frozen=True)
class FoundCulprit:
    """A culprit, with what is needed to write its workaround."""

    culprit: Culprit
    # The ways to work around it, the smallest first.
    reverts: Sequence[Revert] = ()
    held_back: Names = frozenset()  # Distributions to take from the last good base.


@dataclass(frozen=True)
class Suspects:
    """The parts in which a good and a bad image differ, and the images that exchange them."""

    parts: Parts
    noun: str  # For several parts.
    reverted: Callable[[Names], MixedImage]  # The bad image without these parts.
    applied: Callable[[Names], MixedImage]  # The good image with them.


@dataclass(frozen=True)
class Isolation:
    """The parts of a change that the search blames."""

    blamed: Names  # Taking these away mends the bad image.
    moved: Names  # The blamed parts, with those that cannot stay without them.
    partners: Names  # The blamed parts break the good image only together with these.
    notes: tuple[str, ...]


def isolate(change: Suspects, tester: Tester) -> Isolation | None:
    """Find the fewest parts whose removal makes the bad image good, or return None.

    They are also tried on the good image, to find any others that they need to break it.
    """
    blamed = fewest_parts(change.parts, lambda it, left: tester.is_good(change.reverted(it), left))
    if blamed is None:
        return None
    forward, notes, partners = change.parts.reversed(), [], None
    moved, named = change.parts.closure(blamed), listed(blamed, change.noun)
    is_bad = tester.is_bad(change.applied(forward.closure(blamed)))
    if is_bad is False:
        partners = fewest_parts(
            forward, lambda it, left: tester.is_bad(change.applied(it), left), blamed
        )
        others = listed(partners, change.noun) if partners else "something else in the bad base"
        notes.append(f"{named} breaks the test only together with {others}")
    elif is_bad is None:
        notes.append(f"the good base does not run with the new {named} alone")
    if moved != blamed:
        notes.append(f"it can go back only together with {listed(moved - blamed, change.noun)}")
    return Isolation(blamed, moved, partners or frozenset(), tuple(notes))


def confirm(change: Suspects, isolated: Isolation, tester: Tester) -> int:
    """Confirm the blamed parts by fresh runs with and without them. Return the runs on each
    side.
    """
    without, with_them = change.reverted(isolated.moved), change.reverted(frozenset())
    return tester.confirm(listed(isolated.blamed, change.noun), without, with_them)
