"""The diff that `pin --dry-run` prints."""

import io
from collections.abc import Iterable, Iterator

from topstitch.deploy.pinning.pins import FileEdit
from topstitch.deploy.pinning.uses import with_line_feeds
from topstitch.yaml_source import Splice, spliced


def diff_of(edits: Iterable[FileEdit]) -> str:
    """It has no context lines, since those often hold secrets."""
    lines: list[str] = []
    for edit in edits:
        if edit.splices:
            lines += [f"--- {edit.document.file}\n", f"+++ {edit.document.file}\n", *_hunks(edit)]
    unended = "\n\\ No newline at end of file\n"
    return "".join(line if line.endswith("\n") else line + unended for line in lines)


def _hunks(edit: FileEdit) -> Iterator[str]:
    """From the splices, since comparing the two texts takes quadratic time."""
    document, added = edit.document, 0
    starts = [*document.line_starts, len(document.text)]
    for first, last, splices in _runs(edit):
        start = starts[first - 1]
        text = document.text[start : starts[last]]
        moved = [Splice(each.start - start, each.end - start, each.text) for each in splices]
        old, new = _lines(text), _lines(spliced(text, moved))
        if old[0] == new[0]:  # A field was added below this line.
            first, old, new = first + 1, old[1:], new[1:]
        yield f"@@ -{_range(first, len(old))} +{_range(first + added, len(new))} @@\n"
        yield from (f"-{line}" for line in old)
        yield from (f"+{line}" for line in new)
        added += len(new) - len(old)


def _runs(edit: FileEdit) -> list[tuple[int, int, list[Splice]]]:
    """The first and last line of each run of changed lines, with its splices."""
    runs: list[tuple[int, int, list[Splice]]] = []
    for splice in edit.splices:
        first, last = map(edit.document.line_at, (splice.start, splice.end))
        splices: list[Splice] = []
        if runs and first <= runs[-1][1] + 1:
            first, _, splices = runs.pop()
        splices.append(splice)
        runs.append((first, last, splices))
    return runs


def _lines(text: str) -> list[str]:
    return io.StringIO(with_line_feeds(text), newline="\n").readlines()


def _range(first: int, count: int) -> str:
    return str(first) if count == 1 else f"{first - (not count)},{count}"
