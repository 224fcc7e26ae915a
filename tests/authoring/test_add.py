"""`add`: changes come from real Git repositories."""

import shutil

import pytest
import yaml

from tests.support.authoring import built, captured, git, module, release, users_files
from tests.support.git_host import GitHost
from tests.support.github import running_github

CORE = "src/app/core.py"
SITE = "https://github.com/acme/server"


@pytest.fixture
def upstream(project, tmp_path, monkeypatch, no_docker):
    release(project, "1.0")
    project.recipe()
    repository = GitHost(tmp_path / "host", monkeypatch).repository("acme/server")
    repository.commit("Start", {"src/app/__init__.py": "", CORE: module()}, tag="v1.0")
    return repository


def open_pull(upstream, *changes, start="main"):
    """Pull request 7, with one commit for each change."""
    upstream.git("checkout", "--quiet", "--detach", start)
    for number, files in enumerate(changes, 1):
        head = upstream.commit(f"Step {number}", files)
    upstream.git("update-ref", "refs/pull/7/head", head)
    upstream.git("checkout", "--quiet", "main")
    return head


def definition(project, name="pr-7"):
    return yaml.safe_load((project.folder / f"patches/{name}/patch.yaml").read_text())


TWO_STEPS = ({CORE: module(c=1)}, {CORE: module(c=1, d=1), "tests/test_core.py": "pass\n"})


@pytest.mark.parametrize("source", [f"{SITE}/pull/7/files", "acme/server#7", f"{SITE}.git#7"])
def test_a_pull_request_is_vendored_with_its_origin(project, upstream, source):
    head = open_pull(upstream, *TWO_STEPS)
    upstream.commit("Main goes on", {CORE: module(j=9)})

    run = project.run("add", source)

    assert definition(project) == {
        "summary": "Step 1",
        "upstream": [f"{SITE}/pull/7"],
        "origin": {"repository": f"{SITE}.git", "commit": head, "ref": "refs/pull/7/head"},
        "edits": [{"diff": "changes.diff"}],
    }
    assert "tests/test_core.py" in run.json["notes"][-1]
    shutil.rmtree(upstream.folder)
    assert built(project) == module(c=1, d=1)


def test_a_merged_pull_request_holds_only_its_own_commits(project, upstream):
    head = open_pull(upstream, *TWO_STEPS)
    upstream.commit("Before", {"src/app/before.py": "x = 1\n"})
    upstream.git("merge", "--no-ff", "--message", "Merge", head)
    upstream.commit("After", {CORE: module(c=1, d=1, j=9)})

    run = project.run("add", f"{upstream.folder}#7")

    assert (len(run.json["files"]), built(project)) == (1, module(c=1, d=1))
    assert "upstream" not in definition(project)


def test_what_a_pull_request_merged_from_main_is_left_out(project, upstream):
    head = open_pull(upstream, *TWO_STEPS)
    upstream.commit("Main goes on", {"src/app/other.py": "x = 1\n"})
    upstream.git("checkout", "--quiet", "--detach", head)
    upstream.git("merge", "--message", "Catch up", "main")
    upstream.git("update-ref", "refs/pull/7/head", "HEAD")
    upstream.git("checkout", "--quiet", "main")
    assert len(project.run("add", "acme/server#7").json["files"]) == 1


@pytest.mark.parametrize("told_by", ["the trial merge", "the API"])
def test_a_pull_request_for_another_branch(project, upstream, monkeypatch, told_by):
    upstream.git("checkout", "--quiet", "-b", "stable")
    upstream.commit("Only on stable", {"src/app/stable.py": "x = 1\n"})
    head = open_pull(upstream, *TWO_STEPS, start="stable")
    with running_github(monkeypatch) as github:
        if told_by == "the API":
            github.pull(7, base={"ref": "stable"})
        else:
            trial = upstream.git("commit-tree", "-m", "Try", "-p", "stable", "-p", head, f"{head}:")
            upstream.git("update-ref", "refs/pull/7/merge", trial)

        assert len(project.run("add", f"{SITE}/pull/7").json["files"]) == 1

    assert definition(project)["summary"] == ("Fix 7" if told_by == "the API" else "Step 1")


def test_a_fast_forwarded_pull_request_is_not_guessed_at(project, upstream, monkeypatch):
    start, head = upstream.git("rev-parse", "HEAD"), open_pull(upstream, *TWO_STEPS)
    upstream.git("merge", "--ff-only", head)
    upstream.commit("After")
    assert "as a range" in project.run("add", "acme/server#7", expect=2).stderr

    with running_github(monkeypatch) as github:
        github.pull(7, merged=head, base={"ref": "main", "sha": start})
        project.run("add", "acme/server#7")
    assert built(project) == module(c=1, d=1)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (SITE + "/commit/{first}", module(a=1)),
        ("{folder}@{first:.8}", module(a=1)),
        ("acme/server@main", module(j=1)),
        ("{folder}@v1.0..main", module(a=1, j=1)),
        (SITE + "/compare/v1.0...{last}", module(a=1, j=1)),
    ],
    ids=["link", "short hash", "branch", "range", "comparison"],
)
def test_commits_and_ranges(project, upstream, source, expected):
    first = upstream.commit("One", {CORE: module(a=1)})
    last = upstream.commit("Two", {CORE: module(a=1, j=1)})

    project.run("add", source.format(first=first, last=last, folder=upstream.folder), "--name", "x")

    assert built(project) == expected
    assert definition(project, "x")["origin"]["commit"] == (last if "j = 1" in expected else first)


