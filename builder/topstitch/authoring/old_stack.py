"""The files that each patch of a stack was written for."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from topstitch.authoring.refitting import refitted_edits
from topstitch.authoring.snapshot import LiveFiles
from topstitch.edits.outcome import Edit, State
from topstitch.files.changes import Overlay
from topstitch.recipe.patch import Patch


@dataclass(frozen=True)
class Ancestor:
    """Files that a patch applies to, with its edits, whose context may be trimmed to fit."""

    files: LiveFiles
    edits: Sequence[Edit]


class OldStack:
    """A base with a stack of patches, which gives the files below any one of them.

    If the patches are asked for in order, each is applied only once.
    """

    def __init__(self, base: LiveFiles, patches: Sequence[Patch], left_out: Collection[str] = ()):
        self._base, self._patches, self._left_out = base, patches, left_out
        self._positions = {patch.name: position for position, patch in enumerate(patches)}
        self._files, self._applied = Overlay(base.files), 0

    def below(self, name: str) -> LiveFiles:
        """The files with only the patches before this one applied. The next call changes them."""
        position = self._positions[name]
        if position < self._applied:
            self._files, self._applied = Overlay(self._base.files), 0
        live = LiveFiles(self._files, self._base.locate)
        for patch in self._patches[self._applied : position]:
            if patch.name not in self._left_out:
                outcome, _ = live.apply(patch.edits)
                if outcome.state is State.CONFLICT:
                    outcome, _ = live.apply(refitted_edits(patch.edits, live))
                self._files.merge(outcome.changes)
        self._applied = position
        return live


def find_ancestor(patch: Patch, stacks: Iterable[OldStack], onto: LiveFiles) -> Ancestor | None:
    """Find the files that a patch was written for, to use as the ancestor of a merge.

    They come from the first stack on which it applies exactly. Failing that, they come from the
    first stack, or else `onto`, on which it applies with less context.
    """
    tried = []
    for stack in stacks:
        tried.append(old := stack.below(patch.name))
        if old.apply(patch.edits)[0].state is State.APPLIED:
            return Ancestor(old, patch.edits)
    for old in [*tried, onto] if tried else ():
        edits = refitted_edits(patch.edits, old)
        if old.apply(edits)[0].state is State.APPLIED:
            return Ancestor(old, edits)
    return None
