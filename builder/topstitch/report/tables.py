"""Rows as aligned text and as Markdown."""

import re
from collections.abc import Sequence

from topstitch.report.terminal import printable

Rows = Sequence[Sequence[str]]


def text_table(rows: Rows) -> list[str]:
    """Lay rows out as indented lines with aligned columns."""
    cells = [[" ".join(cell.split()) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def markdown_table(rows: Rows) -> list[str]:
    """Format rows as a Markdown table. The first is the header, and cells are not escaped."""
    header, *body = rows
    return [f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body)]


def markdown_text(text: str) -> str:
    """Escape text for Markdown, so that it makes no markup, new table cell or @-mention."""
    escaped = re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", " ".join(printable(text).split()))
    return re.sub(r"(?<!\w)@", "@<!-- -->", escaped)
