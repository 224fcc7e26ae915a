"""Tell a broken answer from an odd but sound one."""

import re
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from topstitch.serving.answer import Answer

EMPTY = "empty answer"
RUN = "run of one character"
LOOP = "looping phrase"
MARKS = "only punctuation"
# How the fault of an answer begins when it is rubbish, and not merely wrong or absent.
GARBLED = (EMPTY, RUN, LOOP, MARKS)

_RULE = r"\-=_*#~+.\u2013\u2014\u2500-\u259f/"
_LONGEST_RULE = 160
_RULED_LINE = re.compile(rf"[{_RULE}|:^%;<>!\s]*")
_COMMENT = re.compile(r"\s*(#|//|/\*|--\s|<!--)")
_STROKE = re.compile(rf"([{_RULE}^])\1{{2,}}| {{2,}}")
# A title between two equal rules.
_BANNER = re.compile(rf"\s*(([{_RULE}])\2{{3,80}})\2? ?\w.{{0,80}}\1\s*")
# Dots that lead to a page number, or a blank to fill in.
_LEADER = re.compile(r"(?<!\.)\.{4,80}(?= ?\w)|(?<!_)_{4,80}(?!_)")
_RUN = re.compile(r"([^\s\d])\1{15}|(\d)\2{39}|\n{30}|\s{200}")
_REPEAT = re.compile(r"(.{2,240}?)\1{2,}", re.DOTALL)
_MARKS = re.compile(r"[!?.,;:\s\x00-\x1f\ufffd]+")
_LIST_NUMBER = re.compile(r"^ *\d+[.)] ", re.MULTILINE)
# The rows of a matrix or a game's board may well be alike.
_GRID_ROW = re.compile(r"^ *\[(?:[^,\n]{1,12},){2,40}[^,\n]{1,12}\],? *$", re.MULTILINE)
_MOST_GRID_ROWS = 24
# Only the two ends of a longer answer are examined; degeneration shows there.
_READ_AT_EACH_END = 10_000


def answer_fault(answer: Answer) -> str | None:
    if answer.error:
        return answer.error
    if answer.reasoning.strip():
        if fault := text_fault(answer.reasoning):
            return f"{fault} in its reasoning"
        if answer.finish_reason == "length" and not answer.text.strip():
            return None  # The token limit cut off reasoning that had no fault.
    is_thinking = answer.text.rfind("<think>") > answer.text.rfind("</think>")
    if answer.finish_reason == "length" and is_thinking and not answer.conclusion.strip():
        return text_fault(answer.text)
    fault = text_fault(answer.text) or text_fault(answer.conclusion)
    return fault or (MARKS if _MARKS.fullmatch(answer.conclusion) else None)


def text_fault(text: str) -> str | None:
    if not text.strip():
        return EMPTY
    if not re.search(r"[^\W_]", text) and re.search(r"(\S)\1{3}", text):
        return RUN
    if len(text) > 2 * _READ_AT_EACH_END:
        text = f"{text[:_READ_AT_EACH_END]}\n{text[-_READ_AT_EACH_END:]}"
    lines = list(_without_rules(text))
    whole = "\n".join(line for line, _ in lines)
    if _RUN.search(whole):
        return RUN
    # Code and tables repeat themselves for good reasons: a row of zeros, a column of N/A.
    passages = (group for is_prose, group in groupby(lines, itemgetter(1)) if is_prose)
    prose_loops = any(_loops("\n".join(line for line, _ in each), 40) for each in passages)
    bare = _GRID_ROW.sub("", _LIST_NUMBER.sub("", whole), _MOST_GRID_ROWS)
    return LOOP if prose_loops or _loops(bare, 200) else None


def _without_rules(text: str) -> Iterator[tuple[str, bool]]:
    """Each line with its rules shortened to one stroke, and whether it is prose."""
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
    return stroke[0][0] if len(stroke[0]) <= _LONGEST_RULE else stroke[0]


def _loops(text: str, shortest: int) -> bool:
    for repeat in _REPEAT.finditer(" ".join(text.split()) + " "):
        whole, phrase = len(repeat[0]), len(repeat[1])
        if whole >= shortest and (whole >= 5 * phrase or phrase >= 30):
            return True
    return False
