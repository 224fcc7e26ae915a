"""Rows as aligned text and as Markdown."""

import re
from collections.abc import Sequence

from topstitch.report.terminal import printable

Rows = Sequence[Sequence[str]]


def text_table(rows: Rows) -> list[str]:
    cells = [[" ".join(cell.split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def markdown_table(rows: Rows) -> list[str]:
    """The first row is the header, and the cells are Markdown already."""
    header, *body = rows
    return [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body)]


def markdown_text(text: str) -> str:
    """Text that stays text: no markup, no new cell, and no mention that notifies someone."""
    escaped = re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(printable(text).split()))
    return re.sub(r"(?<!\w)@", "@<!-- -->", escaped)
