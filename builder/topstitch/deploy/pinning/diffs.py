"""The diff that `pin --dry-run` prints."""

import io
import re
from collections.abc import Iterable, Iterator

from topstitch.deploy.pinning.pins import FileEdit
from topstitch.deploy.pinning.uses import with_line_feeds
from topstitch.yaml_source import Splice, spliced

_WORD = re.compile(r"""[^\s"',]+""")
_FIRST_KEY = re.compile(r"""[\s-]*(?:(?:export|ARG) +)?["']?[A-Za-z_]\w{0,40}["']?(?:=|: +)""")
_DEFAULT_START = re.compile(r"\$\{\w+:?[-=]|--(?:platform|from)=")
# A setting, a flag, a link, a name for a secret, or a long word that could be one.
_MAY_BE_SECRET = re.compile(
    r"""=|(?<![\w-])--?\w|\w["']?: *\S|://|\w{16}|(?i:token|secret|pass|key|credential|auth|env)"""
)


def diff_of(edits: Iterable[FileEdit]) -> str:
    """A unified diff with no context lines and no other settings, since those may be secrets."""
    lines: list[str] = []
    for edit in edits:
        if edit.splices:
            lines += [f"--- {edit.document.file}\n", f"+++ {edit.document.file}\n", *_hunks(edit)]
    unended = "\n\\ No newline at end of file\n"
    return "".join(line if line.endswith("\n") else line + unended for line in lines)


def _hunks(edit: FileEdit) -> Iterator[str]:
    """Yield the lines of a file's diff hunks.

    They are built from the splices, since comparing the two texts takes quadratic time.
    """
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
        images = _image_parts(edit, splices)
        yield from (f"-{_without_settings(line, images)}" for line in old)
        yield from (f"+{_without_settings(line, images)}" for line in new)
        added += len(new) - len(old)


def _image_parts(edit: FileEdit, splices: list[Splice]) -> re.Pattern[str]:
    """A pattern for the words that the splices take out or put in."""
    texts = [(edit.document.text[each.start : each.end], each.text) for each in splices]
    words = {word for pair in texts for text in pair for word in _WORD.findall(text)}
    choices = "|".join(map(re.escape, sorted(words, key=len, reverse=True)))
    return re.compile(rf"(?<!\w)(?:{choices})(?!\w)")


def _without_settings(line: str, image_parts: re.Pattern[str]) -> str:
    """Mask all of a line but its first key and the image, if the rest could hold a secret."""
    key = _FIRST_KEY.match(line)
    start, end = key.end() if key else 0, len(line.rstrip("\r\n"))
    parts = image_parts.findall(line[start:end])
    gaps = [_DEFAULT_START.sub("", gap) for gap in image_parts.split(line[start:end])]
    has_other_value = key is not None and re.search(r"\w", gaps[0]) is not None
    if not has_other_value and not any(map(_MAY_BE_SECRET.search, gaps)):
        return line
    shown = [" *** " if re.search(r"\w", gap) else gap for gap in gaps]
    inner = "".join(gap + part for gap, part in zip(shown, [*parts, ""], strict=True))
    return line[:start] + inner.strip(" ") + line[end:]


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
    """Format a line range for a unified diff's `@@` header."""
    return str(first) if count == 1 else f"{first - (not count)},{count}"
