"""A page as one HTML file, with SVG charts and no script."""

import math
from dataclasses import dataclass
from importlib.resources import files

import jinja2

from topstitch.report.serving.page import Chart, Page, number
from topstitch.report.terminal import printable

_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 440, 14, 214
_CLOSEST_LABELS = 30


@dataclass(frozen=True)
class _Axes:
    """A chart's axes. Load is logarithmic, since sweeps double it; figures start at zero."""

    loads: list[int]
    step: float
    steps: int

    def x(self, load: int) -> float:
        """Convert a concurrency to its horizontal position in the chart."""
        span = math.log(self.loads[-1] / self.loads[0])
        share = math.log(load / self.loads[0]) / span if span else 0.5
        return round(_LEFT + 14 + share * (_RIGHT - _LEFT - 28), 1)

    def y(self, value: float) -> float:
        """Convert a figure's value to its vertical position in the chart."""
        return round(_BOTTOM - value / (self.step * self.steps) * (_BOTTOM - _TOP), 1)

    @property
    def labelled_loads(self) -> list[int]:
        """The concurrencies that get a label, leaving out those too close to the last one."""
        labelled = self.loads[:1]
        for load in self.loads:
            if self.x(load) - self.x(labelled[-1]) >= _CLOSEST_LABELS:
                labelled.append(load)
        return labelled

    @property
    def levels(self) -> list[tuple[float, str]]:
        """The height and label of each horizontal grid line."""
        values = (self.step * index for index in range(self.steps + 1))
        return [(self.y(value), f"{value:,.9g}") for value in values]


def page_html(page: Page) -> str:
    """Render a report's page as one HTML document."""
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = environment.from_string(files(__package__).joinpath("page.html").read_text("utf-8"))
    frame = {"left": _LEFT, "right": _RIGHT, "bottom": _BOTTOM}
    return printable(template.render(page=page, axes_of=_axes, number=number, **frame))


def _axes(chart: Chart) -> _Axes:
    """Choose a chart's axes: its concurrencies, and a round step for about five levels."""
    values = [value for series in chart.series for value in series.values]
    highest = max(high for *_, high in values) or 1
    magnitude = 10.0 ** math.floor(math.log10(highest / 5))
    step = next(magnitude * each for each in (1, 2, 5, 10, 20) if magnitude * each * 5 >= highest)
    return _Axes(sorted({load for load, *_ in values}), step, math.ceil(highest / step))
