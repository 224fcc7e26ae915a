"""Build the content of the reports of `compare` and `sweep`: tables, charts and quotes."""

import shlex
from collections.abc import Callable, Iterator, Sequence

from topstitch.report.serving.headlines import comparison_headline, sweep_headline
from topstitch.report.serving.page import (
    UNKNOWN,
    Chart,
    Page,
    PageSection,
    Quote,
    Series,
    Table,
    number,
)
from topstitch.serving.checks.fidelity import FidelityResult
from topstitch.serving.checks.results import CheckResult
from topstitch.serving.checks.traits import TraitChange
from topstitch.serving.comparison import Comparison, Quality
from topstitch.serving.load.figures import Point
from topstitch.serving.load.speed import FigureChange
from topstitch.serving.load.workload import Workload
from topstitch.serving.measurement import Measurement
from topstitch.serving.operating_point import Sweep

_SHOWN_FAULTS = 10
_SHOWN_STRAYS = 3
_FIGURES = {
    "output_tokens_per_s": "Tokens/s in total",
    "request_tokens_per_s": "Tokens/s per request",
    "prompt_tokens_per_s": "Prompt tokens/s",
    "ttft_p50": "First token p50 (s)",
    "ttft_p95": "First token p95 (s)",
    "latency_p50": "Latency p50 (s)",
    "latency_p95": "Latency p95 (s)",
    "latency_p99": "Latency p99 (s)",
}
_CHARTED = ("output_tokens_per_s", "latency_p95", "request_tokens_per_s", "ttft_p95")
_SWEEP_COLUMNS = {
    "output_tokens_per_s": "Tokens/s",
    "request_tokens_per_s": "Per request",
    "ttft_p95": "TTFT p95 (s)",
    "latency_p50": "p50 (s)",
    "latency_p95": "p95 (s)",
    "latency_p99": "p99 (s)",
}
_FACTS: dict[str, Callable[[Measurement], str | None]] = {
    "Endpoints": lambda side: " ".join(side.endpoints),
    "Image": lambda side: side.image_digest,
    "Arguments": lambda side: shlex.join(side.args),
    "Model": lambda side: side.model,
    "Model revision": lambda side: side.model_revision,
}
_COSTS: dict[str, Callable[[Measurement], float | None]] = {
    "First start-up (s)": lambda side: side.first_startup_seconds,
    "Second start-up, compile cache kept (s)": lambda side: side.second_startup_seconds,
    "KV cache (tokens)": lambda side: side.kv_cache_tokens,
}


def sweep_page(sweep: Sweep) -> Page:
    """Build the report of a sweep: its headline, charts and a table for each server."""
    sections = [
        *(
            PageSection(each.name, [*_load_table(each.points), *_log(each)])
            for each in sweep.measurements
        ),
        *(
            PageSection(
                f"{each.url} alone{' (slow)' if each.lags else ''}", _load_table(each.points)
            )
            for side in sweep.measurements
            for each in side.replicas
            if each.points
        ),
        _setup(sweep.workload, sweep.measurements),
    ]
    verdict, charts = sweep_headline(sweep), _charts(sweep.measurements)
    return Page("Throughput against load", verdict, sweep.problems, sweep.notes, charts, sections)


def comparison_page(comparison: Comparison) -> Page:
    """Build the report of a comparison: its headline, checks, speed and samples."""
    sides = comparison.measurements
    header = ["Check", "Baseline", "Candidate", "Same text", "Verdict"]
    checks = Table(header, [_quality_row(each) for each in comparison.quality])
    samples = [
        f"{side.name}, {check.name}: {check.summary}."
        for side in sides
        for index, check in enumerate(side.checks)
        if check.fault_rate_bound or index >= len(comparison.quality)
    ]
    quotes = [quote for side in reversed(sides) for quote in (*_flagged(side), *_log(side))]
    sections = [
        PageSection("Quality", [checks, *samples, *quotes] if checks.rows else [*samples, *quotes]),
        PageSection("Fidelity", _fidelity_blocks(comparison.fidelity)),
        PageSection("Behaviour", _behaviour_blocks(comparison.behaviour)),
        *_speed_sections(comparison),
        PageSection("Costs", _cost_table(*sides)),
        _setup(comparison.workload, sides),
    ]
    return Page(
        "Candidate against baseline",
        comparison_headline(comparison),
        comparison.problems,
        comparison.notes,
        _charts(sides),
        [section for section in sections if section.blocks],
    )


