"""Find the files to which a base may have moved the code that a change edits."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace

from topstitch.authoring.merge import Merge, renames
from topstitch.authoring.python_merge.moves import absent_definitions, find_moves
from topstitch.authoring.python_merge.source import python_source
from topstitch.authoring.snapshot import File, LiveFiles, Snapshot, only

_MOST_CANDIDATES = 30


def with_new_places(
    wanted: Merge, live: LiveFiles, read_old: Callable[[Iterable[str]], Snapshot]
) -> Merge:
    """Add to a merge the files of `live` to which its files were renamed or its functions moved.

    `read_old` reads files from the version that the change was written for.
    """
    for name in wanted.before.keys() - wanted.onto.keys():
        # A file with the same base name counts as the moved file only if its content is similar.
        same_named_files = live.snapshot(live.same_named_files(name))
        alike = {
            it for it, file in same_named_files.items() if _is_alike(wanted.before[name], file)
        }
        found = only(same_named_files, alike - read_old(alike).keys())
        wanted = replace(wanted, onto={**wanted.onto, **found})
    for name in sorted(wanted.before.keys() & wanted.after.keys()):
        old, new, onto = (python_source(name, side) for side in wanted.versions(name))
        if name.startswith("/") or not old or not new or old.data == new.data:
            continue
        absent = absent_definitions(old, new, onto)
        is_lost = name not in wanted.onto and name not in renames(wanted.before, wanted.onto)
        if not is_lost and (not absent or name not in wanted.onto):
            continue
        others = _holders(absent or list(old.definitions), name, live, wanted.names)
        lost = only(wanted.before, [name] if is_lost else [])
        # Each old file may cost a download, so only those that could matter are read.
        others = {
            each: file
            for each, file in others.items()
            if find_moves(name, old, new, {}, {each: file})
            or (is_lost and _is_alike(lost[name], file))
        }
        earlier = read_old(others)
        moves = find_moves(name, old, new, earlier, others)
        added = only(others, others.keys() - earlier.keys())
        renamed = renames(lost, added)
        names = {*renamed.values(), *(move.file for move in moves)}
        wanted = replace(
            wanted,
            before={**wanted.before, **only(earlier, names)},
            after={**wanted.after, **only(earlier, names)},
            onto={**wanted.onto, **only(others, names)},
        )
    return wanted


def _is_alike(one: File, other: File) -> bool:
    """Whether one file may be the other, renamed. Comments such as licence headers are ignored."""
    old, new = (File(re.sub(rb"(?m)^#.*\n", b"", each.data)) for each in (one, other))
    return one == other or bool(renames({"old": old}, {"new": new}))


def _holders(definitions: list[str], name: str, live: LiveFiles, known: list[str]) -> Snapshot:
    """The other files of the package that define these names, those with most of them first."""
    if not definitions:
        return {}
    words = "|".join({re.escape(word) for each in definitions for word in each.split(".")})
    pattern = re.compile(rf"(?:def|class) ({words})\b|\n({words}) ?[:=]".encode())
    names = (each for each in live.names_below(name.partition("/")[0]) if each.endswith(".py"))
    files = live.snapshot(each for each in names if each not in known)
    counts = {each: len(set(pattern.findall(file.data))) for each, file in files.items()}
    best = sorted(filter(counts.get, counts), key=lambda each: -counts[each])
    return only(files, best[:_MOST_CANDIDATES])
