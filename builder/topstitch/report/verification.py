"""The answer of `verify`, as text and as JSON."""

from collections.abc import Sequence
from dataclasses import replace

from topstitch.report.problems import error_json
from topstitch.report.results import result_text
from topstitch.report.terminal import printable
from topstitch.workflows.verify import Verdict, Verification


def verification_text(verification: Verification) -> str:
    """Format the result of `verify`: the published and the rebuilt digest, and the verdict."""
    rebuild, published = verification.rebuild, verification.published_digest
    lines = [result_text(replace(rebuild, digest=None))]
    if published:
        lines.append(f"  published {rebuild.image}@{published}")
    if rebuild.digest:
        lines.append(f"  rebuilt   {rebuild.image}@{rebuild.digest}")
    verified = verification.verdict is Verdict.VERIFIED
    lines.append("  verified" if verified else f"  NOT VERIFIED: {verification.verdict}")
    lines += [f"    {note}" for note in verification.notes]
    return printable("\n".join(lines))


def verifications_json(verifications: Sequence[Verification]) -> dict[str, object]:
    return {"results": [_verification_json(each) for each in verifications]}


def _verification_json(verification: Verification) -> dict[str, object]:
    rebuild = verification.rebuild
    return {
        "recipe": rebuild.recipe,
        "base": rebuild.base,
        "image": rebuild.image,
        "digest": rebuild.digest,
        "published_digest": verification.published_digest,
        "verdict": verification.verdict,
        "notes": verification.notes,
        "patches": [{"name": patch.name, "state": patch.state} for patch in rebuild.patches],
        "errors": error_json(rebuild.error),
    }
