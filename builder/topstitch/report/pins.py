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
        else:
            lines.append(f"{pin.file}:{pin.line}: {pin.before} should be {pin.after}")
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
    return {"results": results, "written": pinning.written}
