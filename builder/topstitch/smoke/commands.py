"""Run a recipe's smoke test or a patch's reproducer."""

import re
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from topstitch.recipe.recipe import Recipe
from topstitch.recipe.smoke_model import ContainerTest, Reproducer
from topstitch.results.tests import TestOutcome, TestResult
from topstitch.runners.container import (
    FILES_FOLDER,
    CannotRunError,
    CannotStartError,
    ContainerSpec,
)
from topstitch.smoke.descriptions import describe_test
from topstitch.smoke.staging import StagedImage


def run_test(name: str, test: ContainerTest, staged: StagedImage, recipe: Recipe) -> TestResult:
    return replace(_run_test(name, test, staged, recipe), how=describe_test(test, recipe))


def _run_test(name: str, test: ContainerTest, staged: StagedImage, recipe: Recipe) -> TestResult:
    if test.serve is not None:
        # Imported here because the HTTP client is slow to load, and most tests need none.
        from topstitch.smoke.serve import run_serve_test

        return _timed(name, staged, partial(run_serve_test, name, test, staged, recipe))
    command, files = list(test.run or ()), {}
    if isinstance(test, Reproducer) and test.script:
        runner = staged.python if test.script.suffix == ".py" else "sh"
        command = [runner, f"{FILES_FOLDER}/{test.script.name}"]
        files = {test.script.name: test.script.read_bytes().replace(b"\r\n", b"\n")}
    spec = ContainerSpec(staged.image_id, command, env=test.env, files=files, devices=test.devices)
    return run_command(name, spec, staged, test.timeout, test.stdout)


def run_command(
    name: str, spec: ContainerSpec, staged: StagedImage, timeout: float, stdout: str | None = None
) -> TestResult:
    return _timed(name, staged, partial(_run, name, spec, staged, timeout, stdout))


def _timed(name: str, staged: StagedImage, run: Callable[[], TestResult]) -> TestResult:
    started = time.monotonic()
    try:
        result = run()
    except CannotRunError as error:
        result = TestResult(name, TestOutcome.SKIPPED, error.problems[0].message)
    except CannotStartError as error:
        result = TestResult(name, TestOutcome.FAILED, f"it did not start: {error}")
    if staged.is_foreign and "exec format error" in result.reason + result.log:
        result = TestResult(name, TestOutcome.SKIPPED, f"this host cannot run {staged.platform}")
    return replace(result, seconds=time.monotonic() - started)


def _run(
    name: str, spec: ContainerSpec, staged: StagedImage, timeout: float, stdout: str | None
) -> TestResult:
    with staged.runner.create(spec) as container:
        container.start()
        code = container.wait(timeout)
        log = container.output()
        if code is None:
            return TestResult(name, TestOutcome.FAILED, f"timed out after {timeout:g} s", log)
        if code != 0:
            return TestResult(name, TestOutcome.FAILED, f"exit code {code}", log)
        if stdout and not re.search(stdout, container.output(stderr=False), re.MULTILINE):
            return TestResult(name, TestOutcome.FAILED, f"its output does not match {stdout}", log)
        return TestResult(name, TestOutcome.PASSED, "", log)
