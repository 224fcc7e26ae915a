"""Resolve the Python conflicts that Git's merge left, and write a note for each step."""

from collections.abc import Mapping

from topstitch.authoring.file_merge import MergedFile, merge_file
from topstitch.authoring.python_merge.imports import with_needed_imports
from topstitch.authoring.python_merge.moves import (
    absent_definitions,
    adds_unused_import,
    as_change_to,
    companions,
    find_moves,
    keeps_globals,
    without_moved,
)
from topstitch.authoring.python_merge.placing import place
from topstitch.authoring.python_merge.settling import settle
from topstitch.authoring.python_merge.source import Source, parse, python_source
from topstitch.authoring.snapshot import File, Snapshot


class PythonMerge:
    """Improves Git's merge: settles conflicts, follows moved definitions and adds imports.

    `files` starts as Git's result, and `run` updates it.
    """

    def __init__(
        self, before: Snapshot, after: Snapshot, onto: Snapshot, merged: Mapping[str, MergedFile]
    ):
        self._before, self._after, self._onto = before, after, onto
        self.files = dict(merged)
        self.moved: list[str] = []
        self.settled: list[str] = []
        self.new_homes: set[str] = set()  # The files in which a change went to another definition.
        self._origins: dict[str, list[str]] = {}  # The files whose definitions a file received.

    def run(self) -> None:
        """Settle conflicts, follow moved definitions and add imports, updating `files`."""
        for name in self._in_conflict():
            sides = (side.get(name) for side in (self._before, self._after, self._onto))
            self.files[name], notes = _settled(name, self.files[name], *sides)
            self.settled += notes
        for name in self._in_conflict():
            old, new = (python_source(name, side.get(name)) for side in (self._before, self._after))
            if old and new:
                self._follow_moves(name, old, new)
        for name in self._in_conflict():
            self._follow_extractions(name)
        for name, file in self.files.items():
            is_mixed = file.with_markers not in (self._onto.get(name), self._after.get(name))
            if is_mixed and not file.overlaps:
                self._bring_imports(name)

    def _in_conflict(self) -> list[str]:
        """List the names of the files that still have overlaps."""
        return [name for name, file in self.files.items() if file.overlaps]

    def _follow_moves(self, name: str, old: Source, new: Source) -> None:
        """Merge each changed definition of a file into the place where the base has it.

        If that is not possible for the file as a whole, its result stays as it was.
        """
        onto, moves = self._onto.get(name), find_moves(name, old, new, self._before, self._onto)
        away = [move for move in moves if (move.file, move.name_there) != (name, move.definition)]
        own = python_source(name, onto)
        if not away and not (own and _is_reordered(old, own)):
            return
        added = companions(name, old, new, own, moves)
        rest = without_moved(old, new, moves, added) if moves else None
        if rest is None or (onto is None and _needs_its_file(name, old, new, rest)):
            return
        files = {each: file for each, file in self.files.items() if each != name}
        notes: list[str] = []
        if onto:
            files[name], notes = _merged(name, old.data, rest.data, onto)
        for file in dict.fromkeys(move.file for move in moves):
            here = [move for move in moves if move.file == file]
            current = files.get(file)
            target = None if not current or current.overlaps else parse(current.with_markers.data)
            if not current or not target or {it.name_there for it in here} - {*target.definitions}:
                return
            earlier = python_source(file, self._before.get(file))
            if file != name and not all(
                keeps_globals(name, old, new, each, target, earlier) for each in here
            ):
                return
            change = as_change_to(target, old, new, here, added)
            files[file], more = _merged(file, *change, current.with_markers)
            notes += more
        if not away and files[name].overlaps:
            return
        self.files = files
        self.settled += notes
        for move in away:
            self.new_homes.add(move.file)
            self._origins.setdefault(move.file, []).append(name)
            there = "" if move.name_there == move.definition else f" as `{move.name_there}`"
            self.moved.append(f"the base has `{move.definition}` of {name} in {move.file}{there}")
        if not away:
            self.moved.append(f"{name} was merged one definition at a time")

    def _follow_extractions(self, name: str) -> None:
        """Merge the edits to functions that upstream made out of parts of the base's functions."""
        sides = (self._before, self._after, self._onto)
        old, new, own = (python_source(name, side.get(name)) for side in sides)
        if name in self._origins or not (old and new and own and absent_definitions(old, new, own)):
            return
        if placed := place(old, new, own, anywhere=True):
            self.files[name] = MergedFile((placed.data,), self.files[name].executable)
            self.new_homes.add(name)
            self.moved += [
                f"the base has the edited statements of `{function}` of {name} in `{home}`"
                for function, home in placed.homes
            ]

    def _bring_imports(self, name: str) -> None:
        """Add to a merged file the imports that its new code needs."""
        file = self.files[name]
        merged, onto = (python_source(name, it) for it in (file.with_markers, self._onto.get(name)))
        names = dict.fromkeys([*self._origins.get(name, ()), name])
        origins = [
            (it, source) for it in names if (source := python_source(it, self._after.get(it)))
        ]
        if merged and onto:
            merged, brought = with_needed_imports(name, merged, onto, origins)
            self.files[name] = MergedFile((merged.data,), file.executable)
            self.settled += [f"{name}: added `{each}`, which the change needs" for each in brought]


def _merged(name: str, before: bytes, after: bytes, onto: File) -> tuple[MergedFile, list[str]]:
    """Merge one file and settle its conflicts if possible. Returns it with the notes."""
    sides = File(before, onto.executable), File(after, onto.executable), onto
    merged = merge_file(*sides)
    assert merged
    return _settled(name, merged, *sides)


def _settled(name: str, merged: MergedFile, *sides: File | None) -> tuple[MergedFile, list[str]]:
    """Settle all of a merged file's conflicts, with a note, or else return it unchanged."""
    sources = [
        source for side in sides if merged.overlaps and (source := python_source(name, side))
    ]
    if len(sources) != len(sides):
        return merged, []
    before, after, onto = sources
    if (settlement := settle(before, after, onto)).data is not None:
        data, note = settlement.data, f"settled conflicts in {', '.join(settlement.reasons)}"
    elif placed := place(before, after, onto, anywhere=False):
        homes = ", ".join(f"`{home}`" for _, home in placed.homes)
        data, note = placed.data, "settled conflicts in formatting"
        note = f"edited the same statements among other code, in {homes}" if homes else note
    else:
        return merged, []
    return MergedFile((data,), merged.executable), [f"{name}: {note}"]


def _is_reordered(one: Source, other: Source) -> bool:
    """Whether the definitions that two sources share stand in a different order."""
    shared = one.definitions.keys() & other.definitions.keys()
    ours, theirs = ([name for name in it.definitions if name in shared] for it in (one, other))
    return ours != theirs


def _needs_its_file(name: str, old: Source, new: Source, rest: Source) -> bool:
    """Whether a part of a change would be lost if only its moved definitions were merged."""
    return _code(rest) != _code(old) or adds_unused_import(name, old, new)


def _code(source: Source) -> list[str]:
    """Return a source's lines of code, without imports, comments and blank lines."""
    return [line.code for line in source.lines if line.code and not line.is_import]