def _load_table(points: Sequence[Point]) -> list[Table]:
    """Return the table of figures by concurrency, or nothing if there are no points."""
    header = ["Offered", "Running", "Waiting", *_SWEEP_COLUMNS.values(), "Failed", "Short", "Limit"]
    rows = [
        [
            *map(number, (point.concurrency, point.running, point.waiting)),
            *(_figure(point, name) for name in _SWEEP_COLUMNS),
            *map(number, (point.failed, point.short)),
            point.limit or UNKNOWN,
        ]
        for point in points
    ]
    return [Table(header, rows, is_numeric=True)] if rows else []


def _figure(point: Point, name: str) -> str:
    """Format one figure of a point, or say that the point is invalid."""
    return number(getattr(point.figures, name)) if point.is_valid else "invalid"


def _speed_sections(comparison: Comparison) -> Iterator[PageSection]:
    """Yield a section for each concurrency that compares the two sides' figures."""
    header = ["Figure", "Baseline", "Candidate", "Change", "Over repeats", "Noise"]
    for speed in comparison.speed:
        points = speed.baseline, speed.candidate
        rows = [
            [
                label,
                *(_figure(point, name) for point in points),
                *_change(speed.changes.get(name)),
            ]
            for name, label in _FIGURES.items()
        ]
        admitted = (f"{number(each.running)} / {number(each.waiting)}" for each in points)
        rows.append(["Running / waiting", *admitted, "", "", ""])
        table = Table(header, rows, is_numeric=True)
        yield PageSection(f"Speed at concurrency {speed.candidate.concurrency}", [table])
    for side in comparison.measurements:
        if len(side.points) > len(comparison.speed):
            yield PageSection(side.name, _load_table(side.points))


def _change(change: FigureChange | None) -> list[str]:
    """Return the cells for a figure's change: its percentage, its spread and the noise verdict."""
    if change is None:
        return [UNKNOWN] * 3
    noise = change.noise
    spread = UNKNOWN if noise.is_unknown else f"{noise.low:+z.1f}% to {noise.high:+z.1f}%"
    return [f"{change.percent:+z.1f}%", spread, noise.verdict]


def _fidelity_blocks(result: FidelityResult | None) -> list[str | Table | Quote]:
    """Return the report's text, table and quotes about the fidelity check."""
    if result is None or result.passed is None:
        return [f"Not judged: {result.summary}."] if result else []
    rows = [[each.where, number(each.tokens), f"{each.mean:.2%}"] for each in result.drifts]
    quotes = [
        Quote(f"{case.fault}. Asked: {case.prompt[:160]}", case.excerpt)
        for case in result.check.faulty[:_SHOWN_STRAYS]
    ]
    return [
        f"{'Passed' if result.passed else 'Failed'}: {result.summary}."
        f" {result.identical:,} of {len(result.cases):,} answers have the same text.",
        Table(["Answers", "Tokens compared", "Drift"], rows, is_numeric=True),
        *quotes,
    ]


def _behaviour_blocks(changes: Sequence[TraitChange]) -> list[str | Table]:
    """A count of the traits that both sides have, and a row for each of the others."""
    words = {True: "yes", False: "no", None: "unclear"}
    rows = [
        [each.candidate.name, words[each.baseline.holds], words[each.candidate.holds]]
        for each in changes
        if each.baseline.holds != each.candidate.holds
    ]
    had = [each for each in changes if each.baseline.holds]
    kept = sum(bool(each.candidate.holds) for each in had)
    summary = f"The candidate has {kept} of the {len(had)} traits that the baseline has."
    table = [Table(["The server", "Baseline", "Candidate"], rows)] if rows else []
    return [summary, *table] if changes else []


