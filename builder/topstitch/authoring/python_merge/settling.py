"""Settle the conflicts in a Python file where the two sides changed different code."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from topstitch.authoring.python_merge.imports import misplaces_imports, with_import_changes
from topstitch.authoring.python_merge.line_edits import LineEdit, code_in, in_format_of, line_edits
from topstitch.authoring.python_merge.source import Line, Source, parse
from topstitch.authoring.python_merge.type_spelling import with_base_types

_TELLING_LENGTH = 12  # Shorter lines, such as `else:`, recur by chance.
_ACTS = re.compile(r"[-+*/|&^%]=|\w\(.*\)$")  # A line that must not run twice, however short.


@dataclass(frozen=True)
class Settlement:
    """The result of trying to settle a file's conflicts: its text, or the lines in conflict."""

    data: bytes | None = None  # None if a conflict is left.
    reasons: tuple[str, ...] = ()  # What the conflicts were about.
    disputed: tuple[range, ...] = ()  # The lines of `before` that are still in conflict.
    is_reliant: bool = False  # The patch relies on code that the base has otherwise.


@lru_cache(maxsize=128)
def settle(before: Source, after: Source, onto: Source) -> Settlement:
    """Make the change from `before` to `after` in `onto`, unless both change the same code."""
    old, new = in_format_of(onto, before, after)
    (patch, in_after), (base, in_onto) = line_edits(old, new), line_edits(old, onto.lines)
    reasons = set()
    if any(it.is_imports and it.touches(other) for it in patch for other in base):
        patch = [each for each in patch if not each.is_imports]
        reasons.add("imports")
    touching = [(it, other) for it in patch for other in base if it.touches(other)]
    dropped = {it for it, other in touching if _yields(it, other)}
    disputed = []
    for it, other in touching:
        is_code = it.changes_code and other.changes_code
        reasons.add("neighbouring lines" if is_code else "comments or docstrings")
        if it in dropped or (
            _can_stand_together(it, other) and not _shifts_an_argument(it, other, before, after)
        ):
            continue
        if other.changes_code:
            disputed.append(_shared_lines(it, other, old))
        else:
            dropped.add(other)
    edited = [it for it in patch if it.changes_code and it not in dropped]
    held = {other for it, other in touching if it.changes_code and _yields(it, other)}
    own = (each for each in base if each not in held)
    relied_on = [_shared_lines(it, it, old) for it in own if _is_relied_on(it, edited, old)]
    if disputed or relied_on:
        return Settlement(disputed=(*disputed, *relied_on), is_reliant=bool(relied_on))
    edits = [each for each in (*base, *patch) if each not in dropped]
    result = _checked(list(_merged(old, edits, (in_after, in_onto))))
    result = result and with_base_types(result, before, onto)
    if result and "imports" in reasons:
        result = with_import_changes(before, after, result)
        if result and any(misplaces_imports(before, side, result) for side in (after, onto)):
            result = None
    if result is None:
        return Settlement(disputed=tuple(_shared_lines(*pair, old) for pair in touching))
    return Settlement(result.data, tuple(sorted(reasons)) or ("formatting",))


def _yields(patch: LineEdit, base: LineEdit) -> bool:
    """Whether to drop the patch's edit: the base has it, or changed the code it comments on."""
    if not patch.overlaps(base):
        return False
    is_same_place = (patch.start, patch.stop) == (base.start, base.stop)
    if patch.changes_code:
        return is_same_place and code_in(patch.new) == code_in(base.new)
    is_same_text = [line.text for line in patch.new] == [line.text for line in base.new]
    return base.changes_code or (is_same_place and is_same_text)


