"""The results of `check`, `build` and `publish` as text, JSON and JUnit."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from textwrap import indent
from xml.etree import ElementTree

from topstitch.report.problems import error_json
from topstitch.report.terminal import printable
from topstitch.results.build import PatchResult, Result
from topstitch.results.findings import Finding
from topstitch.results.tests import TestOutcome

_DETAIL = " " * 12
_PLACES_SHOWN = 3


def result_text(result: Result) -> str:
    """Format the result of one recipe on one base for the terminal."""
    lines = [f"{result.recipe} on {result.base}"]
    lines += [f"  package   {package}" for package in result.packages]
    for patch in result.patches:
        state = patch.state if patch.judged else "unknown"
        lines.append(f"  {state:<10}{patch.name}{' (obsolete)' if patch.obsolete else ''}")
        lines += [indent(detail, _DETAIL) for detail in _details(patch)]
    lines += [f"  left out  {patch}" for patch in result.left_out]
    lines += [f"  {line}" for line in findings_lines(result.findings)]
    for test in result.tests:
        reason = f": {indent(test.reason, _DETAIL).lstrip()}" if test.reason else ""
        lines.append(f"  {test.outcome:<10}{test.name}{reason}")
        if test.outcome is TestOutcome.FAILED and test.log_tail:
            lines.append(indent(test.log_tail, f"{_DETAIL}| ", lambda line: True))
    if result.digest and not result.exit_code:
        verb = "published" if result.published else "built"
        untested = " (no tests were run)" if result.published and not result.tests else ""
        lines += [
            f"  {verb:<10}{result.image}:{tag}@{result.digest}{untested}" for tag in result.tags
        ]
    return printable("\n".join(lines))


def finding_text(finding: Finding) -> str:
    return f"{'allowed' if finding.allowed else finding.severity}: {finding}"


def findings_lines(findings: Sequence[Finding]) -> list[str]:
    """A line for each finding. One fault in many places is folded after the first few."""
    alike: dict[str, list[Finding]] = {}
    for each in findings:
        alike.setdefault(finding_text(replace(each, file=None, line=None)), []).append(each)
    lines: list[str] = []
    for group in alike.values():
        shown = group if len(group) <= 2 * _PLACES_SHOWN else group[:_PLACES_SHOWN]
        lines += map(finding_text, shown)
        if rest := len(group) - len(shown):
            lines.append(f"  and the same in {rest} more places, which --json lists")
    return lines


def findings_json(findings: Sequence[Finding]) -> list[dict[str, object]]:
    return [asdict(finding) for finding in findings]


def _details(patch: PatchResult) -> list[str]:
    """Return the lines below a patch: its notes, its findings and what was not judged."""
    if patch.waits_on:
        return [f"it waits on {patch.waits_on}"]
    not_judged = [f"not judged: {what}" for what in patch.not_judged]
    return [*patch.notes, *findings_lines(patch.findings), *not_judged]


def results_json(results: Sequence[Result]) -> dict[str, object]:
    return {"results": [_result_json(result) for result in results]}


def _result_json(result: Result) -> dict[str, object]:
    return {
        "recipe": result.recipe,
        "base": result.base,
        "digest": result.digest,
        "patches": [
            {
                "name": patch.name,
                "state": patch.state,
                "obsolete": patch.obsolete,
                "files": patch.files,
                "notes": patch.notes,
                "findings": findings_json(patch.findings),
                "judged": patch.judged,
                "not_judged": patch.not_judged,
                "waits_on": patch.waits_on,
            }
            for patch in result.patches
        ],
        "left_out": [asdict(patch) for patch in result.left_out],
        "findings": findings_json(result.findings),
        "tests": [
            {
                "name": test.name,
                "outcome": test.outcome,
                "reason": test.reason,
                "log": test.log_tail,
                "seconds": round(test.seconds, 3),
                "how": test.how,
                "warnings": test.warnings,
                "image": test.image,
                "runner": test.runner,
                "node": test.node,
                "devices": test.devices,
            }
            for test in result.tests
        ],
        "packages": [asdict(package) for package in result.packages],
        "unmet": result.unmet,
        "image": result.image,
        "tags": result.tags,
        "published": result.published,
        "errors": error_json(result.error),
    }


def results_junit(results: Sequence[Result]) -> bytes:
    """Convert results to JUnit XML, with one suite for each recipe and base."""
    suites = ElementTree.Element("testsuites")
    suites.extend(map(_junit_suite, results))
    ElementTree.indent(suites)
    return bytes(ElementTree.tostring(suites, "utf-8", xml_declaration=True))


def _junit_suite(result: Result) -> ElementTree.Element:
    """One image's test suite, with a case for each patch, error and test."""
    suite = ElementTree.Element("testsuite", name=f"{result.recipe} on {result.base}")
    for patch in result.patches:
        verdict = "failure" if patch.has_failure else None if patch.judged else "skipped"
        message = str(patch.errors[0]) if patch.errors else patch.state
        _add_case(suite, f"patch {patch.name}", verdict, message, "\n".join(_details(patch)))
    for finding in result.findings:
        if finding.is_error:
            _add_case(suite, finding.kind, "failure", finding.message, "")
    for test in result.tests:
        verdict = {TestOutcome.FAILED: "failure", TestOutcome.SKIPPED: "skipped"}.get(test.outcome)
        _add_case(suite, test.name, verdict, test.reason, test.log_tail, test.seconds)
    if result.error:
        _add_case(suite, "run", "error", result.error.problems[0].message, str(result.error))
    suite.set("tests", str(len(suite)))
    for count, tag in (("failures", "failure"), ("errors", "error"), ("skipped", "skipped")):
        suite.set(count, str(len(suite.findall(f"testcase/{tag}"))))
    return suite


def _add_case(
    suite: ElementTree.Element,
    name: str,
    verdict: str | None,
    message: str,
    text: str,
    seconds: float = 0.0,
) -> None:
    """Add a test case to a JUnit suite, with a `failure` or `skipped` element if given."""
    attributes = {"name": printable(name), "classname": "topstitch", "time": f"{seconds:.3f}"}
    case = ElementTree.SubElement(suite, "testcase", attributes)
    if verdict:
        ElementTree.SubElement(case, verdict, message=printable(message)).text = printable(text)
