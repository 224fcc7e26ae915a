"""The results of `status` as JSON."""

from dataclasses import asdict

from topstitch.report.problems import error_json
from topstitch.report.results import findings_json
from topstitch.tracking.results import PatchOnBase, PatchStatus, Status
from topstitch.tracking.tracker import UpstreamStatus


def status_json(status: Status) -> dict[str, object]:
    results = [
        {
            "recipe": result.recipe,
            "base": result.base,
            "newest": result.newest,
            "newest_is_known": result.newest_is_known,
            "patches": [_patch(patch) for patch in result.patches],
            "errors": [problem for error in result.errors for problem in error_json(error)],
        }
        for result in status.results
    ]
    patches = [
        {
            "name": patch.name,
            "path": patch.path,
            "recipes": patch.recipes,
            "advice": patch.advice,
            "reason": patch.reason,
        }
        for patch in status.patches
    ]
    return {"results": results, "patches": patches, "unused": status.unused}


def _patch(patch: PatchStatus) -> dict[str, object]:
    """Convert the status of one patch to JSON."""
    search = patch.first_fixed
    return {
        "name": patch.name,
        "path": patch.path,
        "summary": patch.summary,
        **_on_base(patch.pinned),
        "newest": patch.newest and _on_base(patch.newest),
        "upstream": [_link(link) for link in patch.upstream],
        "first_fixed": search and {"tag": search.tag, "undecided": search.undecided},
        "added": patch.added and patch.added.isoformat(),
        "age_days": patch.age_days,
        "review_by": patch.review_by and patch.review_by.isoformat(),
        "review_due": patch.review_due,
        "advice": patch.advice,
        "reason": patch.reason,
    }


def _on_base(found: PatchOnBase) -> dict[str, object]:
    """Convert a patch's state, findings and reproducer's result on one base to JSON."""
    return {
        "state": found.state or ("unknown" if found.is_used else "not used"),
        "findings": findings_json(found.findings),
        "bug": found.bug,
        "bug_reason": found.bug_reason or None,
    }


def _link(link: UpstreamStatus) -> dict[str, object]:
    """Convert the state of an upstream link to JSON."""
    return {
        "url": link.url,
        "state": link.state,
        "title": link.title,
        "commit": link.commit,
        "release": link.release,
        "reverted_by": link.reverted_by,
        "follow_ups": [asdict(each) for each in link.follow_ups],
        "moved_to": link.moved_to,
        "note": link.note,
    }
