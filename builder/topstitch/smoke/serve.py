"""A test that starts the server and puts it through checks."""

import re
from collections.abc import Callable
from contextlib import suppress

from topstitch.errors import InputError, OutsideError
from topstitch.recipe.check_model import checks_named
from topstitch.recipe.recipe import Recipe
from topstitch.recipe.smoke_model import ContainerTest
from topstitch.results.tests import TestOutcome, TestResult
from topstitch.serving.checks import most_streams
from topstitch.serving.load import allow_connections
from topstitch.serving.probe import NotReadyError, run_checks
from topstitch.smoke.profiles import profile_named
from topstitch.smoke.servers import Server, server_of
from topstitch.smoke.staging import StagedImage


def run_serve_test(
    name: str,
    test: ContainerTest,
    staged: StagedImage,
    recipe: Recipe,
    unpatched: Callable[[], StagedImage] | None = None,
) -> TestResult:
    """`unpatched` stages the base, for the checks that compare with it."""
    profile = profile_named(str(test.serve), recipe)
    additions = {"env": profile.env | test.env, "devices": profile.devices + test.devices}
    # Now, so that an SSH tunnel inherits the limit. If it is too low, the check will say so.
    with suppress(OutsideError):
        allow_connections(most_streams(test.checks))
    with server_of(staged, profile.model_copy(update=additions), recipe.file.parent) as server:
        passed, found = _try(server, test)
        log = server.log()
        if passed and test.stdout and not re.search(test.stdout, log, re.MULTILINE):
            passed, found = False, f"its log does not match {test.stdout}"
        outcome = TestOutcome.PASSED if passed else TestOutcome.FAILED
        return TestResult(name, outcome, server.without_secrets(found), log)


def _try(server: Server, test: ContainerTest) -> tuple[bool, str]:
    try:
        endpoint, seconds = server.start(test.timeout)
    except NotReadyError as error:
        return False, error.problems[0].message
    try:
        results = run_checks(endpoint, test.checks or checks_named(["completion"]))
    except (InputError, OutsideError) as error:
        return False, server.death(1) or str(error)
    passed = all(result.passed for result in results)
    # Docker learns of a death a moment after the connection has dropped.
    death = server.death(0 if passed else 1)
    lines = [death or f"ready in {seconds:.1f} s", *(result.details for result in results)]
    return passed and not death, "\n".join(lines)
