"""What `pin` did or would do, as text and as JSON."""

from collections import Counter

from topstitch.deploy.pinning.pins import Pin, Pinning
from topstitch.errors import CheckError
from topstitch.report.problems import error_json
from topstitch.report.terminal import printable

# Beyond this many lines that need no action, show one line for each image or tool.
_MOST_LISTED = 8


def pinning_text(pinning: Pinning) -> str:
    """Format the result of `pin`: what was or would be pinned, and what verified it."""
    changed = [pin for pin in pinning.pins if pin.changed]
    lines = _done("pinned", changed) if pinning.written else [*map(_drift, changed)]
    lines += _done("already", [pin for pin in pinning.pins if not pin.changed])
    verified = [each for each in pinning.files if each.verified]
    if len(verified) <= _MOST_LISTED:
        lines += [f"{each.file}: verified by `{each.by}`" for each in verified]
    else:
        tools = Counter(each.by for each in verified)
        lines += [f"{count} of the files: verified by `{tool}`" for tool, count in tools.items()]
    return printable("\n".join(lines))


def pinning_error(pinning: Pinning) -> CheckError | None:
    """Return the problems of a `pin` as one error, or None if it has none."""
    return CheckError.of(pinning.problems) if pinning.problems else None


def _drift(pin: Pin) -> str:
    """Describe a pin that is out of date and was not written."""
    if pin.before == pin.after:
        return f"{pin.file}:{pin.line}: the chart does not read the digest where it is"
    return f"{pin.file}:{pin.line}: {pin.before} should be {pin.after}"


def _done(verb: str, pins: list[Pin]) -> list[str]:
    """List pins with a verb such as "pinned". Many are folded into a line for each image."""
    if len(pins) <= _MOST_LISTED:
        return [f"{pin.file}:{pin.line}: {verb} {pin.after}" for pin in pins]
    by_image: dict[str, list[Pin]] = {}
    for pin in pins:
        by_image.setdefault(pin.after, []).append(pin)
    return [
        f"{first.file}:{first.line}{f' and {len(rest)} more' if rest else ''}: {verb} {image}"
        for image, (first, *rest) in by_image.items()
    ]


def pinning_json(pinning: Pinning) -> dict[str, object]:
    results = [
        {
            "file": str(pin.file),
            "line": pin.line,
            "before": pin.before,
            "after": pin.after,
            "changed": pin.changed,
        }
        for pin in pinning.pins
    ]
    files = [
        {"file": str(each.file), "verified": each.verified, "by": each.by, "reason": each.reason}
        for each in pinning.files
    ]
    unpatched = [{"file": str(place.file), "line": place.line} for place in pinning.unpatched]
    return {
        "results": results,
        "written": pinning.written,
        "files": files,
        "unpatched": unpatched,
        "errors": error_json(pinning_error(pinning)),
    }
