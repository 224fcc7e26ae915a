"""What `pin` did or would do, as text and as JSON."""

from topstitch.deploy.pinning.pins import Pinning
from topstitch.report.terminal import printable


def pinning_text(pinning: Pinning) -> str:
    lines = []
    for pin in pinning.pins:
        if not pin.changed:
            lines.append(f"{pin.file}:{pin.line}: already {pin.after}")
        elif pinning.written:
            lines.append(f"{pin.file}:{pin.line}: pinned {pin.after}")
        elif pin.before == pin.after:
            lines.append(f"{pin.file}:{pin.line}: the chart does not read the digest where it is")
        else:
            lines.append(f"{pin.file}:{pin.line}: {pin.before} should be {pin.after}")
    lines += [f"{each.file}: verified by `{each.by}`" for each in pinning.files if each.verified]
    return printable("\n".join(lines))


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
    return {"results": results, "written": pinning.written, "files": files, "unpatched": unpatched}
