"""Compare one file's part of a diff with the image, and apply or revert it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache

from topstitch.edits.diff.git_apply import apply_binary
from topstitch.edits.diff.hunk_locations import hunk_locations, kept_in_locked_functions
from topstitch.edits.diff.placement import PlacedHunk, apply_placed, place
from topstitch.edits.diff_model import (
    SUBMODULE_MODE,
    SYMLINK_MODE,
    FileDiff,
    HunkLocations,
    has_id,
    split_lines,
)
from topstitch.edits.nearest import nearest_text
from topstitch.edits.outcome import AppliedHunks, Outcome, State, Target, conflict
from topstitch.edits.targets import missing_file, obstacle
from topstitch.files.changes import Overlay, Write
from topstitch.files.view import Entry, FileView, Kind, read_file
from topstitch.syntax.python import broken_syntax, is_python

_MOST_HUNKS_SHOWN = 5


@dataclass(frozen=True)
class FileChange:
    """One file's part of a diff, with its old and new paths in the image."""

    diff: FileDiff
    source: Target | None  # None for a new file.
    target: Target | None  # None for a deleted one.
    locations: HunkLocations = field(default_factory=dict, compare=False)

    @property
    def targets(self) -> tuple[Target, ...]:
        """The image's files that the change writes or removes."""
        ends = (self.target,) if self.diff.is_copy else (self.source, self.target)
        return tuple(dict.fromkeys(filter(None, ends)))

    def apply(self, files: FileView) -> Outcome:
        """Apply this file's change, and return its outcome with the path in each note."""
        outcome = self._apply(files)
        if outcome.state is State.MISSING:
            return outcome
        notes = tuple(f"{self.diff.path}: {note}" for note in outcome.notes)
        return replace(outcome, notes=notes, targets=self.targets)

    def undo(self, files: FileView) -> Outcome | None:
        """The changes that revert this one, if it is present in the image."""
        source, target = self.source, self.target
        if not self._is_present(files, self._placed):
            return None
        changed = Overlay(files)
        now = _content(files, target) or b""
        if target and target != source:
            changed.remove(target.path)
        if source and not self.diff.is_copy:
            like = files.entry(target.path) if target else None
            mode = self.diff.old_mode if self._changes_mode else None
            self._write(changed, source, self._earlier(now), like, mode)
        return Outcome(State.PRESENT, (), self.targets, changed.changes)

    @property
    def _changes_mode(self) -> bool:
        """Whether the diff gives the file a new mode, or creates or deletes it."""
        return self.diff.old_mode != self.diff.new_mode or not (self.source and self.target)

    def _is_present(self, files: FileView, placed_in: Callable[[bytes], list[PlacedHunk]]) -> bool:
        """Whether the files already hold the result of this change."""
        diff, source, target = self.diff, self.source, self.target
        if source and source != target and not diff.is_copy and files.entry(source.path):
            return False
        if target is None:
            return True
        now = _content(files, target)
        if now is None or not self._has_new_mode(files):
            return False
        if has_id(now, diff.new_id):
            return True
        if diff.binary is not None:
            return False
        if source is None:
            created = b"".join(line for hunk in diff.hunks for line in hunk.new)
            return now.replace(b"\r\n", b"\n") == created.replace(b"\r\n", b"\n")
        if diff.is_copy and not diff.hunks:
            return now == _content(files, source)
        return all(each.spot and each.spot.is_done for each in placed_in(now))

    def _has_new_mode(self, files: FileView) -> bool:
        """Whether the file has the executable bit that the diff sets.

        Installers do not keep a new file's mode, so only an explicit change of mode counts.
        """
        entry = files.entry(self.target.path) if self.target else None
        if not (entry and self.source and self.diff.new_mode and self._changes_mode):
            return True
        return bool(entry.mode & 0o100) == bool(self.diff.new_mode & 0o100)

    def _placed(self, content: bytes) -> list[PlacedHunk]:
        """Place the hunks in `content`, refusing any that land outside their recorded function."""
        is_original = has_id(content, self.diff.old_id)
        placed = place(self.diff.hunks, split_lines(content), is_original)
        if is_original or not self.locations:
            return placed
        return kept_in_locked_functions(self.diff, placed, content, self.locations)

    def _apply(self, files: FileView) -> Outcome:
        """Work out the change's outcome: present, applied, in conflict, or missing its file."""
        diff, source, target = self.diff, self.source, self.target
        if SUBMODULE_MODE in (diff.old_mode, diff.new_mode):
            return conflict("a submodule cannot be patched; list it under `exclude`")
        placed_in = cache(self._placed)
        if self._is_present(files, placed_in):
            return Outcome(State.PRESENT)
        before = _content(files, source) if source else b""
        # Plain diff writes the same hunk for a new file and for one that was empty.
        was_empty = not (source or diff.new_mode) and _content(files, target) == b""
        if target and target != source and files.entry(target.path) and not was_empty:
            return self._occupied(files, target, before is not None)
        if before is None:
            assert source
            return missing_file(source, files)
        if target and (problem := obstacle(files, target.path)):
            return conflict(problem)
        placed = placed_in(before)
        result = self._later(before, placed)
        if isinstance(result, Outcome):
            return result
        changed = self._written(files, before, result.expected)
        if isinstance(changed, Outcome):
            return changed
        applications = (result,) if result.hunks else ()
        has_functions = source and target and placed and is_python(diff.path)
        locations = tuple(hunk_locations(diff, placed, before)) if has_functions else ()
        return Outcome(State.APPLIED, (), (), changed.changes, applications, locations)

    def _written(self, files: FileView, before: bytes, after: bytes) -> Overlay | Outcome:
        """The files with the new content in place, or the conflict that this content would be."""
        diff, source, target = self.diff, self.source, self.target
        changed = Overlay(files)
        if source and source != target and not diff.is_copy:
            changed.remove(source.path)
        if target is None:
            return conflict("the file holds more than the diff deletes") if after else changed
        is_code = diff.new_mode != SYMLINK_MODE and after != before
        if is_code and (problem := broken_syntax(target.path, before, after)):
            return conflict(problem)
        like = files.entry((source or target).path)
        self._write(changed, target, after, like, diff.new_mode if self._changes_mode else None)
        return changed

    def _occupied(self, files: FileView, target: Target, has_source: bool) -> Outcome:
        """Build the conflict for a new, copied or renamed file whose path is already taken."""
        now = _content(files, target)
        if now is not None and self.diff.hunks and not has_source:
            notes = _hunk_notes(self._placed(now), now)
            return Outcome(State.CONFLICT, ("the base has renamed it already", *notes))
        wanted = [_text(line) for hunk in self.diff.hunks for line in hunk.new]
        lines = [_text(line) for line in split_lines(now or b"")]
        near = "" if self.source else nearest_text(wanted, lines)
        return conflict(f"the diff creates it, but the image has another {target.path}{near}")

    def _later(self, before: bytes, placed: list[PlacedHunk]) -> AppliedHunks | Outcome:
        """Compute the file's content after the change, or the conflict that prevents it."""
        diff = self.diff
        if diff.binary is None:
            if not all(each.spot and not each.spot.is_done for each in placed):
                return Outcome(State.CONFLICT, tuple(_hunk_notes(placed, before)))
            return AppliedHunks(diff.path, before, *apply_placed(placed, split_lines(before)))
        if self.source and diff.old_id and not has_id(before, diff.old_id):
            return conflict("the binary file is not the one that the diff was made from")
        if self.target is None:
            return AppliedHunks(diff.path, before, (), b"")
        if not diff.binary:
            return conflict("the diff lacks this binary file's content; use `git diff --binary`")
        after = apply_binary(before, diff.binary[0], diff.old_id, diff.new_id)
        if after is None or not has_id(after, diff.new_id):
            return conflict(f"the binary hunk on line {diff.line} of the diff is damaged")
        return AppliedHunks(diff.path, before, (), after)

    def _earlier(self, now: bytes) -> bytes:
        """Compute the file's content before the change. Return `now` if the hunks do not fit."""
        diff = self.diff
        if diff.binary and len(diff.binary) > 1:
            return apply_binary(now, diff.binary[1], diff.new_id, diff.old_id) or b""
        lines = split_lines(now)
        placed = self._placed(now)
        if has_id(now, diff.new_id):
            backward = place([hunk.reversed() for hunk in diff.hunks], lines, True)
        else:
            backward = [PlacedHunk(each.hunk.reversed(), each.spots) for each in placed]
        return apply_placed(backward, lines)[1] if all(each.spot for each in backward) else now

    def _write(
        self, changed: Overlay, target: Target, data: bytes, like: Entry | None, mode: int | None
    ) -> None:
        """Write a file or symlink with the attributes of `like`, the entry that it replaces.

        Only the executable bit is taken from `mode`, since Git records no other permission.
        """
        if mode == SYMLINK_MODE or (like and like.kind is Kind.SYMLINK):
            entry = like or changed.new_entry(target.path, Kind.SYMLINK, 0o777)
            link = data.decode(errors="surrogateescape")
            changed.put(target.path, Write(replace(entry, link=link)))
            return
        entry = like or changed.new_entry(target.path, Kind.FILE, 0o644)
        bits = entry.mode
        if mode is not None:
            bits = bits | (bits & 0o444) >> 2 if mode & 0o100 else bits & ~0o111
        changed.put(target.path, Write(replace(entry, mode=bits, size=len(data)), lambda: [data]))


