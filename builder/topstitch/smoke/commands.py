"""Run a recipe's smoke test or a patch's reproducer."""

import re
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from topstitch.container import (
    FILES_FOLDER,
    CannotRunError,
    CannotStartError,
    ContainerSpec,
)
from topstitch.recipe.recipe import Recipe
from topstitch.recipe.shell import with_failures_checked
from topstitch.recipe.smoke_model import ContainerTest, Reproducer
from topstitch.results.tests import TestOutcome, TestResult
from topstitch.smoke.staging import StagedImage


def run_test(
    name: str,
    test: ContainerTest,
    staged: StagedImage,
    recipe: Recipe,
    unpatched: Callable[[], StagedImage] | None = None,
) -> TestResult:
    """Run one test in a container: a command, a script, pytest tests, or a server's checks.

    `unpatched` stages the base, for checks that compare the server with the base's.
    """
    if isinstance(test, Reproducer) and test.pytest:
        result = timed(name, staged, partial(_run_pytest, name, test, staged, recipe))
    elif test.serve is None:
        result = run_command(name, _command_spec(test, staged), staged, test.timeout, test.stdout)
    else:
        # Imported here because the HTTP client is slow to load, and most tests need none.
        from topstitch.smoke.serve import run_serve_test

        serve = partial(run_serve_test, name, test, staged, recipe, unpatched)
        result = timed(name, staged, serve)
    return replace(result, how=describe_test(test, recipe))


def _run_pytest(name: str, test: Reproducer, staged: StagedImage, recipe: Recipe) -> TestResult:
    """Run a reproducer's pytest tests in a container, with their files and tools added."""
    # Imported here because the packaging libraries are slow to load, and few tests need them.
    from topstitch.smoke.pytest_runs import pytest_spec, pytest_stager

    assert test.files
    files = {it.relative_to(test.files).as_posix(): it.read_bytes() for it in test.local_files}
    with pytest_stager(staged, recipe, files, test.install) as with_pytest:
        staged = with_pytest(staged.image)
        spec = pytest_spec(staged, test.pytest)
        spec = replace(spec, env=test.env, devices=test.devices, network=bool(test.network))
        return _run(name, spec, staged, test.timeout, test.stdout)


def _command_spec(test: ContainerTest, staged: StagedImage) -> ContainerSpec:
    """The container that runs a test's command, or a reproducer's script."""
    command, files = list(test.run or ()), {}
    if isinstance(test, Reproducer) and test.script:
        program = staged.python if test.script.suffix == ".py" else "sh"
        command = [program, f"{FILES_FOLDER}/{test.script.name}"]
        files = {test.script.name: test.script.read_bytes().replace(b"\r\n", b"\n")}
    match command:
        case ["sh", "-ec", script]:
            command[2] = with_failures_checked(script)
    return replace(
        staged.spec,
        entrypoint=command,
        env=test.env,
        files=files,
        devices=test.devices,
        network=staged.runner.name != "streamed" if test.network is None else test.network,
        separate_stdout=bool(test.stdout),
    )


def run_command(
    name: str, spec: ContainerSpec, staged: StagedImage, timeout: float, stdout: str | None = None
) -> TestResult:
    """Run a container as a test, and return its timed result."""
    return timed(name, staged, partial(_run, name, spec, staged, timeout, stdout))


def timed(name: str, staged: StagedImage, run: Callable[[], TestResult]) -> TestResult:
    """Run a test, and add its duration, image and runner to the result.

    A container that does not start fails the test. One that this host cannot run skips it.
    """
    started = time.monotonic()
    try:
        result = run()
    except CannotRunError as error:
        result = TestResult(name, TestOutcome.SKIPPED, error.problems[0].message)
    except CannotStartError as error:
        result = TestResult(name, TestOutcome.FAILED, f"it did not start: {error}")
    if staged.is_foreign and "exec format error" in result.reason + result.log:
        result = TestResult(name, TestOutcome.SKIPPED, f"this host cannot run {staged.platform}")
    seconds = time.monotonic() - started
    return replace(result, seconds=seconds, image=staged.image_id, runner=staged.runner.name)


def _run(
    name: str, spec: ContainerSpec, staged: StagedImage, timeout: float, stdout: str | None
) -> TestResult:
    """Run a container to its end. It passes if it exits with 0, and `stdout` (if set) matches."""
    with staged.runner.create(spec) as container:
        container.start()
        code = container.wait(timeout)
        reason = ""
        if code is None:
            reason = f"timed out after {timeout:g} s"
        elif code != 0:
            ending = container.end_reason()
            reason = f"exit code {code}" + (f" ({ending})" if ending else "")
        elif stdout and not re.search(stdout, container.output(stderr=False), re.MULTILINE):
            reason = f"its output does not match {stdout}"
        outcome = TestOutcome.FAILED if reason else TestOutcome.PASSED
        place, log = container.placement(), container.output()
        return TestResult(name, outcome, reason, log, node=place.node, devices=place.devices)


def describe_test(test: ContainerTest, recipe: Recipe) -> str:
    """Describe how a test was run, for the attestation. It names no command or variable."""
    script = test.script if isinstance(test, Reproducer) else None
    action = f"ran {script.name if script else 'a command'}"
    if isinstance(test, Reproducer) and test.pytest:
        action = f"ran {len(test.pytest)} of upstream's tests"
    hardware = list(test.devices)
    if test.serve is not None:
        profile = recipe.keys.profiles[test.serve]
        checks = ", ".join(check.name for check in test.checks) or "completion"
        action = f"served the profile {test.serve} and checked {checks}"
        hardware += [*profile.devices, *([f"GPUs ({profile.gpus})"] if profile.gpus else [])]
    matched = " and matched its output" if test.stdout else ""
    return action + matched + (f", with {', '.join(dict.fromkeys(hardware))}" if hardware else "")
