"""Run a recipe's smoke test or a patch's reproducer."""

import re
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from topstitch.recipe.recipe import Recipe
from topstitch.recipe.smoke_model import ContainerTest, Reproducer
from topstitch.results.tests import TestOutcome, TestResult
from topstitch.runners.docker.containers import (
    FILES_FOLDER,
    CannotRunError,
    CannotStartError,
    ContainerSpec,
    created,
)
from topstitch.smoke.subject import Subject


def run_test(name: str, trial: ContainerTest, subject: Subject, recipe: Recipe) -> TestResult:
    if trial.serve is not None:
        # Imported here because the HTTP client is slow to load, and most tests need none.
        from topstitch.smoke.serve import run_serve_test

        return _timed(name, subject, partial(run_serve_test, name, trial, subject, recipe))
    command, files = list(trial.run or ()), {}
    if isinstance(trial, Reproducer) and trial.script:
        runner = subject.python if trial.script.suffix == ".py" else "sh"
        command = [runner, f"{FILES_FOLDER}/{trial.script.name}"]
        files = {trial.script.name: trial.script.read_bytes().replace(b"\r\n", b"\n")}
    spec = ContainerSpec(
        subject.image_id, command, None, trial.env, files, {"devices": list(trial.devices)}
    )
    return run_command(name, spec, subject, trial.timeout, trial.stdout)


def run_command(
    name: str, spec: ContainerSpec, subject: Subject, timeout: float, stdout: str | None = None
) -> TestResult:
    return _timed(name, subject, partial(_run, name, spec, subject, timeout, stdout))


def _timed(name: str, subject: Subject, run: Callable[[], TestResult]) -> TestResult:
    started = time.monotonic()
    try:
        result = run()
    except CannotRunError as error:
        result = TestResult(name, TestOutcome.SKIPPED, error.problems[0].message)
    except CannotStartError as error:
        result = TestResult(name, TestOutcome.FAILED, f"it did not start: {error}")
    if subject.is_foreign and "exec format error" in result.reason + result.log:
        result = TestResult(name, TestOutcome.SKIPPED, f"this host cannot run {subject.platform}")
    return replace(result, seconds=time.monotonic() - started)


def _run(
    name: str, spec: ContainerSpec, subject: Subject, timeout: float, stdout: str | None
) -> TestResult:
    with created(subject.engine, spec) as container:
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
