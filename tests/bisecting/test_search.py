"""The search and its statistics, against tests whose results are scripted."""

import random
from types import SimpleNamespace

import pytest

from topstitch.bisecting import tester
from topstitch.bisecting.criteria import criterion_of
from topstitch.bisecting.mixed_images import MixedImage
from topstitch.bisecting.observations import Failure, Observation, failure_of
from topstitch.bisecting.recipe_tests import SpeedTest
from topstitch.bisecting.results import NoCulpritError
from topstitch.bisecting.search import Parts, fewest_parts
from topstitch.bisecting.trial_runner import TrialRunner
from topstitch.progress import SILENT

NAMES = [f"p{number:03}" for number in range(256)]


def searched(effect, needs=()):
    tried = set()

    def counting(moved, left):
        tried.add(moved)
        return effect(moved)

    return fewest_parts(Parts(NAMES, needs), counting), tried


@pytest.mark.parametrize("blamed", [{"p000"}, {"p100"}, {"p255"}, {"p007", "p200"}])
def test_steps_grow_with_the_logarithm(blamed):
    found, tried = searched(lambda moved: blamed <= moved)
    assert found == blamed
    assert len(tried) <= 10 * len(blamed)


@pytest.mark.parametrize(("blamed", "expected"), [("p100", {"p100"}), ("p020", {"p020", "p230"})])
def test_parts_that_run_only_together_are_not_blamed_for_that(blamed, expected):
    found, tried = searched(
        lambda moved: None if len(moved & {"p020", "p230"}) == 1 else blamed in moved
    )
    assert found == expected
    assert len(tried) < 40


@pytest.mark.parametrize(("blamed", "expected"), [("p200", {"p200"}), ("p010", None)])
def test_a_part_that_never_runs_hides_nothing_and_is_not_blamed(blamed, expected):
    assert searched(lambda moved: None if "p010" in moved else blamed in moved)[0] == expected


def test_known_needs_are_never_broken():
    found, tried = searched(lambda moved: "p005" in moved, [("p005", "p250")])
    assert found == {"p005"}
    assert all("p250" in moved for moved in tried if "p005" in moved)


@pytest.mark.parametrize(
    ("reason", "log", "outcome"),
    [
        ("exit code 1", "Traceback\nValueError: got 7 at 0x7f2b\n", "bad"),
        ("exit code 1", "ImportError: no kern\n", "skipped"),
        ("exit code 1", "ValueError: unknown dtype\n", "skipped"),
        ("exit code 139", "ValueError: got 5 at 0x7f1a\n", "skipped"),
    ],
)
def test_only_the_bad_ends_way_of_failing_is_bad(reason, log, outcome):
    bad = Observation(failure_of("exit code 1", "ValueError: got 5 at 0x7f1a\n"))
    criterion = criterion_of([Observation()] * 3, [bad] * 3, {})
    assert criterion.of_run(Observation(failure_of(reason, log))) == outcome


class ScriptedBench(TrialRunner):
    def __init__(self, observe):
        super().__init__(None, None, None, "")
        self._observe = observe

    def run(self, test, mixture, purpose, good):
        self.tried(mixture).runs[purpose].append(self._observe(mixture.label))


def image(label):
    return MixedImage(label, lambda: SimpleNamespace(manifest=SimpleNamespace(digest=label)))


def is_blamed(observe, suspect, is_speed):
    """Whether the ends differ, and the bad end is then confirmed to differ from the suspect."""
    limits = {"min_change_percent": -5}
    test = SpeedTest("t", None, limits, None, None) if is_speed else SimpleNamespace(name="t")
    try:
        judge = tester.Tester(ScriptedBench(observe), test, image("good"), image("bad"), SILENT)
        try:
            return bool(judge.confirm("it", image(suspect), image("bad")))
        except NoCulpritError:
            judge.assume_flaky()
            return bool(judge.confirm("it", image(suspect), image("bad")))
    except NoCulpritError:
        return False


def blamed_of_100(good, bad, suspect="good mixture", is_speed=False):
    """`good` and `bad` are rates of failure, or speeds with a noise of 10%."""
    rng = random.Random(1)

    def observe(label):
        level = bad if label.startswith("bad") else good
        if is_speed:
            return Observation(None, {"min_change_percent": level * rng.lognormvariate(0, 0.1)})
        return Observation(Failure("exit code 1") if rng.random() < level else None)

    return sum(is_blamed(observe, suspect, is_speed) for _ in range(100))


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.8])
def test_a_flaky_test_blames_nothing(rate):
    assert blamed_of_100(rate, rate) == 0


def test_noise_blames_nothing_and_a_slowdown_shows_through_it():
    assert blamed_of_100(100, 100, is_speed=True) == 0
    assert blamed_of_100(100, 60, is_speed=True) >= 95


def test_a_fault_that_shows_only_sometimes_is_confirmed_and_an_innocent_suspect_is_not():
    assert blamed_of_100(0, 0.7) >= 90
    assert blamed_of_100(0, 0.7, suspect="bad mixture") <= 1