def _content(files: FileView, target: Target | None) -> bytes | None:
    """Read a file as Git sees it: a symlink's content is its target. None if there is no file."""
    entry = files.entry(target.path) if target else None
    if target is None or entry is None:
        return None
    if entry.kind is Kind.SYMLINK:
        return entry.link.encode(errors="surrogateescape")
    return read_file(files, target.path)


def _text(line: bytes) -> str:
    """Decode a line for a message, without its line end."""
    return line.decode(errors="replace").removesuffix("\n").removesuffix("\r")


def _hunk_notes(placed: list[PlacedHunk], content: bytes) -> list[str]:
    """One note for each hunk, which says where it fits or why it does not."""
    lines = [_text(line) for line in split_lines(content)]
    notes, shown = [], 0
    for number, each in enumerate(placed, 1):
        hunk = each.hunk
        if each.spot:
            verb = "is already there" if each.spot.is_done else "would apply"
            verdict = f"{verb} at line {each.spot.start + 1}"
        elif each.spots:
            starts = ", ".join(str(spot.start + 1) for spot in each.spots[:10])
            verdict = f"fits in {len(each.spots)} places (lines {starts}); give it more context"
        elif each.other_match:
            verdict = f"fits only at line {each.other_match.start + 1}, {each.why_not}"
        elif not hunk.old:
            verdict = "has no context to tell where it belongs; make the diff with context"
        else:
            shown += 1
            wanted = [_text(line) for line in hunk.old] if shown <= _MOST_HUNKS_SHOWN else []
            verdict = (
                f"does not match{(wanted and nearest_text(wanted, lines, hunk.old_start)) or ''}"
            )
            if wanted and not (hunk.old[-1].endswith(b"\n") and hunk.body[-1].startswith(b" ")):
                verdict = verdict.replace("match", "match the end of the file", 1)
        notes.append(f"hunk {number} (line {hunk.line} of the diff) {verdict}")
    return notes
