"""The result of `demo` as text."""

import shlex
from textwrap import indent

from topstitch.demo_kit.scaffold import COMPOSE_FILE, RECIPE
from topstitch.report.results import result_text
from topstitch.report.terminal import printable
from topstitch.workflows.demo import Demo

_NOT_TESTED = """\
Docker is not reachable, so nothing was run: not the bug's reproducer, not the check that Python
imports the patched file, and not the smoke test. The lock records this digest as untested."""


def demo_text(demo: Demo, program: str) -> str:
    """Format the demo's outcome in sections: the bug, the patch, the result and so on."""
    reproducers = [test for test in demo.result.tests if test.name.startswith("reproducer")]
    sections = {
        "The bug, on the vendor's image": "\n".join(
            test.log_tail for test in reproducers if test.outcome == "passed"
        ),
        "The patch": "".join(file.diff for file in demo.difference.files),
        "The result": result_text(demo.result),
        "Not tested": _NOT_TESTED if demo.result.published and not demo.result.tests else "",
        f"{COMPOSE_FILE}, pinned": demo.compose_text or "",
        "A patch that applies cleanly, and is stopped because it would not work": (
            result_text(demo.stopped) if demo.stopped and demo.stopped.has_failure else ""
        ),
        "Play with it": (
            f"{program} diff {shlex.quote(str(demo.folder / RECIPE))}\n"
            f"{program} publish {shlex.quote(str(demo.folder / RECIPE))}\n"
            f"{program} --help"
        ),
    }
    shown = (
        f"\n{title}:\n{indent(text.rstrip(), '    ')}" for title, text in sections.items() if text
    )
    return printable("\n".join(shown))
