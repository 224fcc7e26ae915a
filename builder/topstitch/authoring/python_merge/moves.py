"""Follow the functions that a change edits to where another version of the package has them."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher

from topstitch.authoring.python_merge.imports import ImportedName, imports_by_name
from topstitch.authoring.python_merge.source import (
    Source,
    changed_definitions,
    parse,
    python_source,
    span_of,
)
from topstitch.authoring.snapshot import Snapshot

# The least share of words that a definition must keep to count as moved. It is higher if the
# definition is now in another class.
_LEAST_SIMILARITY, _LEAST_IN_ANOTHER_CLASS = 0.6, 0.8


@dataclass(frozen=True)
class Move:
    """The place at which the base has a definition that a change edits."""

    definition: str  # Its dotted name in the change.
    file: str  # Where the base has it.
    name_there: str


def absent_definitions(before: Source, after: Source, onto: Source | None) -> list[str]:
    """The definitions that the change edits, and that the base's file lacks."""
    absent = after.definitions.keys() - (onto.definitions if onto else ())
    return changed_definitions(before, after, absent)


def lost_definitions(
    name: str, old: Source, new: Source, before: Snapshot, onto: Snapshot
) -> list[str]:
    """The definitions that a change edits in a file, and that `onto` has in no place."""
    moved = {each.definition for each in find_moves(name, old, new, before, onto)}
    own = python_source(name, onto.get(name))
    absent = (each for each in absent_definitions(old, new, own) if each not in moved)
    return [each for each in absent if not (own and own.has_function(each))]


def former_names(definition: str, old: Source, onto: Source) -> list[str]:
    """The functions of `onto` that `old` no longer has, and that resemble one of its own."""
    gone = (each for each in onto.functions if each not in old.definitions)
    code = old.code_of(definition)
    return [it for it in gone if _resembles(code, onto.code_of(it), _LEAST_SIMILARITY)]


def _resembles(one: Sequence[str], other: Sequence[str], least: float) -> bool:
    """Whether two pieces of code have at least this share of their words in common."""
    ours, theirs = (re.findall(r"\w+", "\n".join(each)) for each in (one, other))
    matcher = SequenceMatcher(None, ours, theirs, autojunk=False)
    return matcher.quick_ratio() >= least and matcher.ratio() >= least  # The first is a bound.


def find_moves(name: str, old: Source, new: Source, before: Snapshot, onto: Snapshot) -> list[Move]:
    """Find where `onto` has each definition that changes from `old` to `new`.

    A definition is left out unless exactly one place fits. A place at which `before` already had
    such a definition does not count, since that is a copy and not a move.
    """
    moves, own = [], python_source(name, onto.get(name))
    for definition in changed_definitions(old, new):
        if own and definition in own.definitions:
            found = [Move(definition, name, definition)]
        else:
            found = list(_places(definition, old, before, onto))
        if len(found) == 1 and definition in new.definitions:
            moves += found
    return moves


def _places(definition: str, old: Source, before: Snapshot, onto: Snapshot) -> Iterator[Move]:
    """The definitions in `onto` that have this one's name and similar code."""
    code, last = old.code_of(definition), definition.rpartition(".")[2]
    for file, content in onto.items():
        source = python_source(file, content) if last.encode() in content.data else None
        earlier = source and python_source(file, before.get(file))
        for there in source.definitions if source else ():
            is_copy = earlier is not None and there in earlier.definitions
            if source and there.rpartition(".")[2] == last and not is_copy:
                least = _LEAST_SIMILARITY if there == definition else _LEAST_IN_ANOTHER_CLASS
                is_alike = _resembles(code, source.code_of(there), least)
                if is_alike and there.count(".") == definition.count("."):
                    yield Move(definition, file, there)


def keeps_globals(
    name: str, old: Source, new: Source, move: Move, target: Source, earlier: Source | None
) -> bool:
    """Whether the names that a change uses anew, or imports anew, mean the same in `target`.

    `earlier` is the target's file in the version that the change was written for.
    """
    was, now = (imports_by_name(each, name, move.file) for each in (old, new))
    theirs = imports_by_name(target, move.file, move.file)
    known, used = (_words(each.code_of(move.definition)) for each in (old, new))
    for word in used & now.keys() & theirs.keys():
        if word in was and was[word] != now[word] and not now[word] <= theirs[word]:
            return False
        # Within one package, a name may have moved between the two versions.
        ours, others = ({_package(it, move.file) for it in each[word]} for each in (now, theirs))
        if word not in known and ours != others:
            return False
    namesakes = (it for it in used - known if earlier and it in earlier.definitions)
    return all(new.code_of(it) in ([], target.code_of(it)) for it in namesakes)


def adds_unused_import(name: str, old: Source, new: Source) -> bool:
    """Whether a change imports a module only for its effect, or for other files to use."""
    was, now = (imports_by_name(each, name, name) for each in (old, new))
    used = _words([line.code for line in new.lines if not line.is_import])
    return any(word not in used and now[word] != was.get(word) for word in now)


def _package(imported: ImportedName, file: str) -> str:
    """The top-level package that an import of a file reads from."""
    return (imported.module or imported.name).partition(".")[0] or file.partition("/")[0]


def _words(code: Sequence[str]) -> set[str]:
    """The words in lines of code, without the names of attributes."""
    return set(re.findall(r"(?<![\w.])\w+", "\n".join(code)))


def companions(
    name: str, old: Source, new: Source, onto: Source | None, moves: Sequence[Move]
) -> dict[Move, list[str]]:
    """For each move to another file, the change's new definitions that must go along."""
    found, away = defaultdict(list), [move for move in moves if move.file != name]
    owners = {_owner(each) for each in onto.definitions} | {""} if onto else set()
    for added in (each for each in new.definitions if each not in old.definitions):
        word = re.compile(rf"\b{re.escape(added.rpartition('.')[2])}\b")
        for move in away:
            is_used = any(map(word.search, new.code_of(move.definition)))
            is_beside = _owner(added) in ("", _owner(move.definition))
            if is_beside and (is_used or _owner(added) not in owners):
                found[move].append(added)
                break
    return dict(found)


def without_moved(
    old: Source, new: Source, moves: Sequence[Move], added: Mapping[Move, Sequence[str]]
) -> Source | None:
    """`new` without the part of the change that is made in other places."""
    texts = {new.definitions[it.definition]: _text(old, it.definition) for it in moves}
    gone = [(new.definitions[each], b"") for names in added.values() for each in names]
    return parse(new.replaced([*texts.items(), *gone]))


def as_change_to(
    target: Source,
    old: Source,
    new: Source,
    moves: Sequence[Move],
    added: Mapping[Move, Sequence[str]],
) -> tuple[bytes, bytes]:
    """Restate a change for the file that its definitions moved to, as its old and new text."""
    olds, news = [], []
    for move in moves:
        span = target.definitions[move.name_there]
        top = next(span_of(node) for node in target.tree.body if span.start in span_of(node))
        for name in added.get(move, ()):
            at, gap = (span.start, b"\n") if _owner(name) else (top.start, b"\n\n")
            news.append((range(at, at), _text(new, name) + gap))
        olds.append((span, _text(old, move.definition)))
        news.append((span, _text(new, move.definition)))
    return target.replaced(olds), target.replaced(news)


def _owner(name: str) -> str:
    """Return the class part of a dotted definition name, or "" at the top level."""
    return name.rpartition(".")[0]


def _text(source: Source, definition: str) -> bytes:
    """Return a definition's source text, ending in a line break."""
    return source.text(source.definitions[definition]).removesuffix(b"\n") + b"\n"
