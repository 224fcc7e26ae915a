"""One server's results, written down as they come, so that an early end loses none."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from topstitch.serving.checks.results import CheckResult
from topstitch.serving.load.samples import Run
from topstitch.serving.measurement import Measurement


class MeasurementRecorder:
    """Collects one server's `Measurement` as the results come in."""

    def __init__(self, name: str):
        self.name = name
        self.measurement = Measurement(name=name)

    def note(self, **fields: Any) -> None:
        """Set fields of the measurement."""
        self.measurement = replace(self.measurement, **fields)

    def add_check(self, check: CheckResult) -> None:
        self.note(checks=(*self.measurement.checks, check))
        self.add_refused(check.refused_fields)

    def add_run(self, run: Run) -> None:
        self.note(runs=(*self.measurement.runs, run))

    def add_refused(self, fields: Iterable[str]) -> None:
        """Record optional request fields that the server refused."""
        self.note(refused_fields=tuple(sorted({*self.measurement.refused_fields, *fields})))
