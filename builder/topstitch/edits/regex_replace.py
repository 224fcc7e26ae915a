"""Replace what a regular expression matches."""

import json
import re
import subprocess
import sys
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from topstitch.edits.nearest import nearest_text
from topstitch.edits.occurrences import SourceText
from topstitch.edits.outcome import Outcome, conflict
from topstitch.edits.presence import ALREADY_THERE, DISTINCTIVE_LENGTH, proves_change
from topstitch.edits.text_edit import TextEdit, miscounted, uses_crlf
from topstitch.errors import InputError, OutsideError
from topstitch.yaml_source import Splice, spliced

MOST_SECONDS = 5.0
_MOST_MATCHES = 100_000
_GROUP = re.compile(r"\\(?:[1-9]\d?|g<\w+>)")
# Python cannot interrupt a match from another thread, so it runs in a process that can be killed.
_MATCHER = """
import itertools, json, re, sys
pattern, template, text, most = json.load(sys.stdin)
matches = itertools.islice(re.finditer(pattern, text, re.MULTILINE), most)
print(json.dumps([[*match.span(), match.expand(template)] for match in matches]))
"""


@dataclass(frozen=True)
class RegexReplace(TextEdit):
    """The edit that replaces the matches of a regular expression."""

    pattern: str
    template: str
    count: int = 1

    def change(self, text: str) -> str | Outcome:
        """Return the text with the matches replaced, or the outcome that says why not."""
        # Line ends are matched as \n, so that `$` and `.` mean the same in a CRLF file.
        is_crlf = uses_crlf(text) and r"\r" not in self.pattern
        plain = text.replace("\r\n", "\n") if is_crlf else text
        matches = _matches(self.pattern, self.template, plain)
        pending = [match for match in matches if not _is_done(plain, *match)]
        if len(matches) == self.count and not pending:
            return ALREADY_THERE if self._are_whole(plain, matches) else self._absent(plain)
        if not pending:
            return ALREADY_THERE if self._has_result(plain) else self._absent(plain)
        if self.count not in (len(pending), len(matches)) or len(matches) == _MOST_MATCHES:
            lines = (plain.count("\n", 0, start) + 1 for start, _, _ in pending)
            return miscounted(self.count, "the expression matches", len(pending), lines)
        if len(pending) < self.count:
            return conflict(f"only {len(pending)} of the {self.count} matches are still to change")
        # Offsets into `plain` fall behind those into `text` by one at each CRLF.
        ends = [m.start() - n for n, m in enumerate(re.finditer("\r\n", text))] if is_crlf else []
        splices = (
            Splice(
                start + bisect_left(ends, start),
                end + bisect_left(ends, end),
                new.replace("\n", "\r\n") if is_crlf else new,
            )
            for start, end, new in pending
        )
        return spliced(text, splices)

    def _has_result(self, text: str) -> bool:
        """Whether the text already holds what the template would produce."""
        try:
            fixed = [re.sub("", part, "") for part in _GROUP.split(self.template)]
        except re.error:
            return False  # What looked like a group was an escaped backslash and a digit.
        if len(fixed) == 1:
            whole = SourceText(self.file, text).find(fixed[0], "")
            return proves_change(fixed[0], len(whole), self.count)
        # Only text that the template adds to the pattern can show that the edit was made.
        brought = [part for part in fixed if part.strip() not in self.pattern.replace("\\", "")]
        if len("".join(brought).strip()) < DISTINCTIVE_LENGTH // 2:
            return False
        results = _matches(".*?".join(map(re.escape, fixed)), "", text)
        return len(results) == self.count and self._are_whole(text, results, known=fixed)

    def _are_whole(
        self, text: str, results: list[tuple[int, int, str]], known: Sequence[str] = ()
    ) -> bool:
        """Whether every apparent result of the edit is a whole match, outside any comment."""
        source = SourceText(self.file, text)
        # Where a group ends the new text, the end of the match is a guess.
        if "" in known:
            return True
        starts = ((text.find(new, max(0, end - len(new))), new) for _, end, new in results if new)
        spans = [(at, at + len(new)) for at, new in starts] or [each[:2] for each in results]
        return not any(source.flaw(start, end, "") for start, end in spans)

    def _absent(self, text: str) -> Outcome:
        """Build the conflict for a regex with nothing to change, showing the most similar text."""
        literal = re.sub(r"\\[A-Za-z][*+?]?|\[.*?\][*+?]?|\\(.)|[()^$*+?]", r"\1", self.pattern)
        near = nearest_text(literal.splitlines(), text.split("\n"))
        return conflict(f"the expression matches nothing to change{near}")


def _is_done(text: str, start: int, end: int, new: str) -> bool:
    """Whether a match lies inside its own replacement, and so was already edited."""
    offsets = (found.start() for found in re.finditer(f"(?={re.escape(text[start:end])})", new))
    return any(offset <= start and text.startswith(new, start - offset) for offset in offsets)


@lru_cache(maxsize=16)
def _matches(pattern: str, template: str, text: str) -> list[tuple[int, int, str]]:
    """Return the start, end and replacement of each match, found in a time-limited subprocess."""
    try:
        done = subprocess.run(
            [sys.executable, "-I", "-S", "-W", "ignore", "-c", _MATCHER],
            input=json.dumps([pattern, template, text, _MOST_MATCHES]).encode(),
            capture_output=True,
            timeout=MOST_SECONDS,
            check=True,
        )
    except subprocess.TimeoutExpired:
        raise InputError(
            f"the expression {pattern} ran past the limit of {MOST_SECONDS:g} s",
            "Avoid repeats inside repeats, such as (a+)+, or replace exact text.",
        ) from None
    except subprocess.CalledProcessError as error:
        reason = error.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise OutsideError(f"matching {pattern} failed: {reason or error.returncode}") from None
    return [(start, end, new) for start, end, new in json.loads(done.stdout)]