def _quality_row(quality: Quality) -> list[str]:
    """Return one check's row in the table that compares baseline and candidate."""

    def sound(check: CheckResult) -> str:
        """Say how many of a check's answers had no fault, or that it was not judged."""
        if not check.is_judged:
            return "not judged"
        return f"{len(check.cases) - len(check.faulty):,} of {len(check.cases):,} sound"

    verdict = "worse" if quality.is_worse else "not shown to be worse"
    if not quality.candidate.faulty:
        verdict = "sound"
    elif not (quality.candidate.is_judged or quality.is_worse):
        verdict = "not judged"
    elif quality.p_value is not None:
        verdict += f" (p = {quality.p_value:.2g})"
    same = f"{quality.identical:,} of {len(quality.candidate.cases):,}"
    return [
        quality.candidate.name,
        sound(quality.baseline),
        sound(quality.candidate),
        same,
        verdict,
    ]


def _flagged(side: Measurement) -> Iterator[Quote | str]:
    """Yield quotes of a server's first faulty answers in each check."""
    for check in side.checks:
        for case in check.faulty[:_SHOWN_FAULTS]:
            caption = f"{side.name}, {check.name}: {case.fault}. Asked: {case.prompt[:160]}"
            yield Quote(caption, case.excerpt)
        if (more := len(check.faulty) - _SHOWN_FAULTS) > 0:
            yield f"{more:,} more flagged answers of the {side.name} are in samples.json."


def _log(side: Measurement) -> list[Quote]:
    """Quote the end of a server's log, if one was kept."""
    return [Quote(f"The log of {side.name} ends:", side.log)] if side.log else []


def _cost_table(baseline: Measurement, candidate: Measurement) -> list[Table]:
    """Return the table that compares the two sides' costs, or nothing if none is known."""
    rows = []
    for label, figure in _COSTS.items():
        old, new = figure(baseline), figure(candidate)
        if old or new:
            change = f"{new / old - 1:+z.1%}" if old and new else UNKNOWN
            rows.append([label, number(old), number(new), change])
    return [Table(["Cost", "Baseline", "Candidate", "Change"], rows, True)] if rows else []


def _setup(workload: Workload, sides: Sequence[Measurement]) -> PageSection:
    """Build the section "What was measured": the method, and the facts about each server."""
    counted = next((each.prompt_tokens for side in sides for each in side.points), None)
    prompts = f"{counted:,.0f}" if counted else f"about {workload.input_tokens:,}"
    requests = ", ".join(f"{workload.requests_at(each):,}" for each in workload.concurrency)
    method = (
        f"Prompts of {prompts} tokens with unique prefixes, and answers forced to"
        f" {workload.output_tokens:,} tokens at temperature zero,"
        f" {'streamed' if workload.stream else 'not streamed'}. Requests to each endpoint, by"
        f" concurrency: {requests}. Repeats: {workload.repeats}; total throughput is the lowest."
    )
    rows = [
        [side.name if index == 0 else "", label, value]
        for side in sides
        for index, (label, value) in enumerate(_facts(side))
    ]
    planned = len(workload.concurrency) * workload.repeats
    shortfalls = [
        f"{side.name}: only {len(side.runs)} of those {planned} runs took place."
        for side in sides
        if len(side.runs) < planned
    ]
    facts = Table(["Server", "Fact", "Value"], rows)
    return PageSection("What was measured", [method, *shortfalls, facts])


def _facts(side: Measurement) -> list[tuple[str, str]]:
    """List the known facts about a server's set-up, as labels with values."""
    return [(label, value) for label, fact in _FACTS.items() if (value := fact(side))]


def _charts(sides: Sequence[Measurement]) -> list[Chart]:
    """Return a chart of each main figure against concurrency, with a line for each server."""
    charts = [
        Chart(_FIGURES[name], [Series(side.name, list(_values(side, name))) for side in sides])
        for name in _CHARTED
    ]
    return [chart for chart in charts if any(series.values for series in chart.series)]


def _values(side: Measurement, name: str) -> Iterator[tuple[int, float, float, float]]:
    """Yield each valid point's concurrency, its figure, and the figure's lowest and highest."""
    for point in side.points:
        values = [getattr(each, name) for each in (point.figures, *point.repeats)]
        if point.is_valid and None not in values:
            yield point.concurrency, values[0], min(values), max(values)
