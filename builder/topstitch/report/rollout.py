"""What a rollout did, as text and as JSON."""

from topstitch.deploy.rollout.switching import ReplicaResult, Rollout
from topstitch.report.problems import error_json
from topstitch.report.terminal import printable

_WORDING = {
    "current": "already on {target}",
    "pending": "still on {previous}; pinned to {target}",
    "switched": "switched to {target}",
    "rolled back": "rolled back to {previous}",
    "drained": "drained, and out of service",
    "interrupted": "in the middle of its turn",
    "unhealthy": "on {target}, but not healthy",
}


def rollout_text(rollout: Rollout) -> str:
    """Format a rollout's result, with one line for each replica."""
    lines = [
        f"{each.service}: "
        + _WORDING[each.state].format(previous=each.previous, target=each.target)
        + _downtime(each)
        for each in rollout.replicas
    ]
    return printable("\n".join(lines))


def _downtime(replica: ReplicaResult) -> str:
    """Return the clause that says how long a service was down, or ""."""
    if replica.downtime is None:
        return ""
    verb = "has been" if replica.state == "drained" else "was"
    return f"; the service {verb} down for {replica.downtime:.1f} s"


def rollout_json(rollout: Rollout) -> dict[str, object]:
    results = [
        {
            "service": each.service,
            "state": each.state,
            "previous": each.previous,
            "target": each.target,
            "downtime_seconds": None if each.downtime is None else round(each.downtime, 3),
            "checks": [
                {"name": check.name, "passed": check.passed, "summary": check.summary}
                for check in each.checks
            ],
        }
        for each in rollout.replicas
    ]
    return {"results": results, "errors": error_json(rollout.error)}
