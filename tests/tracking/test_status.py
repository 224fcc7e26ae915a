"""`topstitch status` without Docker."""

import re
from datetime import date

import pytest

from tests.support.git_host import Upstream
from tests.support.project import topstitch
from tests.support.registry import free_port
from tests.tracking.releases import BUGGY, FIX, PATCHED, REWRITTEN, release
from topstitch.report.status import status_markdown
from topstitch.workflows.status import status

pytestmark = pytest.mark.usefixtures("no_docker", "github")


@pytest.fixture(autouse=True)
def _in_the_project(project, monkeypatch):
    release(project, "1.0")
    monkeypatch.chdir(project.folder)


def only_patch(run):
    (patch,) = run.result["patches"]
    return patch


@pytest.mark.parametrize(
    ("pinned", "newest", "states", "advice"),
    [
        (BUGGY, BUGGY, ("applied", "applied"), "keep"),
        (BUGGY, PATCHED, ("applied", "present"), "drop"),
        (BUGGY, REWRITTEN, ("applied", "conflict"), "rebase"),
        (BUGGY, None, ("applied", "missing"), "rebase"),
        (PATCHED, REWRITTEN, ("present", "conflict"), "drop"),
        (PATCHED, BUGGY, ("present", "applied"), "keep"),
        (REWRITTEN, BUGGY, ("conflict", "applied"), "rebase"),
    ],
)
def test_presence_on_the_pinned_and_the_newest_base(
    project, github, pinned, newest, states, advice
):
    for tag, source in {"1.0": pinned, "1.1": REWRITTEN, "1.2": newest}.items():
        release(project, tag, source)
    project.recipe(project.patch("fix", FIX, upstream=github.issue(1)))
    run = project.run("status", "--strict", expect=int(advice != "keep"))
    patch = only_patch(run)
    assert (patch["state"], patch["newest"]["state"], patch["advice"]) == (*states, advice)
    assert run.result["newest"].startswith("oci:../base:1.2@sha256:")
    assert not project.lock.exists()


def test_merged_upstream_is_not_fixed_in_the_image(project, github, upstream):
    release(project, "1.1")
    link = github.pull(2, merged=upstream.commit("Fix", tag="v1.1"))
    project.recipe(project.patch("fix", FIX, upstream=link))
    assert only_patch(project.run("status"))["upstream"][0]["release"] == "v1.1"
    text = topstitch("status").stdout
    assert "  fix    merged    applied  applied  -    keep\n" in text
    assert f"{link}: merged, first released in v1.1" in text
    assert "merged upstream, but it still applies to 1.1" in text


def test_what_upstream_will_never_fix_is_to_be_reported(project, github, upstream):
    reverted = upstream.commit("Fix")
    upstream.commit(f"This reverts commit {reverted}.")
    for links, advice in [
        ([], "report upstream"),
        ([github.pull(2, "closed"), github.delete(3)], "report upstream"),
        ([github.issue(4, "closed"), github.pull(5, merged=reverted)], "follow up"),
        ([github.issue(1), github.pull(2, "closed")], "keep"),
        ([github.issue(6, "closed", "not_planned")], "keep"),
    ]:
        project.recipe(project.patch("fix", FIX, upstream=links))
        assert only_patch(project.run("status"))["advice"] == advice, links


def test_a_patch_that_is_ours_alone_is_kept(project):
    diff = "Forwarded: not-needed\n\n--- /dev/null\n+++ b/app/ours.py\n@@ -0,0 +1 @@\n+a = 1\n"
    project.write("patches/ours.diff", diff)
    project.recipe(project.patch("fix", FIX, forwarded="not-needed"), "../patches/ours.diff")
    patches = project.run("status", "--strict").result["patches"]
    assert [patch["advice"] for patch in patches] == ["keep", "keep"]


def test_several_recipes_are_reported_by_patch(project):
    for tag, source in {"1.1": REWRITTEN, "1.0-rocm": PATCHED}.items():
        release(project, tag, source)
    project.recipe(project.patch("fix", FIX))
    project.write("recipes/debug.yaml", {"extends": "app.yaml"})
    project.write("recipes/rocm.yaml", {"extends": "app.yaml", "base": "oci:../base:1.0-rocm"})

    (patch,) = topstitch("status", "--json").json["patches"]
    text, markdown = topstitch("status").stdout, topstitch("status", "--markdown").stdout

    reason = "it conflicts with 1.1; recipes/rocm.yaml can do without it"
    assert (patch["path"], patch["advice"], patch["reason"]) == ("patches/fix", "rebase", reason)
    assert "  fix    none      3 of 3   -    rebase\n" in text
    assert "    recipes/app.yaml, recipes/debug.yaml: on 1.0 applied; on 1.1 conflict\n" in text
    assert markdown.count("| fix |") == 1


def test_an_unreachable_github_fails_nothing(project, github, monkeypatch):
    project.recipe(project.patch("fix", FIX, upstream=github.issue(1)))
    monkeypatch.setenv("GITHUB_API_URL", f"http://127.0.0.1:{free_port()}")
    run = project.run("status", "--strict")
    assert only_patch(run)["upstream"][0]["state"] == "unknown"
    assert "warning: GitHub is not reachable" in run.stderr


def test_an_unreadable_base_is_an_error_and_the_rest_is_still_reported(project, github):
    patch = project.patch("fix", FIX, upstream=github.issue(1))
    project.recipe(patch, base="oci:../base:0.9")
    found = only_patch(project.run("status", expect=3))
    assert (found["state"], found["newest"]["state"]) == ("unknown", "applied")
    assert found["upstream"][0]["state"] == "open"

    project.recipe(patch, base="oci:../nowhere:1.0")
    assert not project.run("status", expect=3).result["newest_is_known"]


