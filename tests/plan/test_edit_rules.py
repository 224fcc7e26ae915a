"""A digest that was published under the looser rules of release 0.1.0 can still be rebuilt."""

import pytest

from tests.support.edits import unified
from tests.support.images import distribution
from topstitch.plan import plan
from topstitch.plan.edit_rules import by_first_rules

FILE = "app/a.py"
SOURCE = "T = 10_000\nlog.info_once(T)\n"
DIFF = unified({FILE: SOURCE}, {FILE: SOURCE + "U = 1\n"})
PATCHES = {
    "part of a number": ({"file": FILE, "replace": "T = 10", "with": "T = 60"}, ""),
    "near miss": ({"file": FILE, "remove_call": "log.info"}, ""),
    "leftover": ({"diff": "fix.diff"}, DIFF + unified({}, {f"{FILE}.orig": SOURCE})),
    "source field": ({"diff": "fix.diff"}, f"Source: https://example.org/pull/1\n\n{DIFF}"),
}


@pytest.mark.parametrize(("edit", "diff"), PATCHES.values(), ids=PATCHES)
def test_only_the_published_digest_keeps_the_first_rules(project, monkeypatch, edit, diff):
    project.base.image([distribution("app", {"app/__init__.py": "", FILE: SOURCE})])
    project.write("patches/p/fix.diff", diff)
    project.recipe(project.patch("p", edit))
    with monkeypatch.context() as first_release:
        first_release.setattr(plan, "with_homes", lambda each, *_: tuple(map(by_first_rules, each)))
        digest = project.run("publish", "--untested").result["digest"]

    again = project.run("publish", "--untested")
    assert again.result["digest"] == digest
    assert "match as in release 0.1.0" in again.stderr
    project.run("verify")

    project.lock.unlink()
    assert project.run("publish", "--untested", expect=None).result["digest"] != digest
