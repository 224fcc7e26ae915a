"""What a user saves, and what another command writes meanwhile, outlives every command."""

import itertools
import json
import shutil

import pytest

import topstitch as api
from tests.support.authoring import captured, change, module, release, users_files, work_tree
from tests.support.killing import killed_at
from tests.support.project import topstitch
from topstitch.recipe.lock import Lock, pending_lock, read_lock


class Meanwhile(api.Progress):
    """Does something once, at the first step that starts with `text`."""

    def __init__(self, text, action):
        self.text, self.action = text, action

    def step(self, text):
        if text.startswith(self.text) and (action := self.action):
            self.action = None
            action()


@pytest.fixture(autouse=True)
def _patched(project, no_docker):
    release(project, "1.0")
    project.recipe(project.patch("fix", {"diff": "changes.diff"}))
    lines = module().replace("c = 0\n", "-c = 0\n+c = 1\n").splitlines(keepends=True)[:7]
    body = "".join(line if line[0] in "+-" else f" {line}" for line in lines)
    header = "--- a/app/core.py\n+++ b/app/core.py\n@@ -1,6 +1,6 @@\n"
    project.write("patches/fix/changes.diff", header + body)


@pytest.mark.parametrize("new", [module(e=5), module(c=1)], ids=["rebased", "dropped"])
def test_a_diff_that_is_saved_during_a_bump_stays(project, new):
    release(project, "1.1", new)
    diff, saved = project.folder / "patches/fix/changes.diff", {}

    def save():
        change(diff, "c = 1", "c = 2")
        saved.update(users_files(project))

    with pytest.raises(api.InputError, match="changed while this command ran"):
        api.bump(project.file, to="1.1", progress=Meanwhile("Resolving", save))
    assert users_files(project) == saved


def test_a_diff_that_is_saved_during_a_capture_stays(project):
    diff = project.folder / "patches/fix/changes.diff"
    change(work_tree(project, "app/core.py") / "app/core.py", "j = 0", "j = 1")
    saving = Meanwhile("Resolving", lambda: change(diff, "c = 1", "c = 2"))
    with pytest.raises(api.InputError, match="changed while this command ran"):
        api.capture(project.file, "fix", progress=saving)
    assert "c = 2" in diff.read_text()


@pytest.mark.parametrize("tag", ["1.1", "1.0"], ids=["new tag", "moved tag"])
def test_a_bump_during_a_publish_is_kept_with_the_publication(project, tag):
    project.run("build", "--no-smoke", "--output", project.folder / "built")
    bumped = []

    def bump():
        release(project, tag, module(e=5))
        project.run("bump", "--to", tag)
        bumped.extend(read_lock(project.lock).bases)

    (result,) = api.publish(project.file, untested=True, progress=Meanwhile("Publishing", bump))

    lock = read_lock(project.lock)
    assert (list(lock.bases), [each.digest for each in lock.published]) == (bumped, [result.digest])


def test_a_lock_that_is_written_while_tags_move_is_merged(project):
    def with_mark():
        return read_lock(project.lock).model_copy(update={"ours": 1})

    with pending_lock(project.lock, with_mark):
        project.lock.write_bytes(Lock(theirs=2).to_bytes())
    assert json.loads(project.lock.read_text()).keys() >= {"ours", "theirs"}


def test_junit_replaces_only_a_report(project):
    before = users_files(project)
    topstitch("publish", "--untested", "--junit", project.file, project.file, expect=2)
    assert users_files(project) == before

    for _ in range(2):
        project.run("publish", "--untested", "--junit", project.folder / "tests.xml")


def exported(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("name", ["Dockerfile", "patches.tar.gz"])
def test_an_edited_export_is_replaced_only_with_force(project, name):
    folder = project.folder / "context"
    project.run("export", "--output", folder)
    captured(project, "second", ("j = 0", "j = 1"))
    project.run("export", "--output", folder)
    fresh = exported(folder)
    (folder / name).write_bytes(fresh[name] + b"RUN mine\n")
    edited = exported(folder)

    assert name in project.run("export", "--output", folder, expect=2).stderr
    assert exported(folder) == edited
    project.run("export", "--output", folder, "--force")
    assert exported(folder) == fresh


def test_a_killed_export_leaves_no_mixture_to_build(project, tmp_path):
    folder = project.folder / "context"
    arguments = ("export", project.file, "--output", folder)
    topstitch(*arguments)
    old = exported(shutil.copytree(folder, tmp_path / "old"))
    change(project.folder / "patches/fix/changes.diff", "c = 1", "c = 2")
    topstitch(*arguments)
    new = exported(folder)

    for point in itertools.count(step=3):
        shutil.rmtree(folder)
        shutil.copytree(tmp_path / "old", folder)
        if not killed_at(point, folder, lambda: topstitch(*arguments)):
            break
        left = {file.name: file.read_bytes() for file in folder.glob("[!.]*")}
        assert left in (old, new) or "Dockerfile" not in left
        topstitch(*arguments)
        assert exported(folder) == new
    assert point > 9


def test_a_file_that_is_saved_in_the_work_tree_during_an_edit_stays(project):
    file = work_tree(project, "app/core.py") / "app/core.py"
    change(project.folder / "patches/fix/changes.diff", "c = 1", "c = 2")
    saving = Meanwhile("Resolving", lambda: change(file, "a = 0", "a = 9"))
    with pytest.raises(api.InputError, match="you changed this file"):
        api.edit(project.file, "app/core.py", progress=saving)
    assert "a = 9" in file.read_text()
