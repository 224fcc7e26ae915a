"""The edits that turn one version of a Python file into another."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import takewhile

from topstitch.authoring.python_merge.source import Line, Source

_COMMON = 20


@dataclass(frozen=True, eq=False)
class LineEdit:
    """An edit that replaces the lines `old`, which begin at the index `start`, with `new`."""

    start: int
    old: Sequence[Line]
    new: Sequence[Line]

    @property
    def stop(self) -> int:
        """The index just past the last replaced line."""
        return self.start + len(self.old)

    @property
    def changes_code(self) -> bool:
        return code_in(self.old) != code_in(self.new)

    @property
    def is_imports(self) -> bool:
        """Whether the edit changes imports, and no other code."""
        return self.changes_code and all(map(_is_import_or_comment, (*self.old, *self.new)))

    @property
    def adds_definitions(self) -> bool:
        """Whether the edit only inserts functions or classes: no lone decorator, no other code."""
        lines = [line for line in self.new if line.code]
        if self.old or not any(line.defines for line in lines):
            return False
        starts = lines[0].defines or lines[0].code.lstrip().startswith("@")
        return starts and all(len(line.blocks) >= len(lines[0].blocks) for line in lines)

    def overlaps(self, other: "LineEdit") -> bool:
        """Whether two edits replace a common line, or insert at the same place."""
        if not self.old and not other.old:
            return self.start == other.start
        return self.start < other.stop and other.start < self.stop

    def touches(self, other: "LineEdit") -> bool:
        """Whether two edits overlap or are directly adjacent."""
        return self.start <= other.stop and other.start <= self.stop


def code_in(lines: Sequence[Line]) -> list[str]:
    """Return the code of these lines, without comments and blank lines."""
    return [line.code for line in lines if line.code]


def line_edits(old: Sequence[Line], new: Sequence[Line]) -> tuple[list[LineEdit], dict[int, Line]]:
    """Diff two files. Returns the edits, and each unchanged line of `new` by its old index."""
    one, other = ([(line.text, line.in_string) for line in lines] for lines in (old, new))
    edits: list[LineEdit] = []
    kept: dict[int, Line] = {}
    counts = Counter(other)
    # Lines such as `)` are everywhere. Matching on them is slow, and pairs unrelated code.
    matcher = SequenceMatcher(
        lambda line: counts[line] > _COMMON or not line[0].strip(), one, other, autojunk=False
    )
    for kind, start, stop, new_start, new_stop in matcher.get_opcodes():
        if kind == "equal":
            kept |= zip(range(start, stop), new[new_start:new_stop], strict=True)
        else:
            edits += _split(LineEdit(start, old[start:stop], new[new_start:new_stop]))
    return edits, kept


def in_format_of(onto: Source, before: Source, after: Source) -> tuple[list[Line], list[Line]]:
    """The lines of `before` and `after`, with statements wrapped and quoted as `onto` has them."""
    ours, theirs = (
        {it.text(span): (span, node) for span, node in it.forms} for it in (before, onto)
    )
    layouts = {
        onto.meaning(node): span for text, (span, node) in theirs.items() if text not in ours
    }
    swaps = {
        text: layouts.get(before.meaning(node))
        for text, (_, node) in ours.items()
        if text not in theirs
    }
    sides = list(before.lines), list(after.lines)
    for source, lines in zip((before, after), sides, strict=True):
        for span, _ in sorted(source.forms, key=lambda form: -form[0].start):
            if layout := swaps.get(source.text(span)):
                blocks = lines[span.start].blocks
                lines[span.start : span.stop] = [
                    replace(onto.lines[at], index=span.start, blocks=blocks) for at in layout
                ]
    return sides


def _split(edit: LineEdit) -> Iterator[LineEdit]:
    """Split the imports and comments at each end of an edit into edits of their own."""
    if not edit.old:
        yield edit
        return
    cuts = []
    for lines in (edit.old, edit.new):
        head = len(list(takewhile(_is_import_or_comment, lines)))
        tail = len(list(takewhile(_is_import_or_comment, reversed(lines[head:]))))
        cuts.append((0, head, len(lines) - tail, len(lines)))
    olds, news = cuts
    for at in range(3):
        old, new = edit.old[olds[at] : olds[at + 1]], edit.new[news[at] : news[at + 1]]
        if old or new:
            yield LineEdit(edit.start + olds[at], old, new)


def _is_import_or_comment(line: Line) -> bool:
    return line.is_import or not line.code
