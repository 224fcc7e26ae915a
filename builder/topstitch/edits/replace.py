"""Replace exact text where it matches whole tokens."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from topstitch.edits.nearest import nearest_text
from topstitch.edits.occurrences import SourceText, Span
from topstitch.edits.outcome import Outcome, conflict
from topstitch.edits.presence import ALREADY_THERE, proves_change, whole_words
from topstitch.edits.text_edit import TextEdit, miscounted, with_line_ends_of
from topstitch.yaml_source import Splice, spliced

_WIDEST_QUOTE = 200


@dataclass(frozen=True)
class Replace(TextEdit):
    """The edit that replaces an exact text."""

    old: str
    new: str
    count: int = 1

    def change(self, text: str) -> str | Outcome:
        """Return the text with `old` replaced by `new`, or the outcome that says why not."""
        old, new = with_line_ends_of(text, self.old, self.new)
        source = SourceText(self.file, text)
        done = source.find(new, old)
        pending = source.find(old, new)
        if old in new:
            # A match inside the new text is the edit's own result.
            pending = _outside(pending, list(source.spans_of(new)))
        if len(pending) == self.count:
            return self._replaced(text, pending, old, new)
        if pending:
            lines = (source.line_at(start)[0] for start, _ in pending)
            return miscounted(self.count, "the text occurs", len(pending), lines)
        if old in new and len(done) == self.count:
            return ALREADY_THERE
        partial = _outside(list(source.spans_of(old)), done)
        # If upstream has extended the old code, new text found elsewhere is not from this edit.
        is_extended = any(source.cuts_expression(*span, new) for span in partial)
        # New text that is part of the old proves nothing: upstream may have changed the rest.
        is_telling = not is_extended and not whole_words(new).search(old)
        if is_telling and proves_change(new, len(done), self.count):
            return ALREADY_THERE
        for start, end in partial:
            if flaw := source.flaw(start, end, new):
                return _not_whole("the text", flaw, source, start, end)
        near = nearest_text(self.old.splitlines(), text.replace("\r\n", "\n").split("\n"))
        return conflict(f"the text to replace is not there{near}")

    def change_back(self, text: str) -> str:
        """Put `old` back in place of `new`, if that occurs the expected number of times."""
        old, new = with_line_ends_of(text, self.old, self.new)
        done = SourceText(self.file, text).find(new, old)
        return spliced(text, (Splice(*at, old) for at in done)) if len(done) == self.count else text

    def _replaced(self, text: str, spans: Sequence[Span], old: str, new: str) -> str | Outcome:
        """Put `new` at each span. Return a conflict if an adjacent operator would split it."""
        result = SourceText(self.file, spliced(text, (Splice(*span, new) for span in spans)))
        for number, (start, _) in enumerate(spans):
            start += number * (len(new) - len(old))
            # `a or b` in place of the `a` of `a and c` does not mean `(a or b) and c`.
            if result.cuts_expression(start, start + len(new), old):
                flaw = "would be split by the operator beside it"
                return _not_whole("the new text", flaw, result, start, start + len(new))
        return result.text


def _outside(spans: Sequence[Span], others: Sequence[Span]) -> list[Span]:
    """The spans that overlap none of `others`, which are in order and equally long."""
    ends = [end for _, end in others]
    return [
        (start, end)
        for start, end in spans
        if (at := bisect_right(ends, start)) == len(ends) or others[at][0] >= end
    ]


def _not_whole(what: str, flaw: str, source: SourceText, start: int, end: int) -> Outcome:
    """Build the conflict for a partial match, quoting its line."""
    number, line = source.line_at(max(start, len(source.text[:end].rstrip()) - 1))
    return conflict(
        f"{what} {flaw} in `{line[:_WIDEST_QUOTE]}` (line {number}); "
        "if that place is meant, write all of it in `replace` and `with`"
    )