def test_reproduce_without_docker_proves_nothing(project):
    project.recipe(project.patch("fix", FIX, reproducer={"run": "true"}))
    patch = only_patch(project.run("status", "--first-fixed", expect=3))
    assert (patch["state"], patch["bug"]) == ("applied", "not run")
    assert patch["first_fixed"] == {"tag": None, "undecided": ["1.0"]}
    assert patch["advice"] != "drop"


@pytest.mark.parametrize("tag", ["1.0", "latest"])
def test_a_tag_that_moved_since_the_lock_is_the_newest_base(project, tag):
    release(project, tag)
    project.recipe(project.patch("fix", FIX), base=f"oci:../base:{tag}")
    project.run("publish", "--untested")
    assert project.run("status").result["newest"] is None
    release(project, tag, PATCHED)
    patch = only_patch(project.run("status"))
    assert (patch["state"], patch["newest"]["state"]) == ("applied", "present")


def test_drop_says_when_another_base_still_needs_the_patch(project):
    release(project, "1.0-rocm", PATCHED)
    project.recipe(project.patch("fix", FIX), base=["oci:../base:1.0", "oci:../base:1.0-rocm"])
    _, rocm = (result["patches"][0] for result in project.run("status").json["results"])
    assert rocm["advice"] == "drop"
    assert "another base needs it" in rocm["reason"]


def test_versions_leave_the_newest_base_out(project, github):
    release(project, "2.0", REWRITTEN)
    project.recipe({"patch": project.patch("fix", FIX, upstream=github.issue(1)), "versions": "<2"})
    patch = only_patch(project.run("status"))
    assert (patch["newest"]["state"], patch["advice"]) == ("not used", "keep")


def test_age_follows_renames_but_not_copies_or_shallow_clones(project, tmp_path):
    def added(folder=project.folder):
        (result,) = status(folder / "recipes", today=date(2026, 3, 2)).results
        return [(str(patch.added), patch.age_days) for patch in result.patches]

    project.recipe(project.patch("first", FIX))
    assert added() == [("None", None)]
    history = Upstream(project.folder)
    history.commit("Add a patch")
    history.git("mv", "patches/first", "patches/renamed")
    history.commit("Rename it")
    project.recipe("../patches/renamed", project.patch("copy", FIX))
    history.git("add", "--all")
    history.git("commit", "--message=Copy it", "--date=2026-03-01T12:00:00Z")
    assert added() == [("2026-01-01", 60), ("2026-03-01", 1)]

    history.git("clone", "--depth=1", project.folder.as_uri(), tmp_path / "shallow")
    assert added(tmp_path / "shallow") == [("None", None)] * 2


def test_a_review_is_due_from_its_day(project, github):
    project.recipe(project.patch("fix", FIX, upstream=github.issue(1), review_by="2026-03-02"))
    assert not status(project.file, today=date(2026, 3, 1)).needs_attention
    due = status(project.file, today=date(2026, 3, 2))
    assert due.needs_attention
    assert "review due since 2026-03-02" in status_markdown(due)


def test_unused_patches(project):
    project.recipe(
        project.patch("fix", FIX), {"patch": project.patch("old", FIX), "versions": "<1"}
    )
    project.write("recipes/rocm/other.yaml", {"patches": f"../{project.patch('theirs', FIX)}"})
    project.write("teams/b/app.yaml", {"patches": f"../{project.patch('far', FIX)}"})
    project.write("recipes/broken.yaml", f"patches: [{project.patch('unparsed', FIX)}\n")
    project.patch("orphan", FIX)
    project.patch(".hidden", FIX)
    project.write("patches/vllm/stray.diff", "")
    project.write("patches/orphan/change.patch", "")
    project.write("patches/README.md", "")
    unused = project.run("status").json["unused"]
    assert unused == ["patches/old", "patches/orphan", "patches/vllm/stray.diff"]


def test_markdown_changes_only_with_the_facts(project, github):
    def report(day=1):
        return status_markdown(status("recipes", today=date(2026, 2, day)))

    release(project, "1.1")
    project.recipe(project.patch("fix", FIX, upstream=github.issue(1), review_by="2027-01-01"))
    Upstream(project.folder).commit("Add a patch")
    first = report()
    assert first.splitlines()[-1] == (
        "| fix | [acme/server#1](https://github.com/acme/server/issues/1): open | applied "
        "| applied | 2026-01-01 | **keep**: upstream is still open<br>review by 2027-01-01 |"
    )
    github.issue(1, title="Retitled", comments=7)
    release(project, "1.1", BUGGY + "# rebuilt\n")
    assert report(day=20) == first
    github.issue(1, "closed")
    assert report() != first

    github.issue(1)
    github.remaining = 0
    limited = [topstitch("status", "--markdown").stdout for _ in range(2)]
    assert limited[0] == limited[1]
    assert "rate limit" in limited[0]


def test_text_stays_text_in_markdown(project):
    links = ["<b>a | b</b>\n@someone", "https://me:hunter2@bugs.test/show?token=hunter2&id=(1)|2"]
    project.recipe(project.patch("a|b", FIX, upstream=links))
    header, _, row = topstitch("status", "--markdown").stdout.splitlines()[-3:]
    assert len(re.findall(r"(?<!\\)\|", row)) == header.count("|")
    assert not re.search("<b>|@someone|hunter2", row)
    assert "(https://bugs.test/show?id=%281%29%7C2)" in row


def test_wrong_usage(tmp_path, monkeypatch):
    topstitch("status", "--markdown", "--json", expect=2)
    monkeypatch.chdir(tmp_path)
    assert "Name a recipe" in topstitch("status", "--json", expect=2).stderr
