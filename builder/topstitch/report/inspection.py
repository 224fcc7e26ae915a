"""The answer of `inspect`, as text and as JSON."""

from dataclasses import asdict
from textwrap import indent

from topstitch.publishing.attest.release import GitSource, PassedTest
from topstitch.report.terminal import printable
from topstitch.workflows.inspect import Inspection

_DETAIL = " " * 12


def inspection_text(inspection: Inspection) -> str:
    """Format the result of `inspect`: the image's base, recipe, patches and tests."""
    rows = [("base", inspection.base), ("platforms", ", ".join(inspection.platforms))]
    if inspection.published:
        rows.append(("published", inspection.published[:19].replace("T", " ") + " UTC"))
    if inspection.source:
        rows.append(("recipe", _source_text(inspection.source)))
    for patch in inspection.patches:
        about = [patch.name, (patch.summary or "").strip(), *patch.upstream, *patch.files]
        rows.append((patch.state, "\n".join(filter(None, about))))
    rows += [("package", change) for change in inspection.packages]
    rows += [("wheel", f"{each.name}\nsha256:{each.sha256}") for each in inspection.wheels or ()]
    if inspection.run_layers != 0:
        made = f"{inspection.run_layers or 'some'} of its layers"
        rows.append(("run", f"`run` steps made {made}; their commands are in the recipe"))
    changes = inspection.patches or inspection.packages or inspection.wheels
    if not changes and inspection.run_layers == 0:
        rows.append(("patches", "none"))
    rows += [("passed", _test_text(test)) for test in inspection.tests]
    if inspection.tested is None:
        rows.append(("tests", "unknown: no test record is attached"))
    elif not inspection.tested:
        rows.append(("untested", "published with --untested"))
    lines = [f"  {label:<10}{indent(text, _DETAIL).lstrip()}" for label, text in rows]
    return printable("\n".join([inspection.image, *lines]))


def inspection_json(inspection: Inspection) -> dict[str, object]:
    tests = [{"name": test.name, "outcome": "passed", **asdict(test)} for test in inspection.tests]
    return {**asdict(inspection), "tests": tests}


def _test_text(test: PassedTest) -> str:
    """Describe a passed test: its name, how and where it ran, and what it accepted."""
    where = [
        test.runner and f"by {test.runner}",
        test.node and f"on {test.node}",
        test.devices and f"with {', '.join(test.devices)}",
    ]
    accepted = (f"accepted: {what}" for what in test.accepted)
    lines = [test.name, test.how, " ".join(str(part) for part in where if part), *accepted]
    return "\n".join(filter(None, lines))


def _source_text(source: GitSource) -> str:
    """Say where a recipe was in Git: its path, repository and commit."""
    where = f" in {source.repository}" if source.repository else ""
    commit = f" at {source.commit[:12]}" if source.commit else ""
    return f"{source.path}{where}{commit}{', with uncommitted changes' if source.dirty else ''}"