def test_a_change_against_newer_code_is_backported(project, upstream):
    upstream.commit("Unreleased", {CORE: module(e=5)})
    open_pull(upstream, {CORE: module(c=1, e=5)})
    assert "backported" in project.run("add", "acme/server#7").stdout
    assert built(project) == module(c=1)


def test_a_backport_that_conflicts_is_finished_in_a_work_tree(project, upstream):
    upstream.commit("Unreleased", {CORE: module(c=5)})
    open_pull(upstream, {CORE: module(c="5 + 1")})
    before = users_files(project)

    assert "add -A" in project.run("add", "acme/server#7", expect=1).stderr

    assert users_files(project) == before
    (tree,) = project.folder.glob("recipes/.topstitch/app/conflicts/*")
    (tree / "app/core.py").write_text(module(c="0 + 1"))
    git(tree, "add", "-A")
    project.run("add", "acme/server#7")
    assert (built(project), tree.exists()) == (module(c="0 + 1"), False)


def test_compiled_sources_are_refused_until_they_are_excluded(project, upstream):
    open_pull(upstream, {CORE: module(c=1), "csrc/kernel.cu": "int x;\n"})
    assert "--exclude" in project.run("add", "acme/server#7", expect=1).stderr
    project.run("add", "acme/server#7", "--exclude", "csrc")
    assert definition(project)["edits"] == [{"diff": "changes.diff", "exclude": ["csrc"]}]

    open_pull(upstream, {CORE: module(c=2), "csrc/kernel.cu": "int y;\n"})
    project.run("add", "acme/server#7", "--update")
    assert built(project) == module(c=2)


def test_new_pushes_arrive_only_with_update(project, upstream):
    open_pull(upstream, {CORE: module(c=1)})
    project.run("add", "acme/server#7", "--name", "fix")
    captured(project, "ours", ("e = 0", "e = 3"))
    file = project.folder / "patches/fix/patch.yaml"
    file.write_text(f"# Mine\n{file.read_text()}")
    head = open_pull(upstream, {CORE: module(c=2)})
    assert "already, as fix" in project.run("add", "acme/server#7", expect=2).stderr

    project.run("add", "acme/server#7", "--update")

    assert file.read_text().startswith("# Mine\n")
    assert definition(project, "fix")["origin"]["commit"] == head
    assert built(project) == module(c=2, e=3)


@pytest.mark.parametrize("core", [module(), module(b=7, e=7)], ids=["as it is", "backported"])
def test_an_update_drops_captured_changes_only_when_asked(project, upstream, core):
    release(project, "1.0", core)
    open_pull(upstream, {CORE: module(h=1)})
    project.run("add", "acme/server#7")
    open_pull(upstream, {CORE: module(h=2)})
    project.run("add", "acme/server#7", "--update")
    captured(project, "pr-7", ("j = 0", "j = 5"))
    open_pull(upstream, {CORE: module(h=3)})
    before = users_files(project)

    refused = project.run("add", "acme/server#7", "--update", expect=2)

    assert ("core.py" in refused.stderr, users_files(project)) == (True, before)
    project.run("add", "acme/server#7", "--update", "--discard")
    assert built(project) == core.replace("h = 0", "h = 3")


def test_an_update_from_another_pull_request_is_recorded(project, upstream):
    open_pull(upstream, {CORE: module(c=1)})
    project.run("add", "acme/server#7", "--name", "fix")
    head = open_pull(upstream, {CORE: module(c=2)})
    upstream.git("update-ref", "refs/pull/8/head", head)

    project.run("add", "acme/server#8", "--name", "fix", "--update")

    keys = definition(project, "fix")
    assert (keys["origin"]["ref"], keys["origin"]["commit"]) == ("refs/pull/8/head", head)
    assert keys["upstream"] == [f"{SITE}/pull/7", f"{SITE}/pull/8"]


@pytest.mark.parametrize(
    ("source", "code", "said"),
    [
        ("acme/server#7", 1, "holds this change already"),
        ("acme/server#8", 3, "refs/pull/8/head"),
        ("acme/absent#7", 3, "acme/absent"),
        (f"{SITE}/issues/7", 2, "is an issue"),
        (f"{SITE}.git@main..v1.0", 2, "changes no file"),
        (f"{SITE}.git@--output=x", 2, "not a Git ref"),
        ("https://me:hunter2@github.com/acme/server.git", 2, "password"),
        ("git@github.com:acme/server.git", 2, "names no change"),
    ],
)
def test_what_cannot_be_added_changes_nothing(project, upstream, source, code, said):
    release(project, "1.0", module(c=1))
    open_pull(upstream, {CORE: module(c=1)})
    before = users_files(project)
    run = project.run("add", source, expect=code)
    assert said in run.stderr
    assert "hunter2" not in run.stdout + run.stderr
    assert users_files(project) == before
