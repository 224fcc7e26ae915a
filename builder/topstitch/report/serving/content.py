"""What the reports of `compare` and `sweep` say."""

import shlex
from collections.abc import Callable, Iterator, Sequence

from topstitch.report.serving.page import Chart, Page, PageSection, Quote, Series, Table
from topstitch.serving.comparison import Change, Comparison, Quality
from topstitch.serving.figures import Point
from topstitch.serving.findings import CheckResult
from topstitch.serving.measurement import Measurement
from topstitch.serving.operating_point import Sweep
from topstitch.serving.workload import Workload

_UNKNOWN = "-"
_SHOWN_FAULTS = 10
_INCOMPLETE = "Incomplete: the run ended early, so there is no verdict."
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
    is_complete = all(each.is_complete for each in sweep.measurements)
    verdict = "No operating point can be recommended." if is_complete else _INCOMPLETE
    if best := sweep.recommended:
        figures, several = best.point.figures, len(sweep.measurements) > 1
        verdict = (
            f"Run {f'the profile {best.measurement.name} ' if several else ''}at concurrency"
            f" {best.point.concurrency}: {number(figures.output_tokens_per_s)} tokens/s, with a p95"
            f" latency of {number(figures.latency_p95)} s; {best.reason}."
        )
    sections = [
        *(PageSection(each.name, [*_load_table(each), *_log(each)]) for each in sweep.measurements),
        _setup(sweep.workload, sweep.measurements),
    ]
    charts = _charts(sweep.measurements)
    return Page("Throughput against load", verdict, sweep.problems, sweep.notes, charts, sections)


def comparison_page(comparison: Comparison) -> Page:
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
        *_speed_sections(comparison),
        PageSection("Costs", _cost_table(*sides)),
        _setup(comparison.workload, sides),
    ]
    return Page(
        "Candidate against baseline",
        _comparison_verdict(comparison),
        comparison.problems,
        comparison.notes,
        _charts(sides),
        [section for section in sections if section.blocks],
    )


def number(value: float | None) -> str:
    if value is None:
        return _UNKNOWN
    decimals = 0 if value >= 100 or isinstance(value, int) else 1 if value >= 10 else 2
    return f"{value:,.{3 if 0 < value < 1 else decimals}f}"


def _comparison_verdict(comparison: Comparison) -> str:
    if not all(side.is_complete for side in comparison.measurements):
        return _INCOMPLETE
    if comparison.baseline.problems:
        return "The two cannot be compared, since the baseline could not be measured."
    if comparison.problems:
        return "The candidate does not pass."
    changes = ", ".join(
        f"{each.changes['output_tokens_per_s'].percent:+z.0f}% at {each.candidate.concurrency}"
        for each in comparison.speed
    )
    failing = ", ".join(check.name for check in comparison.candidate.checks if not check.passed)
    standing = f"is not shown to be worse, though it fails {failing}" if failing else "passes"
    return f"The candidate {standing}. Throughput, by concurrency: {changes}."


def _load_table(side: Measurement) -> list[Table]:
    header = ["Offered", "Running", "Waiting", *_SWEEP_COLUMNS.values(), "Failed", "Short", "Limit"]
    rows = [
        [
            *map(number, (point.concurrency, point.running, point.waiting)),
            *(_figure(point, name) for name in _SWEEP_COLUMNS),
            *map(number, (point.failed, point.short)),
            point.limit or _UNKNOWN,
        ]
        for point in side.points
    ]
    return [Table(header, rows, is_numeric=True)] if rows else []


def _figure(point: Point, name: str) -> str:
    return number(getattr(point.figures, name)) if point.is_valid else "invalid"


def _speed_sections(comparison: Comparison) -> Iterator[PageSection]:
    header = ["Figure", "Baseline", "Candidate", "Change", "Over repeats"]
    for speed in comparison.speed:
        points = speed.baseline, speed.candidate
        repeats = min(len(point.repeats) for point in points)
        rows = [
            [
                label,
                *(_figure(point, name) for point in points),
                *_change(speed.changes.get(name), repeats),
            ]
            for name, label in _FIGURES.items()
        ]
        admitted = (f"{number(each.running)} / {number(each.waiting)}" for each in points)
        rows.append(["Running / waiting", *admitted, "", ""])
        table = Table(header, rows, is_numeric=True)
        yield PageSection(f"Speed at concurrency {speed.candidate.concurrency}", [table])
    for side in comparison.measurements:
        if len(side.points) > len(comparison.speed):
            yield PageSection(side.name, _load_table(side))


def _change(change: Change | None, repeats: int) -> list[str]:
    if change is None:
        return [_UNKNOWN, _UNKNOWN]
    spread = f"{change.low:+z.1f}% to {change.high:+z.1f}%" if repeats > 1 else _UNKNOWN
    return [f"{change.percent:+z.1f}%", spread]


def _quality_row(quality: Quality) -> list[str]:
    def sound(check: CheckResult) -> str:
        return f"{len(check.cases) - len(check.faulty):,} of {len(check.cases):,} sound"

    verdict = "worse" if quality.is_worse else "not shown to be worse"
    if not quality.candidate.faulty:
        verdict = "sound"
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
    for check in side.checks:
        for case in check.faulty[:_SHOWN_FAULTS]:
            caption = f"{side.name}, {check.name}: {case.fault}. Asked: {case.prompt[:160]}"
            yield Quote(caption, case.excerpt)
        if (more := len(check.faulty) - _SHOWN_FAULTS) > 0:
            yield f"{more:,} more flagged answers of the {side.name} are in samples.json."


def _log(side: Measurement) -> list[Quote]:
    return [Quote(f"The log of {side.name} ends:", side.log)] if side.log else []


def _cost_table(baseline: Measurement, candidate: Measurement) -> list[Table]:
    rows = []
    for label, figure in _COSTS.items():
        old, new = figure(baseline), figure(candidate)
        if old or new:
            change = f"{new / old - 1:+z.1%}" if old and new else _UNKNOWN
            rows.append([label, number(old), number(new), change])
    return [Table(["Cost", "Baseline", "Candidate", "Change"], rows, True)] if rows else []


def _setup(workload: Workload, sides: Sequence[Measurement]) -> PageSection:
    counted = next((each.prompt_tokens for side in sides for each in side.points), None)
    prompts = f"{counted:,.0f}" if counted else f"about {workload.input_tokens:,}"
    requests = ", ".join(f"{workload.requests_at(each):,}" for each in workload.concurrency)
    method = (
        f"Prompts of {prompts} tokens with unique prefixes, and answers forced to"
        f" {workload.output_tokens:,} tokens at temperature zero. Requests to each endpoint, by"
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
    return [(label, value) for label, fact in _FACTS.items() if (value := fact(side))]


def _charts(sides: Sequence[Measurement]) -> list[Chart]:
    charts = [
        Chart(_FIGURES[name], [Series(side.name, list(_values(side, name))) for side in sides])
        for name in _CHARTED
    ]
    return [chart for chart in charts if any(series.values for series in chart.series)]


def _values(side: Measurement, name: str) -> Iterator[tuple[int, float, float, float]]:
    for point in side.points:
        values = [getattr(each, name) for each in (point.figures, *point.repeats)]
        if point.is_valid and None not in values:
            yield point.concurrency, values[0], min(values), max(values)
