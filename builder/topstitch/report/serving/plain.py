"""A page for the terminal, or as Markdown."""

import re
from textwrap import indent

from topstitch.report.serving.page import Page, Quote, Table
from topstitch.report.tables import markdown_text
from topstitch.report.terminal import printable


def page_text(page: Page, *, verdict_first: bool = False) -> str:
    """Format a page for the terminal.

    By default the verdict comes last, where the eye is when the command ends.
    """
    parts = [
        f"{section.title}\n" + indent("\n\n".join(map(_block_text, section.blocks)), "  ")
        for section in page.sections
    ]
    notes = (f"note: {note}" for note in page.notes)
    problems = (f"failed: {problem}" for problem in page.problems)
    if verdict_first:
        return printable("\n\n".join(["\n".join([page.verdict, *problems, *notes]), *parts]))
    return printable("\n\n".join([*parts, "\n".join([*notes, *problems, page.verdict])]))


def page_markdown(page: Page) -> str:
    remarks = [
        *(f"- **Failed:** {markdown_text(problem)}" for problem in page.problems),
        *(f"- {markdown_text(note)}" for note in page.notes),
    ]
    parts = [f"# {page.title}", f"**{markdown_text(page.verdict)}**", "\n".join(remarks)]
    for section in page.sections:
        parts += [f"## {markdown_text(section.title)}", *map(_block_markdown, section.blocks)]
    return printable("\n\n".join(filter(None, parts)) + "\n")


def _block_text(block: str | Table | Quote) -> str:
    """Format a paragraph, a quote or a table as plain text."""
    if isinstance(block, Quote):
        return f"{' '.join(block.caption.split())}\n{indent(block.text, '| ', lambda line: True)}"
    if isinstance(block, str):
        return block
    rows = [block.header, *block.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.rjust(width) if block.is_numeric and index else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    )


def _block_markdown(block: str | Table | Quote) -> str:
    """Format a paragraph, a quote or a table as Markdown."""
    if isinstance(block, Quote):
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", block.text))])
        return f"{markdown_text(block.caption)}\n\n{fence}text\n{block.text}\n{fence}"
    if isinstance(block, str):
        return markdown_text(block)
    rule = ["---", *["--:" if block.is_numeric else "---"] * (len(block.header) - 1)]
    header, *rows = ([*map(markdown_text, row)] for row in (block.header, *block.rows))
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
