"""A report's content, before it takes the form of text, Markdown or HTML."""

from collections.abc import Sequence
from dataclasses import dataclass

UNKNOWN = "-"


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    is_numeric: bool = False  # All columns but the first.


@dataclass(frozen=True)
class Quote:
    """Text from a model or a server, shown verbatim under a caption."""

    caption: str
    text: str


@dataclass(frozen=True)
class Series:
    """One line of a chart."""

    name: str
    # Concurrency, the figure, and its lowest and highest repeat.
    values: Sequence[tuple[int, float, float, float]]


@dataclass(frozen=True)
class Chart:
    title: str
    series: Sequence[Series]


@dataclass(frozen=True)
class Flame:
    """One box of a flame graph. `start` and `share` are fractions of its width."""

    name: str
    place: str
    depth: int
    start: float
    share: float
    hue: int


@dataclass(frozen=True)
class PageSection:
    title: str
    blocks: Sequence[str | Table | Quote]
    flames: Sequence[Flame] = ()  # Only HTML draws them.


@dataclass(frozen=True)
class Page:
    """A report's content, apart from the format that it is written in."""

    title: str
    verdict: str
    problems: Sequence[str]
    notes: Sequence[str]
    charts: Sequence[Chart]
    sections: Sequence[PageSection]


def number(value: float | None) -> str:
    """Format a figure for a report, with fewer decimals the larger it is."""
    if value is None:
        return UNKNOWN
    decimals = 0 if value >= 100 or isinstance(value, int) else 1 if value >= 10 else 2
    return f"{value:,.{3 if 0 < value < 1 else decimals}f}"
