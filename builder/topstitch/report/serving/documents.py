"""The JSON of `compare` and `sweep`, and their raw samples. Both are released formats."""

from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC, datetime

from topstitch.report.serving.headlines import comparison_headline, sweep_headline
from topstitch.serving.checks.fidelity import FidelityResult
from topstitch.serving.checks.recording import Recording
from topstitch.serving.checks.results import CheckResult
from topstitch.serving.comparison import Comparison
from topstitch.serving.load.figures import Point
from topstitch.serving.load.workload import Workload
from topstitch.serving.measurement import Measurement
from topstitch.serving.operating_point import Sweep

SAMPLES_VERSION = 1

Json = dict[str, object]


def sweep_json(sweep: Sweep) -> Json:
    best = sweep.recommended
    return {
        "points": [_named_point(side, each) for side in sweep.measurements for each in side.points],
        "recommended": best
        and {
            **_named_point(best.measurement, best.point),
            "reason": best.reason,
            "lead": best.lead and asdict(best.lead),
        },
        "servers": [_server(side) for side in sweep.measurements],
        "replicas": [
            {"endpoint": each.url, "slow": bool(each.lags), "points": [*map(_point, each.points)]}
            for side in sweep.measurements
            for each in side.replicas
        ],
        "target": asdict(sweep.target),
        "headline": sweep_headline(sweep),
        **_verdict(sweep),
    }


def comparison_json(comparison: Comparison) -> Json:
    return {
        "baseline": _side(comparison.baseline),
        "candidate": _side(comparison.candidate),
        "quality": [
            {
                "check": each.candidate.name,
                "worse": each.is_worse,
                "p_value": each.p_value,
                "identical": each.identical,
            }
            for each in comparison.quality
        ],
        "changes": [
            {
                "concurrency": each.candidate.concurrency,
                **{name: asdict(change) for name, change in each.changes.items()},
            }
            for each in comparison.speed
        ],
        "fidelity": comparison.fidelity and _fidelity(comparison.fidelity),
        "behaviour": [
            {
                "trait": each.candidate.name,
                "baseline": each.baseline.holds,
                "candidate": each.candidate.holds,
                "lost": each.is_lost,
                "evidence": each.candidate.evidence,
            }
            for each in comparison.behaviour
        ],
        "headline": comparison_headline(comparison),
        **_verdict(comparison),
    }


def samples_json(workload: Workload, sides: Sequence[Measurement]) -> Json:
    """Build the document of raw data: the workload, and each server's checks and runs."""
    return {
        "version": SAMPLES_VERSION,
        "written": datetime.now(UTC).isoformat(timespec="seconds"),
        "workload": {**asdict(workload), "example_request": workload.requests_to_send(1)[0]},
        "servers": [
            {
                **_server(side),
                "checks": [asdict(check) for check in side.checks],
                "fidelity": side.recording and _recording(side.recording),
                "behaviour": [asdict(trait) for trait in side.traits],
                "runs": [asdict(run) for run in side.runs],
            }
            for side in sides
        ],
    }


def _verdict(measured: Sweep | Comparison) -> Json:
    """Return the JSON keys for the workload, whether it passed, the problems and the notes."""
    return {
        "workload": asdict(measured.workload),
        "passed": not measured.problems,
        "problems": measured.problems,
        "notes": measured.notes,
    }


def _server(side: Measurement) -> Json:
    """Convert the facts about a measured server to JSON: image, model, start-up and failure."""
    return {
        "name": side.name,
        "endpoints": side.endpoints,
        "image_digest": side.image_digest,
        "args": side.args,
        "model": side.model,
        "model_revision": side.model_revision,
        "first_startup_seconds": side.first_startup_seconds,
        "second_startup_seconds": side.second_startup_seconds,
        "kv_cache_tokens": side.kv_cache_tokens,
        "refused_fields": side.refused_fields,
        "relay": side.relay,
        "complete": side.is_complete,
        "failure": side.failure,
        "log": side.log,
    }


def _side(side: Measurement) -> Json:
    """Convert one side of a comparison to JSON: its server, checks and points."""
    return {
        **_server(side),
        "checks": [_check(check) for check in side.checks],
        "points": [_point(point) for point in side.points],
    }


def _check(check: CheckResult) -> Json:
    """Convert a check's result to JSON, with its flagged answers."""
    return {
        "name": check.name,
        "judged": check.is_judged,
        "passed": check.passed if check.is_judged else None,
        "summary": check.summary,
        "cases": len(check.cases),
        "fault_rate_bound": check.fault_rate_bound,
        "flagged": [asdict(case) for case in check.faulty],
    }


def _fidelity(result: FidelityResult) -> Json:
    """Convert the result of the fidelity check to JSON."""
    return {
        "judged": result.passed is not None,
        "passed": result.passed,
        "summary": result.summary,
        "drifts": [asdict(each) for each in result.drifts],
        "baseline_drift": result.noise,
        "limit": result.limit,
        "flagged": [asdict(case) for case in result.check.faulty],
    }


def _recording(recording: Recording) -> Json:
    """Convert a server's recorded answers to JSON."""
    return {
        "options": recording.options.model_dump(),
        "alone": [asdict(trace) for trace in recording.alone],
        "batched": [asdict(trace) for trace in recording.batched],
    }


def _named_point(side: Measurement, point: Point) -> Json:
    """Convert a point to JSON, with the name of its profile."""
    return {"profile": side.name if side.image_digest else None, **_point(point)}


def _point(point: Point) -> Json:
    """Convert the figures at one concurrency to JSON."""
    return {
        "concurrency": point.concurrency,
        "requests": point.requests,
        **asdict(point.figures),
        "prompt_tokens": point.prompt_tokens,
        "failed": point.failed,
        "short": point.short,
        "valid": point.is_valid,
        "running": point.running,
        "waiting": point.waiting,
        "limit": point.limit,
        "repeats": [asdict(each) for each in point.repeats],
    }
