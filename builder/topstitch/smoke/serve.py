"""A test that starts the server and puts it through checks."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from topstitch.container import CannotStartError
from topstitch.errors import InputError, OutsideError
from topstitch.recipe.check_model import Fidelity, checks_named
from topstitch.recipe.profile_model import Profile
from topstitch.recipe.recipe import Recipe
from topstitch.recipe.smoke_model import ContainerTest
from topstitch.results.tests import TestOutcome, TestResult
from topstitch.serving.checks.fidelity import FidelityResult, judge_fidelity
from topstitch.serving.checks.probe import NotReadyError, record_answers, run_checks
from topstitch.serving.checks.recording import Recording
from topstitch.serving.checks.running import most_streams
from topstitch.serving.load.generator import allow_connections
from topstitch.smoke.profiles import profile_named
from topstitch.smoke.servers import Server, server_of
from topstitch.smoke.staging import StagedImage


@dataclass(frozen=True)
class _Checked:
    """The outcome of a server's checks, with the answers that were recorded for `fidelity`."""

    passed: bool
    found: str
    recordings: Sequence[Recording] = ()


def run_serve_test(
    name: str,
    test: ContainerTest,
    staged: StagedImage,
    recipe: Recipe,
    unpatched: Callable[[], StagedImage] | None = None,
) -> TestResult:
    """Start the server and check its answers. `unpatched` stages the base, for `fidelity`."""
    profile = profile_named(str(test.serve), recipe)
    additions = {"env": profile.env | test.env, "devices": profile.devices + test.devices}
    profile = profile.model_copy(update=additions)
    # Raise the limit on open files now, so that an SSH tunnel inherits it. If it stays too low, the
    # check will say so.
    with suppress(OutsideError):
        allow_connections(most_streams(test.checks))
    with server_of(staged, profile, recipe.file.parent) as server:
        checked = _check(server, test)
        log, place = server.log(), server.placement()
    if checked.passed and test.stdout and not re.search(test.stdout, log, re.MULTILINE):
        checked = _Checked(False, f"its log does not match {test.stdout}")
    outcome = TestOutcome.PASSED if checked.passed else TestOutcome.FAILED
    lines = [checked.found]
    # The base starts only now, so that the two can share one device.
    if checked.passed and checked.recordings:
        results = _against_base(checked.recordings, unpatched, profile, recipe, test.timeout)
        lines += (result.details for result in results)
        if any(result.passed is False for result in results):
            outcome = TestOutcome.FAILED
        elif any(result.passed is None for result in results):
            outcome = TestOutcome.SKIPPED
    result = TestResult(name, outcome, server.without_secrets("\n".join(lines)), log)
    return replace(result, node=place.node, devices=place.devices)


def _check(server: Server, test: ContainerTest) -> _Checked:
    """Start the server and run the test's checks. For `fidelity`, only record the answers."""
    try:
        endpoint, seconds = server.start(test.timeout)
    except NotReadyError as error:
        return _Checked(False, error.problems[0].message)
    checks = test.checks or checks_named(["completion"])
    try:
        wanted: list[Fidelity] = [check.fidelity for check in checks if check.fidelity]
        recordings = [record_answers(endpoint, options) for options in wanted]
        results = run_checks(endpoint, [check for check in checks if not check.fidelity])
    except (InputError, OutsideError) as error:
        return _Checked(False, server.exit_message(1) or str(error))
    passed = all(result.passed for result in results)
    # Docker learns of a death a moment after the connection has dropped.
    exit_message = server.exit_message(0 if passed else 1)
    lines = [exit_message or f"ready in {seconds:.1f} s", *(result.details for result in results)]
    return _Checked(passed and not exit_message, "\n".join(lines), recordings)


def _against_base(
    recordings: Sequence[Recording],
    unpatched: Callable[[], StagedImage] | None,
    profile: Profile,
    recipe: Recipe,
    timeout: float,
) -> list[FidelityResult]:
    """Start the base's server, and compare its answers with those recorded from the patched one."""
    if unpatched is None:
        return [FidelityResult("there is no base to compare with")]
    with server_of(unpatched(), profile, recipe.file.parent) as server:
        try:
            endpoint, _ = server.start(timeout)
            return [
                judge_fidelity(record_answers(endpoint, new.options), new) for new in recordings
            ]
        except (NotReadyError, CannotStartError, InputError, OutsideError) as error:
            return [FidelityResult(f"on the base, {error.problems[0].message}")]
