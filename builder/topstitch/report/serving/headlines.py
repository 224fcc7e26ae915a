"""The headline of a `compare` or `sweep` report: its verdict in a few sentences."""

from collections.abc import Sequence

from topstitch.report.serving.page import number
from topstitch.serving.comparison import Comparison
from topstitch.serving.load.noise import MOST_REPEATS, Noise
from topstitch.serving.load.speed import FigureChange
from topstitch.serving.operating_point import Recommendation, Sweep

_INCOMPLETE = "Incomplete: the run ended early, so there is no verdict."
_ONE_REPEAT = "With one repeat, the noise is unknown."


def comparison_headline(comparison: Comparison) -> str:
    """Sum up a comparison in a few sentences: whether the candidate passes, and its speed."""
    if not all(side.is_complete for side in comparison.measurements):
        return _INCOMPLETE
    if comparison.baseline.problems:
        return "The two cannot be compared, since the baseline could not be measured."
    # Speed is left out for a candidate that is broken.
    if comparison.candidate.problems or comparison.quality_problems:
        return "The candidate does not pass."
    failing = ", ".join(check.name for check in comparison.candidate.checks if not check.passed)
    standing = f"is not shown to be worse, though it fails {failing}" if failing else "passes"
    is_unjudged = comparison.fidelity is not None and comparison.fidelity.passed is None
    checks = comparison.candidate.checks
    unjudged = [check.name for check in checks if not check.is_judged]
    if (is_unjudged or unjudged) and len(unjudged) == len(checks) and not _has_evidence(comparison):
        standing = "had no check of its answers"
    changes = {
        each.candidate.concurrency: each.throughput for each in comparison.speed if each.throughput
    }
    listing = ", ".join(_change_at(*each) for each in changes.items())
    sentences = [
        f"The candidate {'does not pass' if comparison.problems else standing}.",
        f"Throughput, by concurrency: {listing}.",
        *_caveat([change.noise for change in changes.values()]),
    ]
    if is_unjudged:
        sentences.append("Fidelity was not judged.")
    sentences += (f"The check {name} was not judged." for name in unjudged)
    return " ".join(sentences)


def _has_evidence(comparison: Comparison) -> bool:
    """Whether `fidelity` or `behaviour` judged the candidate's answers."""
    return bool(comparison.behaviour or (comparison.fidelity and comparison.fidelity.passed))


def sweep_headline(sweep: Sweep) -> str:
    """Sum up a sweep: the recommended concurrency and its figures, or that there is none."""
    if not all(each.is_complete for each in sweep.measurements):
        return _INCOMPLETE
    sentences = ["No operating point can be recommended."]
    if best := sweep.recommended:
        figures, several = best.point.figures, len(sweep.measurements) > 1
        sentences = [
            f"Run {f'the profile {best.measurement.name} ' if several else ''}at concurrency"
            f" {best.point.concurrency}: {number(figures.output_tokens_per_s)} tokens/s, with a p95"
            f" latency of {number(figures.latency_p95)} s; {best.reason}.",
            *_lead(best),
        ]
    replicas = (replica for side in sweep.measurements for replica in side.replicas)
    return " ".join([*sentences, *(f"The replica {r.url} is slow." for r in replicas if r.lags)])


def _change_at(concurrency: int, change: FigureChange) -> str:
    """Describe the change of throughput at one concurrency, with its range of noise."""
    noise, figure = change.noise, f"{change.percent:+z.0f}% at {concurrency}"
    spread = f"{noise.low:+z.0f}% to {noise.high:+z.0f}%"
    if noise.is_unknown:
        return figure
    if noise.repeats_to_settle:
        return f"within noise at {concurrency} ({spread})"
    # The figure compares the lowest repeats, and one of them may be an outlier.
    is_typical = noise.low <= change.percent <= noise.high
    return f"{figure} ({spread})" if is_typical else f"{spread} at {concurrency}"


def _lead(best: Recommendation) -> list[str]:
    """Return a warning if the recommended point's lead is within noise, or noise is unknown."""
    if len(best.point.repeats) == 1:
        return [_ONE_REPEAT]
    if not (best.lead and best.lead.noise.repeats_to_settle):
        return []
    return [f"Its lead over {best.lead.over} is within noise.", *_caveat([best.lead.noise])]


def _caveat(noises: Sequence[Noise]) -> list[str]:
    """Say how many repeats would settle the changes, or that their noise is unknown."""
    if any(noise.is_unknown for noise in noises):
        return [_ONE_REPEAT]
    repeats = max((noise.repeats_to_settle or 0 for noise in noises), default=0)
    if repeats > MOST_REPEATS:
        return [f"It would take over {MOST_REPEATS:,} repeats to settle it."]
    return [f"About {repeats:,} repeats would settle it."] if repeats else []
