"""Secrets in the work tree, and in the options of `capture`."""

import pytest

from tests.support.authoring import built, change, release, users_files, work_tree


@pytest.fixture(autouse=True)
def _edited(project):
    release(project, "1.0")
    project.recipe()
    change(work_tree(project, "app/core.py") / "app/core.py", "c = 0", "api_key = 'hush-1'")


@pytest.mark.parametrize(
    ("options", "code", "said"),
    [
        ([], 1, "app/core.py would hold a value for api_key"),
        (["--upstream", "https://me:hush@example.test/1"], 2, "--upstream holds"),
        (["--summary", "Get https://example.test/a?sig=hush"], 2, "--summary holds"),
    ],
)
def test_nothing_is_written_or_printed(project, options, code, said):
    before = users_files(project)

    done = project.run("capture", "a", *options, expect=code)

    assert said in done.stderr
    assert ("hush" in done.stdout + done.stderr, users_files(project)) == (False, before)


def test_include_lets_it_in(project):
    project.run("capture", "a", "--include", "app/core.py")

    assert "hush-1" in built(project)
