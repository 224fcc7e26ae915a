"""Show expected text beside the text in the image that is most like it."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Sequence

_MOST_LINES_SHOWN = 24
_WIDEST_LINE = 200
# Bounds on the work, so that a conflict in a huge or repetitive file is reported at once.
_MOST_LINES_COMPARED = 400
_COMMONEST_LINE = 200
_MOST_LINES_SEARCHED = 20_000


def nearest_text(wanted: Sequence[str], lines: Sequence[str], near: int = 0) -> str:
    """Format the end of a conflict note, which compares `wanted` with the most similar lines.

    Return an empty string if no lines are similar.
    """
    wanted = wanted[:_MOST_LINES_COMPARED]
    start = _likeliest_start(wanted, lines, near)
    if start is None:
        return ""
    slack = min(len(wanted) - 1, 10)
    first = max(0, start - slack)
    window = lines[first : max(start, 0) + len(wanted) + slack]
    steps = difflib.SequenceMatcher(None, wanted, window, autojunk=False).get_opcodes()
    rows: list[tuple[str, int | None, str]] = []
    for at, (verb, low, high, begin, end) in enumerate(steps):
        if verb == "equal":
            rows += [("", first + line, window[line]) for line in range(begin, end)]
            continue
        # The window is wider than the text, so its margins do not count as differences.
        if len(steps) == 1:
            begin, end = max(start, 0) - first, min(end, max(start, 0) - first + high)
        elif at == 0:
            begin = max(begin, end - (high - low))
        elif at == len(steps) - 1:
            end = min(end, begin + (high - low))
        rows += [("patch", None, text) for text in wanted[low:high]]
        rows += [("image", first + line, window[line]) for line in range(begin, end)]
    number = next((number for _, number, _ in rows if number is not None), 0)
    return f"; the nearest text is at line {number + 1}:\n{_table(rows)}"


def _likeliest_start(wanted: Sequence[str], lines: Sequence[str], near: int) -> int | None:
    """Find where the text most likely starts, by shared lines. Rare lines weigh more."""
    index: defaultdict[str, list[int]] = defaultdict(list)
    for at, line in enumerate(lines):
        index[line.strip()[:_WIDEST_LINE]].append(at)
    index.pop("", None)
    texts = [line.strip()[:_WIDEST_LINE] for line in wanted]
    if not any(text in index for text in texts):
        longest = max(texts, key=len, default="")
        known = list(index)[:_MOST_LINES_SEARCHED]
        close = [text for text in known if longest and longest in text]
        close = close or difflib.get_close_matches(longest, known, 1, 0.5)
        texts = [close[0] if close and text == longest else text for text in texts]
    votes: Counter[int] = Counter()
    for offset, text in enumerate(texts):
        places = index.get(text, [])
        for at in places[:_COMMONEST_LINE]:
            votes[at - offset] += _COMMONEST_LINE // len(places) + 1
    return max(votes, key=lambda start: (votes[start], -abs(start - near)), default=None)


def _table(rows: list[tuple[str, int | None, str]]) -> str:
    """Format the comparison from just above its first difference, with line numbers."""
    first = next((at for at, (side, _, _) in enumerate(rows) if side), 0)
    shown = rows[max(0, first - 3) :][:_MOST_LINES_SHOWN]
    differing = [text for side, _, text in shown if side]
    is_only_spacing = len({"".join(text.split()) for text in differing}) < len(set(differing))
    return "\n".join(
        f"{side:5} {'' if number is None else number + 1:>5} | "
        + _visible(text[:_WIDEST_LINE], is_only_spacing and bool(side))
        for side, number, text in shown
    )


def _visible(text: str, marks_spacing: bool) -> str:
    """Escape unprintable characters and, with `marks_spacing`, show spaces and tabs as marks."""
    text = text.replace(" ", "·").replace("\t", "→") if marks_spacing else text.expandtabs(4)
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
