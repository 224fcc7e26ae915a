"""`topstitch bisect`: find the change between two bases that makes a test fail."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace

from topstitch.arguments import StrPath
from topstitch.bases.reader import BaseReader
from topstitch.bisecting.bases import PlannedBase, base_named
from topstitch.bisecting.observations import ObservationLog
from topstitch.bisecting.recipe_tests import RecipeTest, tests_named
from topstitch.bisecting.results import BisectResult, NoCulpritError
from topstitch.bisecting.stages import Stages
from topstitch.bisecting.tester import Tester
from topstitch.bisecting.trial_runner import TrialRunner
from topstitch.bisecting.workaround import capture_workaround, check_patch_name
from topstitch.errors import InputError, TopstitchError, os_errors_as_outside
from topstitch.files.locks import locked
from topstitch.oci.digest import digest_of, hex_of
from topstitch.progress import SILENT, Progress
from topstitch.recipe.recipe import load_recipe
from topstitch.runners.settings import RunnerChoice
from topstitch.serving.load.workload import Workload
from topstitch.smoke.runners import LazyRunner
from topstitch.store.cache import Cache
from topstitch.tracking.clone import Clone


@os_errors_as_outside()
def bisect(
    recipe: StrPath,
    *,
    good: str,
    bad: str,
    test: str,
    repository: StrPath | None = None,
    good_commit: str | None = None,
    bad_commit: str | None = None,
    capture: str | None = None,
    restart: bool = False,
    workload: Workload | None = None,
    runner: RunnerChoice = None,
    progress: Progress = SILENT,
) -> BisectResult:
    """Find the patch, package, files or commit that make a test fail on `bad` and not on `good`.

    Each base is an image, or a tag beside the recipe's base. With `capture`, the workaround is
    written as a patch of that name. An interrupted search goes on, unless `restart` is set.
    """
    loaded, reader = load_recipe(recipe), BaseReader(Cache.default(), progress)
    tests = tests_named(loaded, test, workload or Workload())
    named = [base_named(loaded, text) for text in (good, bad)]
    if capture is not None:
        check_patch_name(loaded, capture)
    clone, commits = _history(repository, good_commit, bad_commit, progress)
    with ExitStack() as stack:
        lazy_runner = stack.enter_context(LazyRunner(runner, reader, progress))
        started = lazy_runner.get()
        old, new = (PlannedBase(loaded, each, reader, started, progress) for each in named)
        if old.name == new.name:
            old.name, new.name = map(str, named)
        bases = [str(each.plan.base.reference) for each in (old, new)]
        inputs = loaded.file.resolve(), bases, lazy_runner.settings, [it.definition for it in tests]
        key = hex_of(digest_of(repr(inputs).encode()))[:32]
        file = reader.cache.path("bisect", f"{key}.json")
        stack.enter_context(locked(file.with_name(f".{key}.lock"), "the same search"))
        log = ObservationLog(file)
        if restart:
            log.delete()
        elif len(log):
            progress.step(f"Going on after {len(log)} earlier runs; --restart forgets them")
        trials = TrialRunner(started, loaded, log, key)
        trials.clear()  # A killed search may have left a server that still holds the GPU.
        stack.callback(trials.clear)
        notes = tuple(
            f"{name} does not apply to {each.name}, and was left out there"
            for each in (old, new)
            for name in each.unapplied
        )
        result = BisectResult(str(loaded.file), test, bases[0], bases[1], None, (), notes=notes)
        try:
            tester = _tester(trials, tests, old, new, progress)
            stages = Stages(
                old, new, tester, started, progress, clone, commits, capture is not None
            )
            result = _searched(result, stages, capture)
        except NoCulpritError as error:
            result = replace(result, reason=str(error))
        if not result.has_failed_capture:  # Else the next try needs no new search.
            log.delete()
        return replace(result, steps=trials.steps)


def _history(
    repository: StrPath | None, good: str | None, bad: str | None, progress: Progress
) -> tuple[Clone | None, tuple[str, str]]:
    """Return the clone, if a repository is given, and its good and bad commits.

    It is fetched now, so that a mistake shows before the first test.
    """
    if repository is None:
        if good or bad:
            raise InputError("a commit is named, but no repository", "Add --repository.")
        return None, ("", "")
    url = os.fspath(repository)
    if not (os.path.exists(url) or re.match(r"[^/]+:", url)):
        raise InputError(f"there is no repository {url}", "Give its URL or its folder.")
    clone = Clone(url, progress)
    clone.update()
    return clone, (clone.fetch(good) if good else "", clone.fetch(bad) if bad else "")


def _tester(
    trials: TrialRunner,
    tests: Sequence[RecipeTest],
    old: PlannedBase,
    new: PlannedBase,
    progress: Progress,
) -> Tester:
    """A tester with the first of the tests that tells the two ends apart."""
    good, bad = old.mixture(old.patches), new.mixture(new.patches)
    if good.image.manifest.digest == bad.image.manifest.digest:
        raise NoCulpritError("--good and --bad are the same image")
    reasons = []
    for test in tests:
        try:
            return Tester(trials, test, good, bad, progress)
        except NoCulpritError as error:
            reasons.append(str(error))
    raise NoCulpritError("; ".join(reasons))


def _searched(result: BisectResult, stages: Stages, capture: str | None) -> BisectResult:
    """Search for the culprit, capture a workaround if asked, and add both to the result."""
    found, tester = stages.search(), stages.tester
    result = replace(
        result, culprit=found.culprit, failure=str(tester.criterion), command=tester.test.command
    )
    if capture is None:
        return result
    try:
        return replace(result, captured=capture_workaround(capture, found, stages))
    except TopstitchError as error:  # The culprit took long to find, and must not be lost.
        return replace(result, not_captured=error.problems[0].message)
