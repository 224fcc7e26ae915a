"""Diffs between two copies of a package, made outside any repository."""

import subprocess

import pytest

from tests.support.edits import GIT_ENV, Files, diff_edit, write_tree
from topstitch.errors import InputError

OLD = {"__init__.py": "", "core.py": "a = 1\n", "gone.py": "old = 0\n", "from.py": "moves = 1\n"}
NEW = {"__init__.py": "b = 1\n", "core.py": "a = 2\n", "added.py": "c()\n", "to.py": "moves = 1\n"}
HUNK = "@@ -1 +1 @@\n-a = 1\n+a = 2\n"


def image():
    return Files({f"app/{name}": text for name, text in OLD.items()})


@pytest.mark.parametrize("command", [["git", "diff", "--no-index"], ["diff", "-ruN"]])
@pytest.mark.parametrize(
    "trees",
    [("orig/app", "new/app"), ("app.orig", "app"), ("app", "app_fixed"), ("app", "work/app")],
)
def test_whole_change_between_two_folders_arrives(tmp_path, command, trees):
    for tree, content in zip(trees, (OLD, NEW), strict=True):
        write_tree(tmp_path / tree, content)
    made = subprocess.run([*command, *trees], cwd=tmp_path, env=GIT_ENV, capture_output=True)
    files = image()
    for state in ("applied", "present"):
        outcome = files.apply(diff_edit(made.stdout))
        assert (outcome.state, outcome.notes) == (state, ())
        found = {name: files[f"app/{name}"] for name in OLD | NEW}
        assert {name: data.decode() for name, data in found.items() if data is not None} == NEW


def test_original_that_was_kept_in_tmp():
    files = image()
    assert files.apply(diff_edit(f"--- /tmp/core.py\n+++ app/core.py\n{HUNK}")).state == "applied"
    assert files["app/core.py"] == b"a = 2\n"


@pytest.mark.parametrize("header", ["@@", "@@-5 +5@@"])
def test_later_hunk_with_a_damaged_header_is_not_taken_for_prose(header):
    with pytest.raises(InputError, match="header is damaged"):
        diff_edit(f"--- a/app/core.py\n+++ b/app/core.py\n{HUNK}{header}\n-x\n+y\n")
