"""Detect broken answers, such as loops and leaked tokens, without flagging odd but valid ones."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from itertools import groupby
from operator import itemgetter

from topstitch.serving.checks.leaks import (
    has_invented_turn,
    has_special_token,
    has_undecoded_pieces,
)
from topstitch.serving.checks.salad import is_token_salad
from topstitch.serving.client.answer import Answer

_RULE = r"\-=_*#~+.\u2013\u2014\u2500-\u259f/"
_LONGEST_RULE = 160
_RULED_LINE = re.compile(rf"[{_RULE}|:^%;<>!\s]*")
_COMMENT = re.compile(r"\s*(#|//|/\*|--\s|<!--)")
_STROKE = re.compile(rf"([{_RULE}^])\1{{2,}}| {{2,}}")
# A title between two equal rules.
_BANNER = re.compile(rf"\s*(([{_RULE}])\2{{3,80}})\2? ?\w.{{0,80}}\1\s*")
# Dots that lead to a page number, a blank to fill in, or a progress bar.
_LEADER = re.compile(r"(?<!\.)\.{4,80}(?= ?\w)|(?<!_)_{4,80}(?!_)|(?<![▀-▟])[▀-▟]{4,60}(?![▀-▟])")
_RUN = re.compile(r"([^\s\d])\1{15}|(\d)\2{39}|\n{30}|\s{200}")
_REPEAT = re.compile(r"(.{2,240}?)\1{2,}", re.DOTALL)
_MARKS = re.compile(r"[!?.,;:\s\x00-\x1f\ufffd]+")
_LIST_NUMBER = re.compile(r"^ *\d+[.)] ", re.MULTILINE)
# The rows of a matrix or a game's board may well be alike.
_GRID_ROW = re.compile(
    r"^ *(?:\[(?:[^,\n]{1,12},){2,40}[^,\n]{1,12}\],?"
    r"|[|+]?(?: {0,3}(?:[^\s|+,&]{1,3}[ |+,&]|[|&])){4,40}[^\s|+,&]{0,3}) *$",
    re.MULTILINE,
)
_MOST_GRID_ROWS = 24
# Only the two ends of a longer answer are examined; degeneration shows there.
_READ_AT_EACH_END = 10_000


class FaultKind(StrEnum):
    REQUEST = "failed request"
    WRONG = "wrong answer"
    UNFAITHFUL = "unlike the baseline"
    EMPTY = "empty answer"
    RUN = "run of one character"
    LOOP = "looping phrase"
    MARKS = "only punctuation"
    UNDECODED = "undecoded tokens"
    SPECIAL_TOKEN = "special token"
    INVENTED_TURN = "invented next turn"
    SALAD = "token salad"
    CROSSED = "another request's answer"
    TOOL_MARKUP = "tool-call markup"
    CALL_ID = "tool call without its own id"

    @property
    def is_garbled(self) -> bool:
        """Whether the answer is garbled, rather than merely wrong or missing."""
        return self not in _NOT_GARBLED


_NOT_GARBLED = {FaultKind.REQUEST, FaultKind.WRONG, FaultKind.UNFAITHFUL, FaultKind.CALL_ID}


@dataclass(frozen=True)
class Fault:
    """What is wrong with one answer."""

    kind: FaultKind
    message: str


def wrong(message: str) -> Fault:
    """Return a fault for an answer that is readable but incorrect."""
    return Fault(FaultKind.WRONG, message)


def answer_fault(answer: Answer, prompt: str = "") -> Fault | None:
    """Return the fault of a failed request or of garbled reasoning or content, or None."""
    if answer.error:
        return Fault(FaultKind.REQUEST, answer.error)
    if answer.reasoning.strip():
        if kind := text_fault(answer.reasoning, prompt):
            return Fault(kind, f"{kind} in its reasoning")
        if answer.finish_reason == "length" and not answer.text.strip():
            return None  # The token limit cut off reasoning that had no fault.
    kind = text_fault(answer.text, prompt)
    is_thinking = answer.text.rfind("<think>") > answer.text.rfind("</think>")
    is_cut_off = answer.finish_reason == "length" and is_thinking and not answer.conclusion.strip()
    if not (kind or is_cut_off) and answer.conclusion != answer.text:
        kind = text_fault(answer.conclusion, prompt)
    if not kind and _MARKS.fullmatch(answer.conclusion) and not is_cut_off:
        kind = FaultKind.MARKS
    return Fault(kind, str(kind)) if kind else None


def text_fault(text: str, prompt: str = "") -> FaultKind | None:
    """Return the kind of fault that makes a text empty or garbled, or None.

    Special tokens that the prompt also holds, and a dialogue that it asks for, are not faults.
    """
    if not text.strip():
        return FaultKind.EMPTY
    if not re.search(r"[^\W_]", text) and re.search(r"(\S)\1{3}", text) and not _is_emoji(text):
        return FaultKind.RUN
    if len(text) > 2 * _READ_AT_EACH_END:
        text = f"{text[:_READ_AT_EACH_END]}\n{text[-_READ_AT_EACH_END:]}"
    if has_special_token(text, prompt):
        return FaultKind.SPECIAL_TOKEN
    if is_token_salad(text):
        return FaultKind.SALAD
    if has_undecoded_pieces(text, prompt):
        return FaultKind.UNDECODED
    if has_invented_turn(text, prompt):
        return FaultKind.INVENTED_TURN
    return _repetition(text)


def _is_emoji(text: str) -> bool:
    """Whether the text is only emoji, such as five stars, which is a valid answer."""
    return bool(re.fullmatch(r"[\s\u200d\u2600-\u2b55\ufe0f\U0001f000-\U0001faff]+", text))


def _repetition(text: str) -> FaultKind | None:
    """Detect a long run of one character or a looping phrase."""
    lines = list(_without_rules(text))
    whole = "\n".join(line for line, _ in lines)
    if _RUN.search(whole):
        return FaultKind.RUN
    # Code and tables repeat themselves for good reasons: a row of zeros, a column of N/A.
    passages = (group for is_prose, group in groupby(lines, itemgetter(1)) if is_prose)
    prose_loops = any(_loops("\n".join(line for line, _ in each), 40) for each in passages)
    bare = _GRID_ROW.sub("", _LIST_NUMBER.sub("", whole), _MOST_GRID_ROWS)
    return FaultKind.LOOP if prose_loops or _loops(bare, 200) else None


def _without_rules(text: str) -> Iterator[tuple[str, bool]]:
    """Yield each line with its horizontal rules shortened, and whether the line is prose."""
    in_code = False
    for line in text.split("\n"):
        in_code ^= line.lstrip().startswith("```")
        is_rule = (_RULED_LINE.fullmatch(line) and _STROKE.search(line)) or _BANNER.fullmatch(line)
        is_row = line.count("|") > 1 or "\u2502" in line
        if in_code or is_rule or is_row or _COMMENT.match(line) or line.startswith("    "):
            yield _STROKE.sub(_shortened, line), False
        else:
            yield _LEADER.sub(" ", line), True


def _shortened(stroke: re.Match[str]) -> str:
    """Reduce a drawn line, such as `-----`, to one character unless it is too long for one."""
    return stroke[0][0] if len(stroke[0]) <= _LONGEST_RULE else stroke[0]


def _loops(text: str, shortest: int) -> bool:
    """Whether a phrase repeats back to back over at least `shortest` characters."""
    for repeat in _REPEAT.finditer(" ".join(text.split()) + " "):
        whole, phrase = len(repeat[0]), len(repeat[1])
        if whole >= shortest and (whole >= 5 * phrase or phrase >= 30):
            return True
    return False
