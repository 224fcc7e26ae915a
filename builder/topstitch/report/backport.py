"""The result of `add`, as text and as JSON."""

import shlex
from dataclasses import asdict

from topstitch.authoring.backport.proof import Evidence, TestEvidence
from topstitch.authoring.backport.writing import AddedPatch
from topstitch.report.authoring import listed_files, written_text
from topstitch.report.results import finding_text, findings_json
from topstitch.report.terminal import printable

_HEADINGS = {
    Evidence.PROVES: "These tests fail without the fix and pass with it:",
    Evidence.PROVES_PREREQUISITE: "These pass from {} on, and are that patch's reproducer:",
    Evidence.PASSES_ANYWAY: "These pass without the new patches:",
    Evidence.NOT_JUDGED: "Not judged:",
}


def added_text(patch: AddedPatch) -> str:
    """Format the result of `add`: findings, prerequisites, tests and upstream's follow-ups."""
    lines = [f"  {finding_text(each)}" for each in patch.findings]
    for each in patch.prerequisites:
        lines.append(f"Added {each.path} below it: {each.title} ({each.size}; {each.step})")
        lines += [f"  {note}" for note in each.notes]
    if patch.tests is not None:
        lines += _test_lines(patch.tests)
    for later in patch.follow_ups:
        command = shlex.join(["topstitch", "add", patch.recipe, later.source])
        lines += (
            [f"Upstream reverted this in {later}", "  Read why before you build with it."]
            if later.reverts
            else [f"Upstream corrected this in {later}", f"  Take that too: {command}"]
        )
    return "\n".join([written_text(patch), *map(printable, lines)])


def added_json(patch: AddedPatch) -> dict[str, object]:
    """Convert the result of `add` to JSON."""
    return {**asdict(patch), "findings": findings_json(patch.findings)}


def _test_lines(tests: tuple[TestEvidence, ...]) -> list[str]:
    """List which of the fix's tests prove it, and which were not judged."""
    if not tests:
        return ["The fix adds or changes no test, so the patch gets no reproducer."]
    lines = []
    if not any(each.evidence is Evidence.PROVES for each in tests):
        lines.append("No test proves the fix, so the patch gets no reproducer.")
    groups: dict[str, list[str]] = {}
    for each in sorted(tests, key=lambda it: list(Evidence).index(it.evidence)):
        if each.evidence is not Evidence.PASSES_ANYWAY or each.reason:
            named = f"{each.name}: {each.reason}" if each.reason else each.name
            groups.setdefault(_HEADINGS[each.evidence].format(each.patch), []).append(named)
    for heading, names in groups.items():
        lines += [heading, *listed_files(names)]
    if count := sum(each.evidence is Evidence.PASSES_ANYWAY for each in tests):
        lines.append(f"Tests that pass without the fix too: {count}")
    return lines