def _can_stand_together(patch: LineEdit, base: LineEdit) -> bool:
    """Whether two edits that touch can both be made."""
    added, theirs = ({code.strip() for code in code_in(each.new)} for each in (patch, base))
    shared = (code for code in added & theirs if not code.startswith("@"))
    if base.changes_code and any(len(it) >= _TELLING_LENGTH or _ACTS.search(it) for it in shared):
        return False  # The base may have the same change, a line further on.
    if not patch.overlaps(base):
        return True
    if not patch.old and not base.old:
        are_definitions = patch.adds_definitions and base.adds_definitions
        return are_definitions or not (added and theirs)
    return patch.adds_definitions or not (patch.old or added)


def _shifts_an_argument(patch: LineEdit, base: LineEdit, before: Source, after: Source) -> bool:
    """Whether the patch passes a new positional argument below one that the base does not pass."""
    if len(code_in(patch.new)) <= len(code_in(patch.old)) or base.start >= patch.start:
        return False
    if len(code_in(base.new)) >= len(code_in(base.old)):
        return False
    # A call that lies within one of the edits is none that they share.
    is_left_open = any(call[-1] > base.old[-1].index for call in _calls(before, base.old))
    return is_left_open and any(call[0] < patch.new[0].index for call in _calls(after, patch.new))


def _calls(source: Source, lines: Sequence[Line]) -> Iterator[range]:
    """The lines of each call that has a positional argument on one of these lines."""
    own = {line.index for line in lines}
    return (call for at, call in source.arguments if at in own)


def _is_relied_on(base: LineEdit, patch: Sequence[LineEdit], old: Sequence[Line]) -> bool:
    """Whether the patch depends on lines of a function that the base lacks, or has in addition.

    It does if it edits the code both above and below them. It also does if it only removes code
    beside lines that the base lacks, since those may be what took that code's place.
    """
    lines = [line for line in (*base.old, *base.new) if line.code]
    is_replaced = code_in(base.old) and code_in(base.new)
    if not lines or is_replaced or any(not line.blocks or line.defines for line in lines):
        return False
    above = {it for it in patch if it.stop <= base.start and not code_in(old[it.stop : base.start])}
    below = {it for it in patch if it.start >= base.stop and not code_in(old[base.stop : it.start])}
    removes = not code_in(base.new) and any(not code_in(it.new) for it in above | below)
    return removes or bool(above - below and below - above)


def _shared_lines(patch: LineEdit, base: LineEdit, old: Sequence[Line]) -> range:
    """The lines that both edits change, or else the two between which they meet."""
    start, stop = max(patch.start, base.start), min(patch.stop, base.stop)
    lines = old[start:stop] or old[max(start - 1, 0) : start + 1]
    return range(lines[0].index, lines[-1].index + 1) if lines else range(0)


def _merged(
    old: Sequence[Line], edits: Sequence[LineEdit], kept: Sequence[dict[int, Line]]
) -> Iterator[list[Line]]:
    """For each line of the result, that line on each side that has it."""
    at = 0
    ending = LineEdit(len(old), (), ())
    for edit in [*sorted(edits, key=lambda each: (each.start, each.stop)), ending]:
        for index in range(at, edit.start):
            yield [old[index], *(side[index] for side in kept if index in side)]
        yield from ([line] for line in edit.new)
        at = max(at, edit.stop)


def _checked(lines: Sequence[Sequence[Line]]) -> Source | None:
    """Parse the merged lines, and return the file if the merge kept their meaning.

    Each line must still be the same code, in the same function and blocks, and no new function or
    class may be defined twice.
    """
    result = parse(b"".join(versions[0].text for versions in lines))
    if result is None or len(result.lines) != len(lines):
        return None
    for line, versions in zip(result.lines, lines, strict=True):
        same = (each for each in versions if each.code == line.code)
        if not any(each.blocks == line.blocks or not line.code for each in same):
            return None
    defined = [line.blocks for line in result.lines if line.defines]
    known = {line.blocks for versions in lines for line in versions[1:] if line.defines}
    new = [blocks for blocks in defined if blocks not in known]
    return result if len(set(new)) == len(new) else None
