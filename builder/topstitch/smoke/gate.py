"""Load a built image into Docker, tag it, and run every test on it by its ID."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

from topstitch.oci.image import Image
from topstitch.oci.reference import Reference
from topstitch.plan.assembly import Built
from topstitch.plan.patching import Patched
from topstitch.progress import Progress
from topstitch.python_env.interpreter import python_command
from topstitch.recipe.patch import Patch
from topstitch.recipe.recipe import Recipe
from topstitch.recipe.smoke_model import Reproducer, SmokeTest
from topstitch.results.build import Result
from topstitch.results.tests import TestOutcome, TestResult
from topstitch.runners.docker.client import Engine, NoDockerError
from topstitch.runners.docker.loading import load
from topstitch.serving.prompts import check_prompt_files
from topstitch.smoke import built_in
from topstitch.smoke.commands import run_test
from topstitch.smoke.profiles import profile_named
from topstitch.smoke.reproducers import Bug, reproduce
from topstitch.smoke.subject import Subject


@dataclass(frozen=True)
class _PlatformRun:
    tests: list[TestResult]
    obsolete: set[str]


def load_subject(engine: Engine, image: Image, recipe: Recipe, progress: Progress) -> Subject:
    python = python_command(image.config, recipe.keys.python)
    return Subject(engine, load(engine, image, progress), image.platform, python)


def tag_in_docker(engine: Engine, built: Built, progress: Progress) -> list[Subject]:
    """The tags go to the platform that this daemon runs."""
    recipe = built.plan.recipe
    subjects = [load_subject(engine, image, recipe, progress) for image in built.images.images]
    native = next((subject for subject in subjects if not subject.is_foreign), subjects[0])
    repository = _docker_repository(recipe)
    for tag in built.tags:
        engine.tag(native.image_id, repository, tag)
        progress.step(f"Tagged {repository}:{tag} in Docker")
    return subjects


def run_gate(built: Built, result: Result, progress: Progress) -> Result:
    _check_serving_inputs(built)
    try:
        engine = Engine()
    except NoDockerError as error:
        reason = error.problems[0].message
        skipped = (TestResult(name, TestOutcome.SKIPPED, reason) for name in _test_names(built))
        return replace(result, tests=tuple(skipped), error=error)
    subjects = tag_in_docker(engine, built, progress)
    tests: list[TestResult] = []
    obsolete = {patch.name for patch in built.plan.patches}
    for subject, patched in zip(subjects, built.plan.platforms, strict=True):
        run = _test_platform(built, patched, subject, progress)
        suffix = f" [{subject.platform}]" if len(subjects) > 1 else ""
        tests += [replace(test, name=test.name + suffix) for test in run.tests]
        obsolete &= run.obsolete
    for name in sorted(obsolete):
        progress.warn(f"{name} is obsolete: its reproducer passes on the unpatched base")
    patches = tuple(replace(patch, obsolete=patch.name in obsolete) for patch in result.patches)
    return replace(result, patches=patches, tests=tuple(tests))


def _check_serving_inputs(built: Built) -> None:
    """Before an image of many gigabytes is loaded, and a server takes minutes to start."""
    recipe = built.plan.recipe
    reproducers = (patch.reproducer for patch in built.plan.patches if patch.reproducer)
    for trial in (*reproducers, *recipe.keys.smoke):
        if trial.serve is not None:
            profile_named(trial.serve, recipe)
            check_prompt_files(trial.checks)


def _test_platform(
    built: Built, patched: Patched, subject: Subject, progress: Progress
) -> _PlatformRun:
    recipe = built.plan.recipe
    progress.step(f"Testing: {built_in.NAME}")
    prepared = patched.prepared
    live = built_in.check_live(
        subject, prepared.python, patched.files, patched.live_targets, prepared.versions
    )
    run = _PlatformRun([live], set())
    unpatched = cache(partial(load_subject, subject.engine, prepared.image, recipe, progress))
    for patch in built.plan.patches:
        if patch.reproducer:
            progress.step(f"Testing: {_reproducer_name(patch)}")
            test, bug = _test_reproducer(patch, patch.reproducer, subject, unpatched, recipe)
            run.tests.append(test)
            run.obsolete.update([patch.name] if bug is Bug.GONE else [])
    for index, smoke in enumerate(recipe.keys.smoke):
        progress.step(f"Testing: {_smoke_name(index, smoke)}")
        run.tests.append(run_test(_smoke_name(index, smoke), smoke, subject, recipe))
    return run


def _test_reproducer(
    patch: Patch,
    reproducer: Reproducer,
    subject: Subject,
    unpatched: Callable[[], Subject],
    recipe: Recipe,
) -> tuple[TestResult, Bug]:
    name = _reproducer_name(patch)
    fixed = run_test(name, reproducer, subject, recipe)
    if fixed.outcome is not TestOutcome.PASSED:
        return replace(fixed, reason=f"on the patched image: {fixed.reason}"), Bug.NOT_RUN
    before = reproduce(name, reproducer, unpatched(), recipe)
    outcome, reason = {
        Bug.SHOWS: (TestOutcome.PASSED, "the bug shows on the base and not on the patched image"),
        Bug.GONE: (TestOutcome.PASSED, "it passes on the base too, so the patch is obsolete"),
        Bug.NOT_RUN: (TestOutcome.SKIPPED, f"on the base: {before.run.reason}"),
        Bug.OTHER_FAILURE: (
            TestOutcome.FAILED,
            f"on the base it fails ({before.run.reason}), but not with {reproducer.fails_with!r}",
        ),
    }[before.bug]
    seconds = fixed.seconds + before.run.seconds
    return TestResult(name, outcome, reason, before.run.log, seconds), before.bug


def _test_names(built: Built) -> list[str]:
    return [
        built_in.NAME,
        *(_reproducer_name(patch) for patch in built.plan.patches if patch.reproducer),
        *(_smoke_name(*numbered) for numbered in enumerate(built.plan.recipe.keys.smoke)),
    ]


def _reproducer_name(patch: Patch) -> str:
    return f"reproducer of {patch.name}"


def _smoke_name(index: int, test: SmokeTest) -> str:
    return test.name or f"smoke test {index + 1}"


def _docker_repository(recipe: Recipe) -> str:
    if isinstance(recipe.destination, Reference):
        return recipe.destination.name
    return "localhost/" + ("-".join(re.findall(r"[a-z0-9]+", recipe.name.lower())) or "image")
