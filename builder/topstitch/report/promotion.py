"""What `promote` did, as text and as JSON."""

from collections.abc import Sequence
from dataclasses import asdict

from topstitch.report.terminal import printable
from topstitch.workflows.promote import PromotedImage


def promotions_text(promoted: Sequence[PromotedImage]) -> str:
    """Format each promoted image with its digest, base and tags."""
    lines = []
    for each in promoted:
        where = "" if each.kind == "registry" else f" to {each.destination}"
        lines.append(f"promoted {each.image}@{each.digest}{where}")
        lines += [f"  base      {each.base}", f"  tags      {', '.join(each.tags)}"]
        if not each.tested:
            lines.append("  untested  published with --untested")
    return printable("\n".join(lines))


def promotions_json(promoted: Sequence[PromotedImage]) -> dict[str, object]:
    return {"results": [asdict(each) for each in promoted]}
