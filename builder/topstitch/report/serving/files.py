"""Every form of a comparison or a sweep."""

import json
from pathlib import Path

from topstitch.files.atomic import write_atomically
from topstitch.report.serving.content import comparison_page, sweep_page
from topstitch.report.serving.documents import Json, comparison_json, samples_json, sweep_json
from topstitch.report.serving.html import page_html
from topstitch.report.serving.page import Page
from topstitch.report.serving.plain import page_markdown, page_text
from topstitch.serving.comparison import Comparison
from topstitch.serving.operating_point import Sweep

Measured = Comparison | Sweep


def summary_text(measured: Measured) -> str:
    return page_text(_page(measured))


def summary_json(measured: Measured) -> Json:
    return sweep_json(measured) if isinstance(measured, Sweep) else comparison_json(measured)


def write_reports(measured: Measured, folder: Path) -> list[Path]:
    """Write samples.json, report.md and report.html, and return their paths."""
    samples, markdown, html = (
        folder / name for name in ("samples.json", "report.md", "report.html")
    )
    raw = samples_json(measured.workload, measured.measurements)
    write_atomically(samples, [json.dumps(raw).encode()])
    page = _page(measured)
    write_atomically(markdown, [page_markdown(page).encode()])
    write_atomically(html, [page_html(page).encode()])
    return [samples, markdown, html]


def _page(measured: Measured) -> Page:
    return sweep_page(measured) if isinstance(measured, Sweep) else comparison_page(measured)
