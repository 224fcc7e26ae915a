"""Track the lines still in conflict, so that later patches wait only if they touch them."""

from collections.abc import Iterable

from topstitch.authoring.file_merge import PLACEHOLDER, Overlap, merge_file
from topstitch.authoring.merge import Merge, with_renames_followed
from topstitch.authoring.snapshot import File


class OpenConflicts:
    """The files that have unresolved overlaps, with a placeholder line for each overlap."""

    def __init__(self) -> None:
        self._files: dict[str, File] = {}
        self._patches: dict[bytes, str] = {}  # By placeholder.

    def patch_in(self, names: Iterable[str]) -> str | None:
        """A patch that has a conflict anywhere in these files."""
        texts = (self._files[name].data for name in names if name in self._files)
        return next(filter(None, map(self._patch_of, texts)), None)

    def blocking(self, change: Merge) -> dict[str, str]:
        """For each file in which the change touches an open conflict, the patch that has it."""
        change, found = with_renames_followed(change), {}
        for name in filter(self._files.__contains__, change.names):
            merged = merge_file(change.before.get(name), change.after.get(name), self._files[name])
            for overlap in merged.overlaps if merged else ():
                if patch := self._patch_of(overlap.onto):
                    found[name] = patch
        return found

    def add(self, patch: str, change: Merge) -> None:
        """Merge a patch's change into the tracked files, and record its overlaps as open."""
        change = with_renames_followed(change)
        for name in change.names:
            before, after, onto = change.versions(name)
            if name not in self._files and (before == onto or name in change.fallbacks):
                continue
            merged = merge_file(before, after, self._files.get(name, onto))
            if merged and (merged.overlaps or name in self._files):
                self._files[name] = merged.with_placeholders
                self._patches.update({each.placeholder: patch for each in merged.overlaps})

    def add_whole_files(self, patch: str, names: Iterable[str]) -> None:
        """Hold up all changes to these files, for a patch that could not be merged at all."""
        placeholder = Overlap(b"", patch.encode(errors="replace"), b"").placeholder
        self._patches[placeholder] = patch
        self._files.update(dict.fromkeys(names, File(placeholder)))

    def _patch_of(self, text: bytes) -> str | None:
        """Name the patch whose open conflict has a placeholder in this text, if any."""
        found = PLACEHOLDER.search(text)
        return self._patches.get(found[0]) if found else None
