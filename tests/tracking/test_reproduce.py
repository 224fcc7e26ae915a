"""Reproducers on unpatched bases, and the search for the first fixed release."""

import itertools

import pytest

from tests.support.images import python_layer
from tests.tracking.releases import BUGGY, FIX, GUARDED, PATCHED, release
from topstitch.tracking.bisection import FirstFixed, first_fixed

REPRODUCER = {
    "run": ["python3", "-c", "from app.core import answer; assert answer() == 42, 'off by one'"],
    "fails_with": "AssertionError: off by one",
}


def status_over(project, sources, *options):
    for minor, source in enumerate(sources):
        release(project, f"1.{minor}", source, [python_layer()])
    project.recipe(project.patch("fix", FIX, reproducer=REPRODUCER))
    (patch,) = project.run("status", *options).result["patches"]
    return patch


def test_only_the_reproducer_shows_that_a_matching_patch_is_obsolete(project, docker):
    patch = status_over(
        project, [BUGGY, BUGGY, "import absent\n", GUARDED, GUARDED], "--first-fixed"
    )
    assert (patch["state"], patch["bug"]) == ("applied", "shows")
    assert (patch["newest"]["state"], patch["newest"]["bug"]) == ("applied", "gone")
    assert patch["first_fixed"] == {"tag": "1.3", "undecided": ["1.2"]}
    assert patch["advice"] == "drop"


def test_another_failure_is_not_a_fix(project, docker):
    patch = status_over(project, [f"import absent\n{BUGGY}"], "--reproduce")
    assert (patch["bug"], patch["first_fixed"]) == ("fails otherwise", None)
    assert "No module named 'absent'" in patch["bug_reason"]
    assert patch["advice"] != "drop"


def test_a_pass_on_the_newest_base_needs_the_bug_on_the_pinned_one(project, docker):
    patch = status_over(project, [f"import absent\n{BUGGY}", GUARDED], "--reproduce")
    assert (patch["bug"], patch["newest"]["bug"]) == ("fails otherwise", "gone")
    assert patch["advice"] != "drop"


def test_a_bug_that_shows_outweighs_presence(project, docker):
    patch = status_over(project, [f"{PATCHED}answer = int\n"], "--reproduce")
    assert (patch["state"], patch["bug"]) == ("present", "shows")
    assert patch["advice"] == "report upstream"


def test_reproducers_have_the_recipes_run_steps(project, docker):
    release(project, "1.0", BUGGY, [python_layer()])
    patch = project.patch("fix", FIX, reproducer={"run": "ls /made-by-run"})
    project.recipe(patch, run="touch /made-by-run")
    assert project.run("status", "--reproduce").result["patches"][0]["bug"] == "gone"


@pytest.mark.parametrize("count", range(1, 7))
def test_bisection_agrees_with_trying_every_release(count):
    tags = [str(at) for at in range(count)]
    for fix, mute in itertools.product(range(count + 1), itertools.product((0, 1), repeat=count)):
        verdicts = {tag: None if mute[at] else at >= fix for at, tag in enumerate(tags)}
        first = next((at for at in range(fix, count) if not mute[at]), count)
        last_broken = max((at for at in range(fix) if not mute[at]), default=-1)
        expected = FirstFixed([*tags, None][first], tuple(tags[last_broken + 1 : first]))
        assert first_fixed(tags, verdicts.get) == expected


@pytest.mark.parametrize(("fix", "most_runs"), [(64, 1), (0, 2), (1, 8), (40, 8)])
def test_bisection_tries_few_releases(fix, most_runs):
    tried = []
    first_fixed([str(at) for at in range(64)], lambda tag: tried.append(tag) or int(tag) >= fix)
    assert len(tried) <= most_runs
