"""Summarise a comparison, a sweep or a diagnosis, and write its report files."""

import json
from contextlib import suppress
from pathlib import Path

from topstitch.diagnosing.result import Diagnosis
from topstitch.errors import InputError, Place
from topstitch.files.guard import checksum, checksums_now, file_checksum
from topstitch.files.journal import undo_interrupted
from topstitch.files.transaction import all_or_nothing
from topstitch.report.serving.content import comparison_page, sweep_page
from topstitch.report.serving.diagnosis import diagnosis_json, diagnosis_page, speedscope_json
from topstitch.report.serving.documents import Json, comparison_json, samples_json, sweep_json
from topstitch.report.serving.html import page_html
from topstitch.report.serving.page import Page
from topstitch.report.serving.plain import page_markdown, page_text
from topstitch.serving.comparison import Comparison
from topstitch.serving.operating_point import Sweep

Measured = Comparison | Sweep | Diagnosis

_SAMPLES, _MARKDOWN, _HTML, _STACKS = "samples.json", "report.md", "report.html", "speedscope.json"
_NAMES = _SAMPLES, _MARKDOWN, _HTML, _STACKS
_REMEDY = "Choose another --output, or move the file away."


def summary_text(measured: Measured) -> str:
    """Format a sweep, a comparison or a diagnosis for the terminal."""
    return page_text(_page(measured), verdict_first=isinstance(measured, Diagnosis))


def summary_json(measured: Measured) -> Json:
    """Convert a sweep, a comparison or a diagnosis to JSON."""
    if isinstance(measured, Diagnosis):
        return diagnosis_json(measured)
    return sweep_json(measured) if isinstance(measured, Sweep) else comparison_json(measured)


def require_replaceable(folder: Path) -> None:
    """Raise unless the files that the reports would replace are as an earlier run wrote them."""
    undo_interrupted(folder)
    samples: object = None
    with suppress(OSError, ValueError, RecursionError):
        samples = json.loads((folder / _SAMPLES).read_bytes())
    for name in (name for name in _NAMES if (folder / name).exists()):
        if not (isinstance(samples, dict) and samples.keys() >= {"version", "workload", "servers"}):
            raise InputError("it is not an earlier report", _REMEDY, Place(folder / name))
        if not isinstance(checksums := samples.get("reports", {}), dict):
            raise InputError("its `reports` are damaged", _REMEDY, Place(folder / _SAMPLES))
        recorded = checksums.get(name)
        if name == _STACKS and not recorded:
            raise InputError("it is not an earlier report", _REMEDY, Place(folder / name))
        if recorded and recorded != file_checksum(folder / name):
            raise InputError("the report was edited", _REMEDY, Place(folder / name))


def write_reports(measured: Measured, folder: Path) -> list[Path]:
    """Write samples.json, report.md, report.html and any stacks, and return their paths."""
    as_read = checksums_now([folder / name for name in _NAMES])
    require_replaceable(folder)
    page = _page(measured)
    reports = {_MARKDOWN: page_markdown(page).encode(), _HTML: page_html(page).encode()}
    samples = samples_json(measured.workload, measured.measurements)
    if isinstance(measured, Diagnosis):
        samples["diagnosis"] = diagnosis_json(measured)
        if measured.threads:
            reports[_STACKS] = json.dumps(speedscope_json(measured)).encode()
    samples["reports"] = {name: checksum(data) for name, data in reports.items()}
    contents = {_SAMPLES: json.dumps(samples).encode(), **reports}
    folder.mkdir(parents=True, exist_ok=True)
    with all_or_nothing(folder, as_read) as changes:
        changes.write_all({folder / name: data for name, data in contents.items()})
        if _STACKS not in contents and (folder / _STACKS).exists():
            # An earlier run's stacks would be mistaken for this run's.
            changes.remove(folder / _STACKS)
    return [folder / name for name in contents]


def _page(measured: Measured) -> Page:
    """Build the report's page for a sweep, a comparison or a diagnosis."""
    if isinstance(measured, Diagnosis):
        return diagnosis_page(measured)
    return sweep_page(measured) if isinstance(measured, Sweep) else comparison_page(measured)
